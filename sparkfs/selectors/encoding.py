"""Encode candidates as model inputs: from their profile, and with fitted target encodings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sparkfs.aggregates.base import CompositeAggregate
from sparkfs.aggregates.covariance.design import MAX_MODEL_LEVELS
from sparkfs.aggregates.target import Target
from sparkfs.aggregates.target_encoding import CrossFittedEncoding, LevelSums
from sparkfs.engine.encoding.assembly import Encoding
from sparkfs.engine.encoding.level_lookup import CrossFitting
from sparkfs.engine.folds import Folds
from sparkfs.profiling.feature_table import list_class_labels
from sparkfs.profiling.labeled_dataset import LabeledDataset
from sparkfs.profiling.profile import Profile
from sparkfs.selectors.candidates import Candidates
from sparkfs.stats.construction.levels import (
    count_frequent_levels,
    find_frequent_special_values,
    find_largest_classes,
)
from sparkfs.stats.construction.target_smoothing import choose_bucket_count, fit_target_encoding

#: In `outputCol`, a level with fewer rows has the target encoding 0, since it would reveal their labels.
MIN_OUTPUT_LEVEL_ROWS = 10
#: Limits of one target encoding. Beyond them levels share hash buckets, and the rarer classes have no slot.
MAX_TARGET_KEYS = 200_000
MAX_TARGET_SUMS = 2_000_000
MAX_TARGET_CLASSES = 10


def fit_encoding(
    candidates: Candidates, names: Sequence[str], get_folds: Callable[[], Folds]
) -> tuple[Encoding, CrossFitting | None]:
    """Fit the target encodings that are not yet cached, in one pass, and then call `get_encoding`."""
    scores = candidates.profile.unsorted_scores.loc[list(names)]
    high_cardinality = scores.index[is_high_cardinality(scores)]
    if len(high_cardinality) and candidates.has_data:
        cache = candidates.encoding_cache
        fitted = cache.cross_fitting or CrossFitting(get_folds(), {})
        pending = [name for name in high_cardinality if name not in fitted.encodings]
        if pending:
            excluded_levels = {name: _select_frequent_levels(candidates.profile, name) for name in pending}
            new_encodings = fit_target_encodings(candidates, excluded_levels, fitted.folds)
            cache.cross_fitting = CrossFitting(fitted.folds, {**fitted.encodings, **new_encodings})
    return get_encoding(candidates, names)


def is_high_cardinality(scores: pd.DataFrame) -> pd.Series:
    """Mask the categoricals in a profile's `scores` that have too many levels for one-hot encoding."""
    return (scores["kind"] == "categorical") & (scores["category_count"] > MAX_MODEL_LEVELS)


def get_encoding(candidates: Candidates, names: Sequence[str]) -> tuple[Encoding, CrossFitting | None]:
    """Return the encoding with the cached target encodings, and their cross-fitted form if there are any."""
    profile = candidates.profile
    encoding = build_profile_encoding(profile, names)
    fitted = candidates.encoding_cache.cross_fitting
    if fitted is None or fitted.encodings.keys().isdisjoint(names):
        return encoding, None
    cross_fitted = {name: fitted.encodings[name] for name in names if name in fitted.encodings}
    output_names = _name_outputs(profile.target, _select_output_classes(candidates.labeled_data))
    encoding = replace(
        encoding,
        levels=encoding.levels | {name: _select_frequent_levels(profile, name) for name in cross_fitted},
        target_encodings={name: cross_fitted[name].pool_folds(output_names) for name in cross_fitted},
    )
    return encoding, CrossFitting(fitted.folds, cross_fitted)


def get_output_encoding(candidates: Candidates, names: Sequence[str]) -> Encoding:
    """Return the encoding of `outputCol`, which is safe for a later stage to train on the same rows."""
    encoding, cross_fitting = get_encoding(candidates, names)
    if cross_fitting is None:
        return encoding
    label_summary = candidates.labeled_data.label_summary
    min_weight = MIN_OUTPUT_LEVEL_ROWS * label_summary.total_weight / label_summary.row_count
    target_encodings = {
        name: cross_fitting.encodings[name].pool_large_levels(pooled.output_names, min_weight)
        for name, pooled in encoding.target_encodings.items()
    }
    return replace(encoding, target_encodings=target_encodings)


