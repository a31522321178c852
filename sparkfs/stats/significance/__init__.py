"""Significance tests, and the null distributions that they use."""
