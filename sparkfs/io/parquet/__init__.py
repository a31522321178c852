"""Parquet footers, partition values and type conversions."""
