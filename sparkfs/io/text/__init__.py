"""CSV and JSON files, whose column types are inferred from every cell."""
