"""The training data of MLlib models: encoded once, partitioned by size, and in a deterministic order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target import Target
from sparkfs.engine.encoding.assembly import Encoding, build_membership_sql
from sparkfs.engine.encoding.level_lookup import CrossFitting
from sparkfs.engine.folds import Folds
from sparkfs.spark.columns import generate_temporary_name
from sparkfs.spark.expressions import (
    build_double_column,
    build_hash_sql,
    build_is_finite_sql,
    build_row_filter_sql,
    build_string_literal,
    build_value_sql,
)

FEATURES = "features"
LABEL = "label"
WEIGHT = "weight"
# Many concurrent fits on few partitions are faster than one fit on many. The partition count depends only on
# the data, because MLlib seeds its sampling by partition.
_ROWS_PER_PARTITION = 250_000
_MAX_SMALL_PARTITIONS = 256
_VALUES_PER_PARTITION = 16_000_000
_SORT_KEY_RADIX = 128  # exceeds any feature's number of bins or levels


def get_model_classes(target: Target) -> list[Any]:
    """Return the classes in the order of a model's class indices. The positive one of two has index 1."""
    return list(target.classes[::-1] if target.binary and target.positive == 0 else target.classes)


def build_outcome_columns(target: Target) -> list[Column]:
    """Return the label and weight columns in MLlib's format."""
    assert target.label is not None
    weight = F.expr("1D" if target.weight is None else build_value_sql(target.weight)).alias(WEIGHT)
    if target.continuous:
        return [F.expr(build_value_sql(target.label)).alias(LABEL), weight]
    # With the class count declared, MLlib does not scan for it, and a fold may lack a class.
    metadata = {"ml_attr": {"type": "nominal", "num_vals": len(target.classes)}}
    class_index = F.expr(f"{_build_level_index_sql(target.label, get_model_classes(target))} - 1D")
    return [class_index.alias(LABEL, metadata=metadata), weight]


