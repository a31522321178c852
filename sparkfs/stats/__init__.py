"""Scores, tests, bins and linear fits, as plain functions of aggregates."""
