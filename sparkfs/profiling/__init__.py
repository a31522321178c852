"""The labeled dataset, its `Profile`, and the scores and diagnostics that are computed from it."""