class TrainingTable:
    """A table with one column of doubles per feature, so that a fit reads only the columns of its subset.

    Feature `i` is the column `x{i}`, which holds the level index if the feature is categorical. A
    target-encoded feature also has the array column `t{i}`, with its `cross_fitting` values by test fold.
    Indices from `feature_count` upward refer to the copies that `build_permuted_frame` adds.

    `sort_edges` has the bin edges, by feature index, of the features to sort by. Adjacent rows then follow
    the same path through a tree, so branch prediction improves and trees train faster.

    The constructor only plans a query. `collect_statistics` is the first method to run it.
    """

    def __init__(
        self,
        frame: DataFrame,
        target: Target,
        encoding: Encoding,
        row_count: int,
        folds: Folds | None,
        sort_edges: Mapping[int, Sequence[float]] | None = None,
        cross_fitting: CrossFitting | None = None,
    ) -> None:
        self.target = target
        self.feature_count = len(encoding.features)
        self.all_folds = tuple(range(folds.count if folds else 1))
        self.partition_count = max(
            min(ceil(row_count / _ROWS_PER_PARTITION), _MAX_SMALL_PARTITIONS),
            ceil(row_count * self.feature_count / _VALUES_PER_PARTITION),
        )
        self._encoding = encoding
        self._incomplete = set(encoding.incomplete)
        # By index of a feature that needs imputation: the weight and the weighted sum of each fold.
        self._feature_sums: dict[int, np.ndarray] = {}
        # By fold: the weight of each class, or the weight and the weighted sum of a continuous label.
        self._label_sums = np.zeros((len(self.all_folds), max(len(target.classes), 2)))
        self._test_folds: dict[tuple[int, ...], int] = {}  # by training folds, if cross-fitting is nested

        fold_sql = folds.sql if folds else "0"
        cell_columns = []
        array_columns = {}  # by feature index
        if cross_fitting is not None:
            # Evaluated once, since a second evaluation could swap the folds of duplicate rows.
            fold_column = generate_temporary_name()
            frame = frame.withColumn(fold_column, F.expr(cross_fitting.folds.sql))
            if folds:
                fold_sql = fold_column
                nested_folds = cross_fitting.nested_test_folds
                self._test_folds = {train: test for train, test in folds.splits if test in nested_folds}
            for index, feature in enumerate(encoding.features):
                if feature.name in cross_fitting.encodings:
                    frame, cell_column, array_columns[index] = cross_fitting.join_encoded_values(
                        frame, feature, fold_column, [None, *self._test_folds.values()]
                    )
                    cell_columns.append(cell_column)
        self._target_encoded_indices = list(array_columns)

        array_sqls = [f"{name} t{index}" for index, name in array_columns.items()]
        frame = self._select_training_rows(frame, fold_sql, [*array_sqls, *cell_columns])
        self.frame = self._repartition_and_sort(frame, sort_edges or {}, cell_columns)

    def _select_training_rows(self, frame: DataFrame, fold_sql: str, extra_sqls: list[str]) -> DataFrame:
        """Select the fold, label, weight, features and `extra_sqls` of the rows that models train on."""
        slot_columns = {}
        value_sqls = []
        for index, feature in enumerate(self._encoding.features):
            if feature.slot is not None:
                slot_columns[f"sparkfs_slot_{index}"] = build_double_column(feature)
                feature = feature._replace(column=f"sparkfs_slot_{index}", slot=None)
            levels = self._encoding.levels.get(feature.name)
            value_sql = (
                build_value_sql(feature) if levels is None else _build_level_index_sql(feature, levels)
            )
            value_sqls.append(f"{value_sql} x{index}")
        if slot_columns:
            frame = frame.withColumns(slot_columns)
        frame = frame.select(
            F.expr(fold_sql).alias("fold"),
            F.expr(build_row_filter_sql(self.target)).alias("is_kept"),
            *build_outcome_columns(self.target),
            F.expr(f"struct({', '.join([*value_sqls, *extra_sqls])})").alias("values"),
        )
        return frame.where("is_kept").select("fold", LABEL, WEIGHT, "values.*")

    def _repartition_and_sort(
        self, frame: DataFrame, sort_edges: Mapping[int, Sequence[float]], cell_columns: list[str]
    ) -> DataFrame:
        """Partition and sort the rows by their contents, and drop `cell_columns`."""
        names = ["fold", LABEL, WEIGHT, *(f"x{index}" for index in range(self.feature_count))]
        # Cells are hashed instead of target encodings, whose last bits depend on the order of summation.
        cell_sqls = [f"coalesce({name}, -1L)" for name in cell_columns]
        row_hash_sql = build_hash_sql([Feature(name, name) for name in names], 0, *cell_sqls)
        # The keys are columns, since a sort would evaluate an expression again for every comparison.
        frame = frame.withColumns(
            {"sort_key": F.expr(_build_sort_key_sql(sort_edges)), "row_hash": F.expr(row_hash_sql)}
        )
        frame = frame.repartition(self.partition_count, "row_hash").sortWithinPartitions(
            "sort_key", "row_hash"
        )
        return frame.drop("sort_key", "row_hash", *cell_columns)

    def collect_statistics(self) -> None:
        """Collect each fold's feature and label sums, which `build_encoding` and `compute_prior` require."""
        features = self._encoding.features
        numeric_indices = [index for index, feature in enumerate(features) if not feature.is_categorical]
        # The label is at position 0 of the array, so that one query covers it too.
        values_sql = ", ".join([LABEL, *map(self._build_non_special_sql, numeric_indices)])
        class_sql = f"IF(position = 0 AND {not self.target.continuous}, int(value), 0)"
        is_finite_sql = build_is_finite_sql("value")
        rows = (
            self.frame.selectExpr("fold", WEIGHT, f"posexplode(array({values_sql})) AS (position, value)")
            .groupBy("fold", "position", F.expr(class_sql))
            .agg(
                F.expr(f"sum(IF({is_finite_sql}, {WEIGHT}, 0D))"),
                F.expr(f"sum(IF({is_finite_sql}, {WEIGHT} * value, 0D))"),
                F.expr(f"max(IF({is_finite_sql}, 0, 1))"),
            )
            .collect()
        )
        sums = np.zeros((self.feature_count, len(self.all_folds), 2))
        imputed_indices = set()
        for fold, position, class_index, weight, weighted_sum, has_non_finite in rows:
            if position > 0:
                feature_index = numeric_indices[position - 1]
                sums[feature_index, fold] = weight, weighted_sum
                if has_non_finite:
                    imputed_indices.add(feature_index)
            elif self.target.continuous:
                self._label_sums[fold] = weight, weighted_sum
            else:
                self._label_sums[fold, class_index] = weight
        self._feature_sums = {index: sums[index] for index in imputed_indices}

    def _build_non_special_sql(self, index: int) -> str:
        """Return a numeric feature's column, with null for its special values."""
        name = f"x{index}"
        special_values = self._encoding.special_values.get(self._encoding.features[index].name)
        return f"IF({build_membership_sql(name, special_values)}, NULL, {name})" if special_values else name

    def compute_prior(self, train_folds: Sequence[int]) -> np.ndarray:
        """Return the class proportions in `train_folds`, or the mean of a continuous label as one element."""
        sums = self._label_sums[list(train_folds)].sum(axis=0)
        return sums[1:] / sums[0] if self.target.continuous else sums / sums.sum()

    def build_encoding(self, subset: Sequence[int], train_folds: Sequence[int]) -> Encoding:
        """Return the encoding of this table's columns for a model of `subset` trained on `train_folds`.

        Only features that need imputation get a mean, so that Spark reuses its compiled code for the others.
        """
        encoding = Encoding(features=[], means={}, incomplete=[], levels={})
        for index in subset:
            name = f"x{index}"
            source_index = index % self.feature_count
            source = self._encoding.features[source_index]
            encoding.features.append(
                Feature(name, name, "categorical" if source.is_categorical else "numeric")
            )
            if source.is_categorical:
                level_count = len(self._encoding.levels[source.name])
                encoding.levels[name] = [float(level) for level in range(1, level_count + 1)]
            if source.name in self._encoding.target_encodings:
                encoding.target_encodings[name] = self._encoding.target_encodings[source.name]
            if source.name in self._incomplete:
                encoding.incomplete.append(name)
            if source.name in self._encoding.special_values:
                encoding.special_values[name] = self._encoding.special_values[source.name]
                encoding.special_indicators[name] = self._encoding.special_indicators[source.name]
            if source_index in self._feature_sums:
                weight, weighted_sum = self._feature_sums[source_index][list(train_folds)].sum(axis=0)
                encoding.means[name] = float(weighted_sum / weight) if weight else 0.0
        return encoding

    def encode_rows(
        self, subset: Sequence[int], train_folds: Sequence[int], frame: DataFrame | None = None
    ) -> DataFrame:
        """Encode all folds for a model trained on `train_folds`. `frame` is from `build_permuted_frame`."""
        frame = self.frame if frame is None else frame
        encoding = self.build_encoding(subset, train_folds)
        test_fold = self._test_folds.get(tuple(train_folds))
        variant_index = [None, *self._test_folds.values()].index(test_fold)
        columns = [f"x{index}" for index in subset]
        target_array_sqls = {}
        for index in subset:
            if index % self.feature_count in self._target_encoded_indices:
                width = len(encoding.target_encodings[f"x{index}"].output_names)
                columns.append(f"t{index}")
                target_array_sqls[f"x{index}"] = f"slice(t{index}, {variant_index * width + 1}, {width})"
        frame = frame.selectExpr("fold", LABEL, WEIGHT, *columns)
        return encoding.assemble_vector(frame, FEATURES, target_array_sqls)

    def filter_folds(self, frame: DataFrame, folds: Sequence[int]) -> DataFrame:
        if len(folds) >= len(self.all_folds):
            return frame
        return frame.where(f"fold IN ({', '.join(map(str, folds))})")

    def depends_on_training_folds(self, subset: Sequence[int]) -> bool:
        """Return whether the encoding of `subset` has means or target encodings, which differ by split."""
        source_indices = [index % self.feature_count for index in subset]
        return any(
            index in self._feature_sums or index in self._target_encoded_indices for index in source_indices
        )

    def build_permuted_frame(self, seed: int, copy_count: int = 1) -> DataFrame:
        """Return the table with copies of its features, each from another random row of the same fold.

        Copy `c` of feature `i`, counting copies from 1, has the index `feature_count * c + i`.
        """
        columns = [("x", index) for index in range(self.feature_count)]
        columns += [("t", index) for index in self._target_encoded_indices]
        names = [f"{prefix}{index}" for prefix, index in columns]
        row_sql = f"struct({', '.join(names)})"
        window_sql = "OVER (PARTITION BY block, fold ORDER BY draw)"
        donor_sqls = []
        copy_sqls = []
        for copy in range(1, copy_count + 1):
            following_sql = f"lead({row_sql}, {copy}) {window_sql}"
            preceding_sql = f"lag({row_sql}, {copy}) {window_sql}"
            donor_sqls.append(f"coalesce({following_sql}, {preceding_sql}, {row_sql}) AS donor{copy}")
            for prefix, index in columns:
                copy_sqls.append(
                    f"donor{copy}.{prefix}{index} AS {prefix}{self.feature_count * copy + index}"
                )
        # Hashing the row ID separates duplicate rows. It is reproducible, since the row order is fixed.
        frame = self.frame.withColumn("draw", F.xxhash64(F.monotonically_increasing_id(), F.lit(seed)))
        frame = frame.withColumn("block", F.expr(f"pmod(draw, {self.partition_count})"))
        frame = frame.repartition(self.partition_count, "block").selectExpr("*", *donor_sqls)
        return frame.selectExpr("fold", LABEL, WEIGHT, *names, *copy_sqls)


