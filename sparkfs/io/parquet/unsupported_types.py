"""Read the Parquet types that Spark lacks or misinterprets, by giving its reader an explicit schema."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import DataType, LongType, StructField, StructType, TimestampType

from sparkfs.errors import SparkfsError
from sparkfs.io.parquet.footer_reader import FooterReader
from sparkfs.io.parquet.footers import find_numeric_categoricals, has_spark_time_type
from sparkfs.spark.expressions import CATEGORICAL, PARQUET_TYPE, get_column, quote_identifier

#: Spark widens unsigned numbers, and reads a column that has no type as integers.
_SPARK_READ_TYPES = {
    "uint8": pa.int16(),
    "uint16": pa.int32(),
    "uint32": pa.int64(),
    "uint64": pa.decimal128(20, 0),
    "null": pa.int32(),
    "string_view": pa.string(),
    "binary_view": pa.binary(),
}
_UNSUPPORTED_LOGICAL_TYPES = ("TIME", "UUID", "FLOAT16", "INTERVAL")
_MAX_DECIMAL_PRECISION = 38
_TO_MICROSECONDS = {"s": "* 1000000", "ms": "* 1000", "us": "", "ns": "DIV 1000"}
_UUID_SQL = "regexp_replace(lower(hex({})), '(.{{8}})(.{{4}})(.{{4}})(.{{4}})', '$1-$2-$3-$4-')"


class _ColumnPlan(NamedTuple):
    read_type: DataType
    sql: str = ""  # the conversion after reading, if any
    parquet_type: str = ""  # if Spark has no equivalent

    @property
    def metadata(self) -> dict[str, Any]:
        return {PARQUET_TYPE: self.parquet_type} if self.parquet_type else {}


def load_with_conversions(
    footer_reader: FooterReader, load: Callable[[StructType | None], DataFrame]
) -> DataFrame:
    """Call `load` with the schema that the files require, if any, and convert the columns.

    Nanosecond timestamps are truncated to microseconds, durations and times of day become intervals, and
    UUIDs become strings. Any other type that Spark lacks keeps its physical values.
    """
    frame = None
    error = None
    if not footer_reader.is_local:  # a remote footer is read only if Spark's schema is ambiguous
        try:
            frame = load(None)
        except SparkfsError as failure:
            error = failure
        if frame is not None and not any(dtype in ("int", "bigint") for _, dtype in frame.dtypes):
            return frame
    footer = footer_reader.read_first()
    if footer is not None and _requires_explicit_schema(footer.schema) and not has_spark_time_type(footer):
        frame = _load_converted(_plan_columns(footer_reader), load)
    elif error is not None:
        raise error
    elif frame is None:
        frame = load(None)
    categoricals = set() if footer is None else find_numeric_categoricals(footer)
    return _mark_categoricals(frame, categoricals) if categoricals else frame


def _load_converted(plans: dict[str, _ColumnPlan], load: Callable[[StructType], DataFrame]) -> DataFrame:
    frame = load(StructType([StructField(name, plan.read_type) for name, plan in plans.items()]))
    converted = {
        name: F.expr(plan.sql or quote_identifier(name)).alias(name, metadata=plan.metadata)
        for name, plan in plans.items()
        if plan.sql or plan.metadata
    }
    return frame.select(*(converted.get(name, get_column(name)) for name in frame.columns))


def _mark_categoricals(frame: DataFrame, names: set[str]) -> DataFrame:
    marked = {name: get_column(name).alias(name, metadata={CATEGORICAL: True}) for name in names}
    return frame.select(*(marked.get(name, get_column(name)) for name in frame.columns))


def _requires_explicit_schema(parquet_schema: pq.ParquetSchema) -> bool:
    """Return whether there is a type that Spark rejects, or a duration, whose unit Spark ignores."""
    has_duration = any(map(pa.types.is_duration, parquet_schema.to_arrow_schema().types))
    return has_duration or any(
        _is_nanoseconds(leaf) or _find_unsupported_type(leaf) for leaf in parquet_schema
    )


def _plan_columns(footer_reader: FooterReader) -> dict[str, _ColumnPlan]:
    """Plan the columns of every file, since Spark would apply the first file's time units to all."""
    plans: dict[str, _ColumnPlan] = {}
    previous_schemas = None
    for file, footer in footer_reader.read_all():
        parquet_schema = footer.schema
        arrow_schema = parquet_schema.to_arrow_schema()  # only this has a duration's unit
        if previous_schemas == (parquet_schema, arrow_schema):
            continue
        previous_schemas = (parquet_schema, arrow_schema)
        leaves = iter(parquet_schema)
        for field in arrow_schema:
            field_leaves = [next(leaves) for _ in range(_count_leaves(field.type))]
            plan = _plan_column(field, field_leaves, file)
            if plans.setdefault(field.name, plan) != plan:
                raise SparkfsError(
                    f"Column {field.name!r} is {field.type} in {file}, but not in earlier files. "
                    "Rewrite the files with one schema."
                )
    return plans


