"""Derive schemas and column statistics from Parquet footers, without a Spark job."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import StructField, StructType

_SPARK_SCHEMA_KEY = b"org.apache.spark.sql.parquet.row.metadata"
#: The types that every version of Spark reads identically, in any configuration.
_PORTABLE_TYPES = {
    *(pa.bool_(), pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float32(), pa.float64()),
    *(pa.string(), pa.large_string(), pa.date32()),
}


class IntegerStatistics(NamedTuple):
    """The statistics of an integer or boolean column. `low` and `high` both occur in it."""

    low: int
    high: int
    value_count: int
    null_count: int


def infer_spark_schema(footer: pq.FileMetaData) -> StructType | None:
    """Return the schema that Spark would infer, or None if only Spark can determine it."""
    arrow_schema = footer.schema.to_arrow_schema()
    distinct_names = {name.lower() for name in arrow_schema.names}
    if not distinct_names or len(distinct_names) < len(arrow_schema):
        return None
    if not all(map(_is_portable_type, arrow_schema.types)) or find_numeric_categoricals(footer):
        return None
    schema = StructType([StructField(field.name, from_arrow_type(field.type)) for field in arrow_schema])
    stored_json = (footer.metadata or {}).get(_SPARK_SCHEMA_KEY)
    if stored_json is None:
        return schema
    # Spark prefers the schema that it stored, which also has the columns' ML metadata.
    try:
        stored_schema = StructType.fromJson(json.loads(stored_json))
    except (ValueError, KeyError, TypeError):
        return None
    return stored_schema if stored_schema.simpleString() == schema.simpleString() else None


def find_numeric_categoricals(footer: pq.FileMetaData) -> set[str]:
    """Return the numeric columns that pandas saved as unordered Categoricals."""
    try:
        columns = json.loads((footer.metadata or {})[b"pandas"])["columns"]
        names = {
            column["field_name"]
            for column in columns
            if column["pandas_type"] == "categorical" and not column["metadata"]["ordered"]
        }
    except (ValueError, KeyError, TypeError):
        return set()
    return {
        field.name
        for field in footer.schema.to_arrow_schema()
        if field.name in names and (pa.types.is_integer(field.type) or pa.types.is_floating(field.type))
    }


def has_spark_time_type(footer: pq.FileMetaData) -> bool:
    """Return whether a Spark with TIME support wrote the file, so that its stored schema applies."""
    return b'"type":"time(' in (footer.metadata or {}).get(_SPARK_SCHEMA_KEY, b"")


def _is_portable_type(arrow_type: pa.DataType) -> bool:
    value_type = arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type
    return pa.types.is_decimal128(arrow_type) or value_type in _PORTABLE_TYPES


def merge_integer_statistics(footers: Iterable[pq.FileMetaData], column: str) -> IntegerStatistics | None:
    """Merge the statistics of `column`, or return None unless every row group has integer statistics."""
    bounds: list[int] = []
    value_count = null_count = column_index = 0
    schema = None
    for footer in footers:
        if schema is None or not footer.schema.equals(schema):
            schema = footer.schema
            leaf_paths = [leaf.path for leaf in schema]
            if leaf_paths.count(column) != 1:
                return None
            column_index = leaf_paths.index(column)
        for row_group in map(footer.row_group, range(footer.num_row_groups)):
            if not row_group.num_rows:
                continue
            statistics = row_group.column(column_index).statistics
            if statistics is None or not statistics.has_null_count:
                return None
            value_count += row_group.num_rows - statistics.null_count
            null_count += statistics.null_count
            if statistics.null_count < row_group.num_rows:
                if not statistics.has_min_max or not isinstance(statistics.min, int):
                    return None
                bounds += [statistics.min, statistics.max]
    return IntegerStatistics(int(min(bounds)), int(max(bounds)), value_count, null_count) if bounds else None