def _build_sort_key_sql(sort_edges: Mapping[int, Sequence[float]]) -> str:
    """Build an integer that sorts by fold, then by each feature's bin, or its level if it has no edges."""
    key_sql = "bigint(fold)"
    for index, edges in sort_edges.items():
        if len(edges):
            bin_sql = " + ".join(f"int(x{index} >= double('{edge!r}'))" for edge in edges)
        else:
            bin_sql = f"try_cast(x{index} AS TINYINT)"
        key_sql = f"({key_sql}) * {_SORT_KEY_RADIX} + coalesce({bin_sql}, 0)"
    return key_sql


def _build_level_index_sql(feature: Feature, levels: Sequence[Any]) -> str:
    """Build a value's 1-based index in `levels`: 0 for any other value, and null for a missing one."""
    value_sql = build_value_sql(feature)
    if not levels:
        return f"IF({value_sql} IS NULL, NULL, 0D)"
    if feature.storage_type == "text":
        # Binary comparison ignores the column's collation.
        literals = ", ".join(f"binary({build_string_literal(level)})" for level in levels)
        return f"double(array_position(array({literals}), binary({value_sql})))"
    literals = ", ".join(f"double('{level!r}')" for level in levels)
    return f"double(array_position(array({literals}), {value_sql} + 0D))"
