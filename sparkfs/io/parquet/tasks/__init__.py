"""The Parquet code that is shipped to executors. It needs only NumPy and PyArrow."""
