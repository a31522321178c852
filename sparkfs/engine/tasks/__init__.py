"""The executor side of a scan. These modules must not import pandas or SciPy."""
