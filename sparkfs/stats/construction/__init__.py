"""Scores of constructed features: transforms, numeric pairs, crosses and target encodings."""
