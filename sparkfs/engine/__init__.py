"""The Spark jobs: scans of a DataFrame or a path, fold assignment, vector encoding and MLlib training."""
