"""Encode features as the vector column that MLlib models take."""
