"""Stages that create candidate features for the selectors."""
