"""Build the warnings, facts and tables that a report shows for a profile."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyspark

import sparkfs
from sparkfs.aggregates.covariance.design import MAX_MODEL_LEVELS
from sparkfs.aggregates.target import Target
from sparkfs.engine.encoding.assembly import Encoding
from sparkfs.profiling.diagnostics.degenerate import ROW_INDEX_REASON
from sparkfs.profiling.feature_table import POOLED_LABEL, FeatureTable, list_class_labels, list_group_labels
from sparkfs.profiling.formatting import format_rounded_labels
from sparkfs.profiling.scored_summaries import ScoredSummaries
from sparkfs.profiling.scoring import DEFAULT_SCORE, score_features, sort_public_scores
from sparkfs.report.content import MIN_LEVEL_ROWS

MAX_DETAILED_FEATURES = 12
_MAX_REPORTED_BINS = 24
_MAX_REPORTED_SCORES = 2000
_MAX_LISTED_LEAKS = 10
_MIN_EFFECTIVE_ROWS = 20
_MARGINAL_LEAK_MESSAGE = (
    "predicts the label almost perfectly alone. Check that it is known before the outcome."
)
_ROW_INDEX_LEAK_MESSAGE = (
    "is a row index and predicts the label, so the row order leaks the label. "
    "Exclude it from models, and check any column that follows the row order."
)


def format_profile_warnings(
    profile: ScoredSummaries, leaks: Sequence[str], reasons: pd.Series | None = None
) -> list[str]:
    """Return the warnings for `leaks`, a constant label and dominant weights.

    `reasons` tells which leaks are row indices. It defaults to the profile's degenerate features.
    """
    if reasons is None:
        reasons = profile.degenerate_features
    warnings = []
    for name in leaks[:_MAX_LISTED_LEAKS]:
        message = _ROW_INDEX_LEAK_MESSAGE if reasons.get(name) == ROW_INDEX_REASON else _MARGINAL_LEAK_MESSAGE
        warnings.append(f"Likely leak: {name!r} {message}")
    if len(leaks) > _MAX_LISTED_LEAKS:
        warnings.append(f"{len(leaks) - _MAX_LISTED_LEAKS:,} more features are likely leaks.")
    if profile.target.class_count == 1:
        warnings.append("The label has only one value, so no feature can be associated with it.")
    return [*warnings, *_format_weight_warnings(profile)]


def _format_weight_warnings(profile: ScoredSummaries) -> list[str]:
    weight = profile.target.weight
    if weight is None or profile.unsorted_scores.index.empty:
        return []
    row_count = profile.summaries.row_count
    first_table = profile.build_feature_table(profile.unsorted_scores.index[0]).table
    [effective_row_count] = first_table.effective_row_counts
    if effective_row_count < min(_MIN_EFFECTIVE_ROWS, row_count / 10):
        return [
            f"A few rows hold most of the weight in {weight.name!r}: the effective sample size is "
            f"{effective_row_count:.1f} of {row_count:,} rows, so the scores describe those rows. "
            "Check the largest weights, or cap them."
        ]
    return []


def describe_target(target: Target, row_count: int, unlabeled_row_count: int) -> dict[str, Any]:
    """Return the JSON-serializable facts about the label, the row counts and the library versions."""
    assert target.label is not None
    libraries = {"sparkfs": sparkfs, "pyspark": pyspark, "numpy": np, "pandas": pd, "pyarrow": pa}
    versions = {name: module.__version__ for name, module in libraries.items()}
    versions["python"] = platform.python_version()
    class_labels = [] if target.continuous else list_class_labels(target)
    classes = [label if isinstance(label, int | float) else str(label) for label in class_labels]
    return {
        "label": target.label.name,
        "task": target.task,
        "classes": classes,
        "positive": classes[target.positive] if target.binary else None,
        "rows": row_count,
        "unlabelled_rows": unlabeled_row_count,
        "versions": versions,
    }


def describe_profile(profile: ScoredSummaries) -> dict[str, Any]:
    """Return the facts of `describe_target`, the settings, and the definition of the label rate."""
    target, summaries = profile.target, profile.summaries
    settings = {
        "weight": target.weight and target.weight.name,
        "by": target.by and target.by.name,
        "bins": dict(summaries.binning.rules) or summaries.binning.default,
        "special": dict(summaries.binning.special),
    }
    facts = describe_target(target, summaries.row_count, summaries.unlabeled_row_count)
    facts["settings"] = {name: value for name, value in settings.items() if value}
    facts["label_rate"], _ = _define_label_rate(profile)
    return facts


def build_report_tables(
    profile: ScoredSummaries, ranked_names: Sequence[str], all_scores: bool = True
) -> dict[str, pd.DataFrame]:
    """Build the score table, and the bin and drift tables of the first few of `ranked_names`.

    Without `all_scores`, the score table is truncated, and the reportable model terms are listed.
    """
    scores = sort_public_scores(profile.unsorted_scores)
    if not all_scores:
        is_top = np.arange(len(scores)) < _MAX_REPORTED_SCORES
        scores = scores[is_top | scores.index.isin(ranked_names[:_MAX_REPORTED_SCORES])]
    tables = {"scores": scores}
    detailed_names = list(ranked_names[:MAX_DETAILED_FEATURES])
    if detailed_names:
        _, class_values = _define_label_rate(profile)
        bin_tables = [_build_bin_table(profile, name, class_values) for name in detailed_names]
        tables["bins"] = pd.concat(bin_tables, ignore_index=True)
    terms = [] if all_scores else _list_reportable_terms(profile, ranked_names)
    if terms:
        tables["level_terms"] = pd.DataFrame({"term": terms})
    if profile.target.groups:
        drifting_names = profile.unsorted_scores["psi"].nlargest(MAX_DETAILED_FEATURES // 2).index
        names = list(dict.fromkeys([*drifting_names, *detailed_names]))[:MAX_DETAILED_FEATURES]
        tables["drift"] = _build_drift_table(profile, names)
    return tables


def _list_reportable_terms(profile: ScoredSummaries, names: Sequence[str]) -> list[str]:
    """List the model terms of the categoricals in `names`, for levels of at least `MIN_LEVEL_ROWS` rows."""
    features = [feature for feature in profile.get_features(names) if feature.is_categorical]
    levels = {}
    for feature in features:
        table = profile.build_feature_table(feature.name)
        assert table.levels is not None
        assert table.row_counts is not None
        reportable_indices = np.flatnonzero(table.row_counts[:-2] >= MIN_LEVEL_ROWS)
        reportable_levels = set(table.levels.take(reportable_indices).to_pylist())
        model_levels = table.get_most_frequent_levels(MAX_MODEL_LEVELS).to_pylist()
        levels[feature.name] = [level for level in model_levels if level in reportable_levels]
    return [term for terms in Encoding(features, {}, [], levels).list_slot_names() for term in terms]


def _define_label_rate(profile: ScoredSummaries) -> tuple[str, np.ndarray]:
    """Return a description of a bin's label rate, and the value of each class, whose mean is that rate."""
    target = profile.target
    if target.continuous:
        weights = profile.compute_class_weights()
        return "mean percentile of the label", (np.cumsum(weights) - weights / 2) / weights.sum()
    class_index = target.positive if target.binary else int(profile.compute_class_weights().argmax())
    return f"share of {list_class_labels(target)[class_index]}", np.arange(target.class_count) == class_index


