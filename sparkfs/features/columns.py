"""Validate the input columns of a feature stage, and add its output columns as Spark expressions."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from pyspark.ml.functions import array_to_vector
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType

from sparkfs.aggregates.feature import Feature
from sparkfs.engine.schemas.validation import TransformSchema
from sparkfs.errors import SparkfsError, build_unknown_name_error
from sparkfs.spark.columns import (
    MetadataByColumn,
    add_columns,
    generate_temporary_name,
    validate_distinct_names,
)
from sparkfs.spark.expressions import (
    build_double_column,
    build_double_sql,
    build_string_sql,
    quote_identifier,
)
from sparkfs.stages.stage import Stage

log = logging.getLogger(__name__)


class FeatureSql(NamedTuple):
    """SQL expressions for a feature's value, as a double and as a string."""

    number: str
    text: str


def get_column_types(frame: DataFrame, names: list[str], role: str) -> list[DataType]:
    """Return the types of the columns `names`, which error messages describe as `role` columns.

    All the names in `frame` must be distinct, since `add_batch_udf_column` refers to every column by name.
    """
    validate_distinct_names(frame)
    types = {field.name: field.dataType for field in frame.schema}
    for name in names:
        if name not in types:
            raise build_unknown_name_error(f"{role} column", name, types)
    return [types[name] for name in names]


def filter_supported_features(
    stage: Stage, features: Iterable[Feature], kinds: Collection[str]
) -> list[Feature]:
    """Keep the features of `kinds`, and a vector slot only if `inputCols` names it.

    Raise if `inputCols` names a feature of another kind, or if no feature remains.
    """
    stage_name = type(stage).__name__
    input_names = set(stage.get_setting("inputCols") or ())
    supported = []
    for feature in features:
        if feature.kind in kinds and (feature.slot is None or feature.name in input_names):
            supported.append(feature)
        elif feature.name in input_names:
            remedy = "Remove it from inputCols"
            if feature.kind == "vector":
                remedy = f"Name its slots in inputCols, such as '{feature.name}[0]'"
            raise SparkfsError(
                f"{stage_name} can't use the {feature.kind} column {feature.name!r}. {remedy}."
            )
        elif feature.slot is None:
            log.info("%s skips the %s column %r", stage_name, feature.kind, feature.name)
    if not supported:
        raise SparkfsError(f"{stage_name} has no input column of a supported kind: {', '.join(kinds)}.")
    return supported


def add_derived_columns(
    frame: DataFrame,
    features: Iterable[Feature],
    build_columns: Callable[[Mapping[Feature, FeatureSql]], dict[str, Column]],
    metadata: MetadataByColumn | None = None,
) -> DataFrame:
    """Add the columns that `build_columns` derives from `features`, which must have their fitted types."""
    schema = TransformSchema(frame.schema)
    sql_by_feature = {}
    slot_columns = {}
    for fitted in dict.fromkeys(features):
        current = schema.resolve_fitted_feature(fitted)
        if fitted.slot is not None:
            current = Feature(fitted.name, generate_temporary_name())
            slot_columns[current.column] = build_double_column(fitted)
        value = quote_identifier(current.column)
        if current.dtype in ("float", "double"):
            value = f"nanvl({value}, NULL)"
        text = build_string_sql(fitted) if fitted.is_wide_decimal else f"CAST({value} AS STRING)"
        sql_by_feature[fitted] = FeatureSql(build_double_sql(current), text)
    columns = build_columns(sql_by_feature)
    if slot_columns:
        return add_columns(frame.withColumns(slot_columns), columns, metadata).drop(*slot_columns)
    return add_columns(frame, columns, metadata)


def convert_to_nullable_vector(array: Column) -> Column:
    """Convert an array column to a vector column, in which a null array stays null."""
    return F.when(array.isNotNull(), array_to_vector(array))
