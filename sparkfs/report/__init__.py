"""HTML reports and plots, built from result tables."""
