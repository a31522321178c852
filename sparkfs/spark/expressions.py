"""Build Spark SQL expressions for columns of any name and type, and literals of any content."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target import Target
from sparkfs.aggregates.vectors import DENSE_TYPE

#: Metadata key of a CSV or JSON column whose type is string only because it has no values.
UNTYPED = "sparkfs_untyped"
#: Metadata key of a column whose Parquet type Spark lacks. The value is the name of that type.
PARQUET_TYPE = "sparkfs_parquet_type"
#: Metadata key of a numeric column that pandas saved as an unordered Categorical.
CATEGORICAL = "sparkfs_categorical"
#: Spark's name for the type that holds any duration.
DURATION = "interval day to second"
#: Any two decimals of at most this many digits have different doubles.
DOUBLE_DIGITS = 15
_MAX_DECIMAL_SCALE = 38
_SECONDS_TEMPLATE = "CAST(CAST({} AS DECIMAL(20, 6)) AS DOUBLE)"
_DOUBLE_TEMPLATES = {
    UNTYPED: "IF({} IS NULL, double(NULL), raise_error('A column that was empty now holds text. Cast it.'))",
    "double": "{}",
    "date": "CAST(unix_date({}) AS DOUBLE)",
    "timestamp": "(unix_micros({}) / 1000000D)",
    # A cast to TIMESTAMP would depend on the session's time zone.
    "timestamp_ntz": _SECONDS_TEMPLATE.format("{} - TIMESTAMP_NTZ'1970-01-01 00:00:00'"),
    "duration": _SECONDS_TEMPLATE.format(f"CAST({{}} AS {DURATION})"),
}


def quote_identifier(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def get_column(name: str) -> Column:
    return F.col(quote_identifier(name))


def build_double_sql(feature: Feature) -> str:
    """Cast a scalar feature to double: days since 1970 for dates, seconds for timestamps and durations."""
    return _DOUBLE_TEMPLATES.get(feature.dtype, "CAST({} AS DOUBLE)").format(quote_identifier(feature.column))


def build_double_column(feature: Feature) -> Column:
    """Return a scalar feature, or one slot of a vector, as a double. A sparse vector stays sparse."""
    if feature.slot is None:
        return F.expr(build_double_sql(feature))
    vector = F.unwrap_udt(get_column(feature.column))
    position = F.array_position(vector["indices"], feature.slot).cast("int")
    return (
        F.when(vector["type"] == DENSE_TYPE, vector["values"][feature.slot])
        .when(position > 0, F.element_at(vector["values"], position))
        .when(position == 0, 0.0)
    )


def build_string_sql(feature: Feature) -> str:
    """Cast a scalar feature to string. A wide decimal gets no exponent and no trailing zeros."""
    if feature.is_wide_decimal:
        return f"format_number({quote_identifier(feature.column)}, '0.{'#' * _MAX_DECIMAL_SCALE}')"
    return f"CAST({quote_identifier(feature.column)} AS STRING)"


def build_value_sql(feature: Feature) -> str:
    """Cast a scalar feature to its storage type, string or double, with null for missing values."""
    if feature.storage_type == "text":
        return build_string_sql(feature)
    return f"nanvl({build_double_sql(feature)}, double(NULL))"


def build_row_filter_sql(target: Target) -> str:
    """Build the predicate that a row has a label and a positive weight."""
    assert target.label is not None
    has_label = f"{build_value_sql(target.label)} IS NOT NULL"
    return has_label if target.weight is None else f"({has_label} AND {build_value_sql(target.weight)} > 0)"


def sort_distinct_columns(columns: Iterable[Feature]) -> list[Feature]:
    """Return one feature for each distinct column, sorted by column name."""
    by_name = {feature.column: feature for feature in columns}
    return [by_name[name] for name in sorted(by_name)]


def build_hash_sql(columns: Sequence[Feature], seed: int, *extra_sqls: str) -> str:
    """Build a 64-bit hash of `columns` and `extra_sqls`, independent of column order and numeric type."""
    terms = [f"{seed}L"]
    # Spark's hash skips nulls, so (null, 1) and (1, null) would collide.
    for feature in sort_distinct_columns(columns):
        if feature.storage_type == "number":
            terms.append(f"coalesce({build_double_sql(feature)}, double('NaN'))")
        else:
            terms += [quote_identifier(feature.column), f"isnull({quote_identifier(feature.column)})"]
    return f"xxhash64({', '.join([*terms, *extra_sqls])})"


def build_key_hash_sql(key: Feature, seed: int) -> str:
    """Build a hash of one column that also distinguishes numbers that round to the same double."""
    if key.is_wide_decimal and key.storage_type == "number":
        text = build_string_sql(key)
        return build_hash_sql([key], seed, f"IF(length({text}) > {DOUBLE_DIGITS}, {text}, NULL)")
    if not key.is_integer or key.storage_type != "number":
        return build_hash_sql([key], seed)
    digits = f"CAST({quote_identifier(key.column)} AS STRING)"
    return build_hash_sql([key], seed, f"IF(abs({build_double_sql(key)}) >= {2**53}D, {digits}, NULL)")


def build_is_finite_sql(value_sql: str) -> str:
    return f"abs({value_sql}) < double('inf')"  # Spark sorts NaN above infinity


def build_string_literal(text: str) -> str:
    """Build a string literal. It is hex-encoded, so the session's escape settings cannot change it."""
    return f"string(X'{text.encode().hex()}')"


def build_array_literal(values: Iterable[Any], element_type: str) -> str:
    """Build an array of any length that Spark plans as a single literal."""
    return f"from_json({build_string_literal(json.dumps(list(values)))}, 'array<{element_type}>')"
