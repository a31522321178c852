"""Ranking and subset searches, over arrays and callables."""
