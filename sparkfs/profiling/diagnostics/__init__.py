"""Checks of the input: degenerate features, leaks, placeholders, lost precision and numbers held as text."""
