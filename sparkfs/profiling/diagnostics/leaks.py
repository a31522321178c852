"""Detect features that predict the label so well that they probably leak it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from sparkfs.profiling.diagnostics.degenerate import ROW_INDEX_REASON
from sparkfs.profiling.feature_table import FeatureTable, build_feature_table
from sparkfs.profiling.scored_summaries import ScoredSummaries
from sparkfs.profiling.scoring import DEFAULT_SCORE
from sparkfs.stats.association.contingency import compute_table_scores
from sparkfs.stats.information import compute_entropy
from sparkfs.stats.tables import ContingencyTables

_MAX_LEAK_LOG10P = -6  # on a few rows, chance alone separates classes
_MIN_LEAK_EXPLAINED_SHARE = 0.88  # of the label's entropy
_MIN_LEAK_ORDINARY_SHARE = 0.1  # of the rows; a leak must predict at least that many
_MIN_LEAK_Z = 4.9  # _MAX_LEAK_LOG10P as a normal deviate


def find_leaks(profile: ScoredSummaries) -> list[str]:
    """Return the leaks by score, and the features whose ordinary values determine the label."""
    scores = profile.unsorted_scores
    label_entropy = profile.compute_label_entropy()
    is_leak = scores.index.isin(find_leaks_by_score(scores, profile.degenerate_features, label_entropy))
    ordinary_share = _compute_ordinary_share(scores)
    is_eligible = (scores["log10p"] < _MAX_LEAK_LOG10P) & (ordinary_share >= _MIN_LEAK_ORDINARY_SHARE)

    # The bounds on mutual information avoid building a second table for most features.
    is_candidate = is_eligible & (ordinary_share <= 1 - 1e-9)
    is_candidate &= scores["mutual_info"] >= ordinary_share * label_entropy / 2
    for index in np.flatnonzero(is_candidate & ~is_leak):
        is_leak[index] = _determines_label(profile.build_feature_table(scores.index[index]))

    if len(profile.target.classes) > 2:
        # A class that is rarer than a quantile bin shares its bin with others, however distinct its values.
        is_candidate = is_eligible & (scores["kind"] != "categorical")
        is_candidate &= scores["mutual_info"] >= ordinary_share * label_entropy / 4
        for index in np.flatnonzero(is_candidate & ~is_leak):
            is_leak[index] = _determines_label(_build_mdlp_table(profile, scores.index[index]))
    return list(scores.index[is_leak])


def _compute_ordinary_share(scores: pd.DataFrame) -> pd.Series:
    """Return, by feature, the share of the weight in rows whose value is not missing, infinite or special."""
    return (1 - scores["missing_rate"]) * (scores["ordinary_count"] / scores["count"]).fillna(1)


def find_leaks_by_score(scores: pd.DataFrame, reasons: pd.Series, label_entropy: float) -> pd.Index:
    """Return the features with a nearly perfect marginal score, and the row indices with a high one.

    `reasons` is the result of `find_degenerate_features`, and `label_entropy` is in bits.
    """
    scores = scores[scores["log10p"] < _MAX_LEAK_LOG10P]
    explained_share = scores["adjusted_mutual_info"] / max(label_entropy, 1e-300)
    is_index = scores.index.isin(reasons.index[reasons == ROW_INDEX_REASON])
    # AUC and correlations exclude the rows where the feature is missing or special. The test above
    # may owe its result to those rows, so the others must be nearly all, or significant themselves.
    ordinary_share = _compute_ordinary_share(scores)
    ordinary_row_count = scores["effective_count"] * scores["ordinary_count"] / scores["count"]
    is_significant = scores["spearman"] ** 2 * (ordinary_row_count - 1) >= _MIN_LEAK_Z**2
    is_supported = (ordinary_share > 0.95) | (is_significant & (ordinary_share >= _MIN_LEAK_ORDINARY_SHARE))
    has_extreme_auc = (scores["auc"] - 0.5).abs() >= 0.48
    has_extreme_correlation = scores[["pearson", "spearman"]].abs().max(axis=1) >= 0.98
    return scores.index[
        (explained_share >= _MIN_LEAK_EXPLAINED_SHARE)
        | ((has_extreme_auc | has_extreme_correlation) & is_supported)
        | (is_index & (explained_share >= 0.25))
    ]


def _build_mdlp_table(profile: ScoredSummaries, name: str) -> FeatureTable:
    binning = replace(profile.summaries.binning, default="mdlp", rules={})
    return build_feature_table(replace(profile.summaries, binning=binning), profile.get_feature(name))


def _determines_label(feature_table: FeatureTable) -> bool:
    """Return whether the values that are neither missing nor special explain nearly all the label entropy."""
    bin_count = len(feature_table.labels) - len(feature_table.special) - 1
    channels = [channel[:bin_count] for channel in feature_table.table.channels]
    ordinary_table = ContingencyTables(np.array([0, bin_count]), *channels)
    scores = compute_table_scores(ordinary_table)
    min_information = _MIN_LEAK_EXPLAINED_SHARE * compute_entropy(ordinary_table.class_totals[0])
    return bool(scores["log10p"][0] < _MAX_LEAK_LOG10P and scores[DEFAULT_SCORE][0] >= min_information)