def _build_bin_table(profile: ScoredSummaries, name: str, class_values: np.ndarray) -> pd.DataFrame:
    """Tabulate the weight and the label rate of each bin or level of the feature `name`."""
    feature_table = profile.build_feature_table(name)
    counts = feature_table.to_frame(profile.target)
    if feature_table.feature.is_categorical:
        counts = _pool_rare_levels(feature_table, counts)
    else:
        counts = counts.rename(format_rounded_labels(feature_table.feature, feature_table.edges.tolist()))
    bin_weights = counts.sum(axis=1)
    label_rates = counts.to_numpy() @ class_values / bin_weights.where(bin_weights > 0)
    return pd.DataFrame(
        {
            "feature": name,
            "bin": counts.index.map(str),
            "rows": bin_weights.to_numpy(),
            "label_rate": label_rates.to_numpy(),
        }
    )


def _pool_rare_levels(feature_table: FeatureTable, counts: pd.DataFrame) -> pd.DataFrame:
    """Pool the levels of under `MIN_LEVEL_ROWS` rows, and the least frequent beyond `_MAX_REPORTED_BINS`."""
    assert feature_table.row_counts is not None
    row_indices = feature_table.displayed_row_indices
    pool_index = len(feature_table.labels) - 2
    is_missing = row_indices > pool_index
    is_reportable = (row_indices < pool_index) & (feature_table.row_counts[row_indices] >= MIN_LEVEL_ROWS)
    reported = np.flatnonzero(is_reportable)
    max_levels = _MAX_REPORTED_BINS - 2  # the pooled and missing rows take the other two
    if len(reported) > max_levels:
        level_weights = counts.iloc[reported].sum(axis=1).to_numpy()
        reported = reported[np.argsort(-level_weights, kind="stable")[:max_levels]]
    is_pooled = ~is_missing
    is_pooled[reported] = False
    if not is_pooled.any():
        return counts
    pooled_row = counts[is_pooled].sum().to_frame(POOLED_LABEL).T
    return pd.concat([counts.iloc[reported], pooled_row, counts[is_missing]])


def _build_drift_table(profile: ScoredSummaries, names: list[str]) -> pd.DataFrame:
    """Tabulate `psi` and the default score of the features `names` within each group."""
    group_tables = []
    for group_index, group in enumerate(list_group_labels(profile.target)):
        scores = score_features(profile.summaries, group_index).loc[names]
        columns = {
            "feature": names,
            "group": None if group is None else str(group),
            "psi": scores["psi"].to_numpy(),
            "score": scores[DEFAULT_SCORE].to_numpy(),
        }
        group_tables.append(pd.DataFrame(columns))
    return pd.concat(group_tables, ignore_index=True)