def _count_leaves(arrow_type: pa.DataType) -> int:
    if isinstance(arrow_type, pa.BaseExtensionType):
        return _count_leaves(arrow_type.storage_type)
    return sum(_count_leaves(arrow_type.field(index).type) for index in range(arrow_type.num_fields)) or 1


def _plan_column(field: pa.Field, leaves: list[pq.ColumnSchema], file: str) -> _ColumnPlan:
    leaf = leaves[0]
    unsupported_type = next((name for name in map(_find_unsupported_type, leaves) if name), "")
    if leaf.path != leaf.name:  # nested
        return _ColumnPlan(_get_spark_type(field, file), parquet_type=unsupported_type)
    if _is_nanoseconds(leaf) or pa.types.is_duration(field.type):
        return _ColumnPlan(LongType(), _build_time_sql(field))
    if leaf.physical_type == "INT96":
        return _ColumnPlan(TimestampType())
    if unsupported_type == "TIME":
        return _ColumnPlan(_get_spark_type(field, file), _build_time_sql(field), unsupported_type)
    sql = _UUID_SQL.format(quote_identifier(field.name)) if unsupported_type == "UUID" else ""
    return _ColumnPlan(_get_spark_type(field, file), sql, unsupported_type)


def _is_nanoseconds(leaf: pq.ColumnSchema) -> bool:
    """Check the Parquet type, since Arrow also reports Spark's INT96 as nanoseconds."""
    logical_type = leaf.logical_type
    return (
        leaf.physical_type == "INT64"
        and logical_type.type == "TIMESTAMP"
        and json.loads(logical_type.to_json())["timeUnit"] == "nanoseconds"
    )


def _find_unsupported_type(leaf: pq.ColumnSchema) -> str | None:
    """Return the name of the leaf's Parquet type, if it cannot be read as a Spark type."""
    if leaf.logical_type.type in _UNSUPPORTED_LOGICAL_TYPES:
        return str(leaf.logical_type.type)
    if leaf.path != leaf.name and _is_nanoseconds(leaf):
        return "TIMESTAMP(NANOS)"
    return f"DECIMAL({leaf.precision},{leaf.scale})" if leaf.precision > _MAX_DECIMAL_PRECISION else None


def _get_spark_type(field: pa.Field, file: str) -> DataType:
    with suppress(TypeError):
        return from_arrow_type(_to_storage_type(field.type), prefer_timestamp_ntz=True)
    raise SparkfsError(
        f"Spark cannot read column {field.name!r} of {file}, which is of type {field.type}. "
        "Write the file without it, or with it as strings or doubles."
    )


def _to_storage_type(arrow_type: pa.DataType) -> pa.DataType:
    """Return the type that Spark reads, given that it ignores Arrow's metadata."""
    if isinstance(arrow_type, pa.BaseExtensionType):
        return _to_storage_type(arrow_type.storage_type)
    if pa.types.is_dictionary(arrow_type):
        return _to_storage_type(arrow_type.value_type)
    if pa.types.is_map(arrow_type):
        return pa.map_(_to_storage_type(arrow_type.key_type), _to_storage_type(arrow_type.item_type))
    if pa.types.is_struct(arrow_type):
        return pa.struct([(field.name, _to_storage_type(field.type)) for field in arrow_type])
    if hasattr(arrow_type, "value_type"):  # any list type
        return pa.list_(_to_storage_type(arrow_type.value_type))
    is_nanoseconds = pa.types.is_timestamp(arrow_type) and arrow_type.unit == "ns"
    if is_nanoseconds or pa.types.is_duration(arrow_type) or pa.types.is_time64(arrow_type):
        return pa.int64()
    if pa.types.is_time32(arrow_type):
        return pa.int32()
    if pa.types.is_decimal(arrow_type):
        return (
            pa.binary()
            if arrow_type.precision > _MAX_DECIMAL_PRECISION
            else pa.decimal128(arrow_type.precision, arrow_type.scale)
        )
    if pa.types.is_float16(arrow_type) or pa.types.is_fixed_size_binary(arrow_type):
        return pa.binary()
    return _SPARK_READ_TYPES.get(str(arrow_type), arrow_type)


def _build_time_sql(field: pa.Field) -> str:
    micros = f"(bigint({quote_identifier(field.name)}) {_TO_MICROSECONDS[field.type.unit]})"
    duration = f"INTERVAL '0.000001' SECOND * {micros}"
    if not pa.types.is_timestamp(field.type):
        return duration
    return (
        f"timestamp_micros({micros})" if field.type.tz else f"TIMESTAMP_NTZ'1970-01-01 00:00:00' + {duration}"
    )
