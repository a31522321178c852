"""Bin edges and outliers, computed from fine histograms."""
