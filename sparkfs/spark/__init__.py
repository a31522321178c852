"""Sessions, SQL expressions and error handling for Spark. The lowest layer that imports PySpark."""
