"""Resolve feature names against a Spark schema, at fit time and at transform time."""
