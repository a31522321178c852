"""Categorical features whose levels the sample or its folds represent poorly."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target_encoding import LevelLabelSums, weight_outputs
from sparkfs.profiling.labeled_dataset import LabeledDataset
from sparkfs.selectors.automatic.encoding import RARE_LEVEL_ROWS, make_class_outputs
from sparkfs.selectors.automatic.sampling import Sample
from sparkfs.selectors.automatic.target_encoding import RowFolds, encode_levels

_MAX_SUMS = 8_000_000  # doubles in one task's state
_RANDOM_FOLDS = 10


def find_nested_in_folds(sample: Sample) -> list[str]:
    """The categoricals that have each level in one fold only, such as the name of the group or period."""
    if sample.fold is None:
        return []
    names = []
    for feature in sample.features:
        if feature.is_categorical:
            level = sample.batch.encode_levels(feature)[0]
            if pd.Series(sample.fold).groupby(level).nunique().max() == 1:
                names.append(feature.name)
    return names


def add_table_encodings(sample: Sample, problem: LabeledDataset, names: list[str], seed: int) -> Sample:
    """Target-encode from all the table's rows those of `names` that have few sampled rows per level.

    This takes one pass, if there are any. `names` come most relevant first.
    """
    if sample.whole:
        return sample
    by_name = {feature.name: feature for feature in sample.features}
    features = [by_name[name] for name in names if _is_undersampled(sample, problem, by_name[name])]
    if not features:
        return sample

    class_outputs = None
    if not sample.target.continuous:
        class_outputs = make_class_outputs(sample.target.class_count, np.random.default_rng(seed))
    fold_count = 1 if sample.fold is None else sample.folds.count
    sums_per_level = fold_count * (2 if class_outputs is None else 1 + class_outputs.shape[1])
    levels = {feature: pc.unique(sample.batch.encode_levels(feature)[1]) for feature in features}
    state_sizes = np.cumsum([sums_per_level * len(levels[feature]) for feature in features])
    features = features[: max(np.count_nonzero(state_sizes <= _MAX_SUMS), 1)]

    # The table holds a slot in its vector column, and the sample in a column of its own.
    table_features = problem.get_profile().get_features([feature.name for feature in features])
    table_levels = dict(zip(table_features, levels.values(), strict=False))
    aggregate = LevelLabelSums(table_levels, class_outputs, sample.fold_feature, fold_count)
    aggregate = problem.scan(aggregate, [*table_features, *filter(None, [sample.fold_feature])])

    mean_weight = problem.label_summary.total_weight / problem.label_summary.row_count
    terms = weight_outputs(aggregate.get_outputs(sample.batch), sample.table_weight / mean_weight)
    folds = RowFolds(sample.fold, np.arange(sample.batch.size) % _RANDOM_FOLDS, sample.folds.in_time_order)
    encodings = {}
    for feature in features:
        level = sample.batch.find_level_indices(feature, levels[feature])
        sums = aggregate.sums[feature.name] / mean_weight
        encodings[feature.name] = encode_levels(level, terms, sums, folds)
    return replace(sample, table_encodings=encodings)


def _is_undersampled(sample: Sample, problem: LabeledDataset, feature: Feature) -> bool:
    """Whether the median row's level is rare in the sample, and levels repeat in the table."""
    if not feature.is_categorical:
        return False
    level = sample.batch.encode_levels(feature)[0][~sample.get_missing(feature)]
    if not len(level) or np.median(np.bincount(level)[level]) >= RARE_LEVEL_ROWS:
        return False
    scores = problem.get_profile().unsorted_scores.loc[feature.name]
    present_rows = problem.label_summary.row_count * (1 - scores["missing_rate"])
    return bool(present_rows >= 1.5 * scores["distinct"])