def build_profile_encoding(profile: Profile, names: Sequence[str]) -> Encoding:
    """Build an encoding with no target encodings. Levels are text or doubles, the most frequent first."""
    features = profile.get_features(names)
    scores = profile.unsorted_scores.loc[list(names)]
    levels = {}
    for feature in features:
        if feature.is_categorical:
            table = profile.build_feature_table(feature.name)
            levels[feature.name] = table.get_most_frequent_levels(MAX_MODEL_LEVELS).to_pylist()
    incomplete = list(scores.index[scores["missing_rate"] > 0])
    declared = profile.summaries.binning.special
    special_values = {name: list(declared[name]) for name in names if declared.get(name)}
    return Encoding(
        features,
        scores["mean"].dropna().to_dict(),
        incomplete,
        levels,
        special_values,
        {name: _select_special_indicators(profile, name) for name in special_values},
    )


def fit_target_encodings(
    candidates: Candidates, excluded_levels: Mapping[str, Sequence[Any]], folds: Folds
) -> dict[str, CrossFittedEncoding]:
    """Fit, in one pass, an encoding of each feature in `excluded_levels`, for all its other levels."""
    labeled_data, profile = candidates.labeled_data, candidates.profile
    features = profile.get_features(list(excluded_levels))
    fold = labeled_data.dataset.register_folds(folds)
    classes = _select_output_classes(labeled_data)
    max_keys = min(MAX_TARGET_KEYS, MAX_TARGET_SUMS // (folds.count * (1 + max(len(classes), 1))))
    aggregates = [
        LevelSums(
            feature,
            choose_bucket_count(int(profile.unsorted_scores.loc[feature.name, "distinct"]), max_keys),
            fold,
            folds.count,
            excluded_levels[feature.name],
            classes,
            labeled_data.target.center,
        )
        for feature in features
    ]
    labeled_data.scan(CompositeAggregate(*aggregates), [*features, fold], "Fitting target encodings")
    # A row may use the folds that train the model which tests it: other groups, or earlier periods.
    is_source_fold = np.zeros((folds.count, folds.count), bool)
    for split in folds.splits:
        is_source_fold[split.test, list(split.train)] = True
    return {
        sums.feature.name: fit_target_encoding(
            *sums.to_table(),
            is_source_fold,
            bucket_count=sums.bucket_count,
            row_weight=labeled_data.label_summary.total_weight / labeled_data.label_summary.row_count,
            is_classification=bool(classes),
        )
        for sums in aggregates
    }


def _select_output_classes(labeled_data: LabeledDataset) -> list[int]:
    """Select the indices of the classes with a slot in a target encoding; none for a continuous label."""
    target = labeled_data.target
    if target.continuous:
        return []
    if target.binary:
        return [target.positive]
    label_summary = labeled_data.label_summary
    return find_largest_classes(label_summary.class_weights, label_summary.total_weight, MAX_TARGET_CLASSES)


def _name_outputs(target: Target, classes: Sequence[int]) -> list[str]:
    if len(classes) < 2:
        return ["(target encoding)"]
    labels = list_class_labels(target)
    return [f"(target encoding of {labels[index]})" for index in classes]


def _select_frequent_levels(profile: Profile, name: str) -> list[Any]:
    """Select the levels of a target-encoded feature that keep a slot of their own."""
    table = profile.build_feature_table(name)
    count = count_frequent_levels(table.table.counts, profile.rows, is_continuous=profile.target.continuous)
    return table.get_most_frequent_levels(min(count, MAX_MODEL_LEVELS)).to_pylist()


def _select_special_indicators(profile: Profile, name: str) -> list[float]:
    """Select the special values of a feature that are frequent enough to have an indicator."""
    table = profile.build_feature_table(name)
    indices = find_frequent_special_values(
        table.table.counts, len(table.special), profile.rows, is_continuous=profile.target.continuous
    )
    return [table.special[index] for index in indices]
