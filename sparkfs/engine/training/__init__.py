"""Train and evaluate MLlib models on subsets of features."""
