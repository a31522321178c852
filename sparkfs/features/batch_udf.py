"""Apply a function to Arrow batches of a few columns. The other columns never leave the JVM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import (
    ArrayType,
    BooleanType,
    DateType,
    DoubleType,
    NumericType,
    StructField,
    StructType,
    TimestampNTZType,
    TimestampType,
)

from sparkfs.engine.shipping import wrap_for_executors
from sparkfs.features.tasks.arrays import apply_to_pandas
from sparkfs.spark.columns import add_columns, generate_temporary_name
from sparkfs.spark.expressions import get_column, quote_identifier
from sparkfs.spark.sessions import get_spark_version

MIN_ARROW_UDF_VERSION = (4, 1)
DOUBLE_ARRAY = ArrayType(DoubleType())
_BYTES_PER_BATCH_ROW = 1600  # so a batch of 10,000 rows holds 16 MB, plus the row that crosses that limit
_MAX_PADDING_ROWS = 20_000
_FIXED_WIDTH_TYPES = (NumericType, BooleanType, DateType, TimestampType, TimestampNTZType)


class BatchUdf(NamedTuple):
    """A function that takes an Arrow array for each input and returns a struct array.

    Each input must derive from an array, vector, struct or binary column, and be null where that is.
    """

    function: Callable[..., pa.StructArray]
    inputs: Sequence[tuple[Column, pa.DataType]]
    return_type: StructType
    row_bytes: Column  # an estimate of the larger of a row's input and output


def add_batch_udf_column(frame: DataFrame, name: str, udf: BatchUdf) -> DataFrame:
    """Add the result of `udf` as the struct column `name`.

    Spark limits a batch only by its row count before 4.1, and later too if it comes directly from Parquet. A
    stage must not change that limit, so a large row is followed by padding rows, which are dropped afterward.
    """
    columns, arrow_types = zip(*udf.inputs, strict=True)
    create_udf: Any
    if hasattr(F, "arrow_udf") and get_spark_version(frame.sparkSession) >= MIN_ARROW_UDF_VERSION:
        create_udf = F.arrow_udf
        function = wrap_for_executors(udf.function)
    else:
        create_udf = F.pandas_udf
        function = wrap_for_executors(partial(apply_to_pandas, udf.function, arrow_types))
    function.__annotations__ = {}  # Spark would infer the UDF type from them
    # Spark evaluates a nondeterministic UDF only once, and before the filter that drops the padding.
    result = create_udf(function, udf.return_type).asNondeterministic()(*columns)
    index_column = generate_temporary_name()
    padded = _insert_padding_rows(frame, udf.row_bytes, index_column)
    return padded.withColumn(name, result).where(f"{index_column} = 0").drop(index_column)


def _insert_padding_rows(frame: DataFrame, row_bytes: Column, index_column: str) -> DataFrame:
    """Follow each row, at index 0, with padding rows in which every variable-width column is null.

    Fixed-width columns are repeated instead, so that Spark can still prune the unused ones.
    """
    variable_fields = [field for field in frame.schema if not isinstance(field.dataType, _FIXED_WIDTH_TYPES)]
    identifiers = {field.name: quote_identifier(field.name) for field in variable_fields}
    size_column = generate_temporary_name()
    struct_column = generate_temporary_name()
    padding_count = f"int(least({size_column} / {_BYTES_PER_BATCH_ROW}, {_MAX_PADDING_ROWS}))"
    structs = f"concat(array(struct({', '.join(identifiers.values())})), array_repeat(NULL, {padding_count}))"
    frame = frame.withColumn(size_column, row_bytes)
    frame = frame.selectExpr("*", f"posexplode({structs}) AS ({index_column}, {struct_column})")
    frame = frame.withColumns({name: F.expr(f"{struct_column}.{sql}") for name, sql in identifiers.items()})
    return restore_metadata(frame.drop(size_column, struct_column), variable_fields)


def restore_metadata(frame: DataFrame, fields: Sequence[StructField]) -> DataFrame:
    """Restore the ML metadata of `fields`, which columns lose when they are packed into a struct."""
    metadata = {field.name: field.metadata for field in fields if field.metadata}
    if not metadata:
        return frame
    return add_columns(frame, {name: get_column(name) for name in metadata}, metadata)
