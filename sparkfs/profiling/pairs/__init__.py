"""Contingency tables of pairs of features, counted on the bins and levels of a profile."""
