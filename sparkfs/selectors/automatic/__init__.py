"""The stages of AutoSelector."""
