import pyarrow as pa
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparkfs.features import batch_udf
from sparkfs.features.batch_udf import BatchUdf, add_batch_udf_column


@pytest.mark.core
@pytest.mark.parametrize("min_arrow_version", [(4, 1), (99, 0)], ids=["arrow", "pandas"])
def test_large_rows_get_small_batches_and_keep_their_columns(spark, monkeypatch, min_arrow_version):
    def count_batch_rows(arrays):
        count = len(arrays) - arrays.null_count
        return pa.StructArray.from_arrays([pa.array([count] * len(arrays))], ["rows"])

    monkeypatch.setattr(batch_udf, "MIN_ARROW_UDF_VERSION", min_arrow_version)
    rows = [(n, [n], {"k": n}, Vectors.dense(n)) for n in range(12)]
    frame = spark.createDataFrame(rows, ["id", "signal", "a.`b`", "vector"]).coalesce(1)
    frame = frame.withMetadata("vector", {"unit": "m"})
    inputs = [(F.col("signal"), pa.list_(pa.int64()))]
    return_type = StructType().add("rows", "long")
    result = add_batch_udf_column(
        frame, "batch", BatchUdf(count_batch_rows, inputs, return_type, F.lit(4_000_000))
    )
    assert result.schema["vector"].metadata == {"unit": "m"}
    assert [tuple(row) for row in result.collect()] == [(*row, (4,)) for row in rows]


def test_padding_rows_have_null_in_variable_width_columns(spark):
    frame = spark.createDataFrame([(7, "long text", [1.0])], ["id", "raw", "signal"])
    rows = batch_udf._insert_padding_rows(frame, F.lit(4000), "index").collect()
    assert [tuple(row) for row in rows] == [
        (7, "long text", [1.0], 0),
        (7, None, None, 1),
        (7, None, None, 2),
    ]
