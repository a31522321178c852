"""Look up target encodings with a broadcast hash join, which takes constant time per row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target_encoding import CrossFittedEncoding
from sparkfs.engine.folds import Folds
from sparkfs.spark.columns import generate_temporary_name
from sparkfs.spark.expressions import build_double_column, build_value_sql

#: Nested cross-fitting needs a training fold besides a row's own, and a column for each test fold.
MIN_NESTED_FOLDS = 3
MAX_NESTED_FOLDS = 10


@dataclass(frozen=True)
class CrossFitting:
    """The target encodings of a fit, by feature name, and the folds that they share."""

    folds: Folds
    encodings: Mapping[str, CrossFittedEncoding]

    @property
    def nested_test_folds(self) -> tuple[int, ...]:
        """The test folds whose training rows are encoded without that fold's labels.

        Folds in time order need none, since a row is encoded from earlier folds alone.
        """
        is_nested = not self.folds.in_time_order and MIN_NESTED_FOLDS <= self.folds.count <= MAX_NESTED_FOLDS
        return tuple(range(self.folds.count)) if is_nested else ()

    def join_encoded_values(
        self, frame: DataFrame, feature: Feature, fold_column: str, test_folds: Sequence[int | None]
    ) -> tuple[DataFrame, str, str]:
        """Return `frame` with two new columns, and their names: each row's cell, and its array of values.

        A cell identifies a level and a fold. The values are ordered by test fold, and then by output.
        """
        encoding = self.encodings[feature.name]
        fold_count = self.folds.count
        cell_column = generate_temporary_name()
        values_column = generate_temporary_name()
        if feature.storage_type == "text":
            value_sql = build_value_sql(feature)
        else:
            frame = frame.withColumn(cell_column, build_double_column(feature))
            value_sql = cell_column
        key_sql = build_level_key_sql(feature, value_sql, encoding.bucket_count)
        frame = frame.withColumn(cell_column, F.expr(f"{key_sql} * {fold_count} + {fold_column}"))
        cells = (encoding.keys[:, None] * fold_count + np.arange(fold_count)).ravel()
        values = np.concatenate([encoding.compute_values(test_fold) for test_fold in test_folds], axis=2)
        values_by_cell = values.reshape(-1, values.shape[2])
        frame = join_lookup_table(frame, cell_column, cells, values_by_cell, values_column)
        return frame, cell_column, values_column


def build_level_key_sql(feature: Feature, value_sql: str, bucket_count: int) -> str:
    """Hash a string or a double to its bucket, or to null if missing. Saved models depend on this hash."""
    if feature.storage_type == "text":
        return f"pmod(crc32(binary({value_sql})), {bucket_count}L)"
    bucket_sql = f"pmod(xxhash64(0L, {value_sql} + 0D), {bucket_count}L)"
    return f"IF({value_sql} IS NULL OR isnan({value_sql}), NULL, {bucket_sql})"


def join_lookup_table(
    frame: DataFrame, key_sql: str, keys: np.ndarray, values: np.ndarray, output_column: str
) -> DataFrame:
    """Add the array `output_column`: the row of `values` for each row's key, or zeros for any other key."""
    key_column = generate_temporary_name()
    value_columns = [generate_temporary_name() for _ in range(values.shape[1])]
    nonzero_rows = np.flatnonzero(values.any(axis=1))
    if not len(nonzero_rows):
        return frame.withColumn(output_column, F.array_repeat(F.lit(0.0), len(value_columns)))
    columns = {key_column: keys[nonzero_rows]} | dict(zip(value_columns, values[nonzero_rows].T, strict=True))
    schema = ", ".join([f"{key_column} bigint", *(f"{name} double" for name in value_columns)])
    table = frame.sparkSession.createDataFrame(pd.DataFrame(columns), schema)
    joined = frame.join(F.broadcast(table), F.expr(f"{key_sql} = {key_column}"), "left")
    element_sqls = [f"coalesce({name}, 0D)" for name in value_columns]
    joined = joined.withColumn(output_column, F.expr(f"array({', '.join(element_sqls)})"))
    return joined.drop(key_column, *value_columns)
