"""What every pyspark.ml stage here shares: Params, saving and loading."""
