"""Decision rules for the importances of a trained model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from sparkfs.search.ranking import rank_descending
from sparkfs.search.tolerance import (
    LIKELIHOOD_METRICS,
    DesignEffect,
    LikelihoodRatioTest,
    NoiseTolerance,
    PairedErrorTest,
    Tolerance,
    compute_block_t_statistics,
    find_smallest_within_tolerance,
)

#: By default, `method="model"` tests the features with this share of the total importance, or with the mean.
MIN_TESTED_SHARE = 0.01
_MAX_RARE_SHARE = 1e-3  # of the rows; a sample of 10,000 is certain to hold a more frequent value
_RELATIVE_ROUNDING_ERROR = 1e-9


class PermutationResult(NamedTuple):
    """The t statistic of the increase in held-out loss when a feature is permuted."""

    statistic: float
    critical_value: float

    @property
    def is_significant(self) -> bool:
        return bool(self.statistic > self.critical_value)


def compute_permutation_results(
    subset: Sequence[int],
    loss_increases: Sequence[np.ndarray],
    loss: float,
    null_loss: float,
    error_rate: float,
    design_effect: DesignEffect | None,
) -> dict[int, PermutationResult]:
    """Test each feature of `subset`. `loss_increases` has a (features, blocks) array for each split.

    `loss` and `null_loss` are the total held-out losses of the model, and of the one with no features.
    """
    statistics, degrees_of_freedom = compute_block_t_statistics(loss_increases)
    statistics[np.hstack(loss_increases).sum(axis=1) <= _RELATIVE_ROUNDING_ERROR * abs(null_loss)] = 0.0
    # A two-sided quantile, because each fold trains the other folds' models, which correlates the splits.
    quantile = float(-special.stdtrit(degrees_of_freedom, error_rate / 2))
    results = {
        feature: PermutationResult(statistic, quantile)
        for feature, statistic in zip(subset, statistics.tolist(), strict=True)
    }
    if design_effect is not None:
        significant = [feature for feature, result in results.items() if result.is_significant]
        for feature in significant:
            inflation = np.sqrt(design_effect(feature, significant, loss / null_loss))
            results[feature] = PermutationResult(results[feature].statistic, quantile * inflation)
    return results


def find_testable_features(importances: np.ndarray, k: int | None) -> tuple[list[int], float]:
    """Find the features that are important enough to test, with the best `k`, and return the cutoff too."""
    cutoff = min(importances.mean(), MIN_TESTED_SHARE * importances.sum()) * (1 - _RELATIVE_ROUNDING_ERROR)
    is_tested = (importances > 0) & (importances >= cutoff)
    is_tested[rank_descending(importances)[: k or 0]] = True
    return np.flatnonzero(is_tested).tolist(), float(cutoff)


def compute_marginal_r2(pearson: np.ndarray, cramers_v: np.ndarray) -> np.ndarray:
    """Compute the larger of each feature's two squared associations with the label, ignoring NaN."""
    return np.fmax(pearson**2, cramers_v**2)


def is_nearly_constant(bin_counts: np.ndarray) -> bool:
    """Test whether a sample of 10,000 rows may hold only the feature's most frequent bin."""
    return bool(bin_counts.max() > (1 - _MAX_RARE_SHARE) * bin_counts.sum())


def rank_by_priority(importances: np.ndarray, priorities: np.ndarray) -> np.ndarray:
    """Order the features by descending priority, and those of equal priority by descending importance."""
    order = rank_descending(importances)
    return order[np.argsort(-priorities[order].astype(int), kind="stable")]


def summarize_elimination(
    rounds: Sequence[tuple[Sequence[int], np.ndarray]], feature_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's last importance and last round, from 1, given each round's features."""
    last_importances = np.zeros(feature_count)
    last_rounds = np.zeros(feature_count, int)
    for round_number, (features, importances) in enumerate(rounds, 1):
        last_importances[features] = importances
        last_rounds[features] = round_number
    return last_importances, last_rounds


def find_smallest_adequate_size(
    signed_scores: np.ndarray, metric_name: str, row_count: float, error_rate: float
) -> int:
    """Find the first row of `signed_scores`, (ascending sizes, splits), that is within noise of the best."""
    gain_test: Tolerance = PairedErrorTest()
    if metric_name in LIKELIHOOD_METRICS:
        gain_test = LikelihoodRatioTest(metric_name, signed_scores[0], row_count, error_rate)
    tolerance = NoiseTolerance(signed_scores[0].mean(), [gain_test])
    return find_smallest_within_tolerance(list(signed_scores), tolerance)
