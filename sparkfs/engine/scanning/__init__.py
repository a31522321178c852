"""The driver side of a scan: its DataFrame and Parquet sources, and its task counts."""
