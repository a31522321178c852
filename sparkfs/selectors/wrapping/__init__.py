"""The parts shared by the selectors that train models."""
