"""Score the transforms of numeric columns against the raw columns, from their power sums."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sparkfs.aggregates.pairwise.power_sums import PowerSums
from sparkfs.aggregates.pairwise.terms import Factor
from sparkfs.stats.construction.term_scores import PowerMoments, compute_williams_log10p
from sparkfs.stats.tails import compute_chi2_log10p

_GAIN_TOLERANCE = 1e-9  # a smaller gain is rounding error


class TransformScores(NamedTuple):
    """Arrays by column and transform. Transform 0 is the raw column."""

    score: np.ndarray
    gain: np.ndarray  # the improvement on the raw column's score
    log10p: np.ndarray  # of the test that the gain is positive
    is_eligible: np.ndarray

    def apply_thresholds(self, min_gain: float, max_log10p: float) -> tuple[np.ndarray, np.ndarray]:
        """Return which transforms pass, and the gains to rank each column's transforms by.

        Those gains are -inf for an ineligible transform, and for one that fails while another passes.
        """
        has_gain = self.gain > max(min_gain, _GAIN_TOLERANCE)
        passes = self.is_eligible & has_gain & (self.log10p <= max_log10p)
        is_ranked = np.where(passes.any(axis=1, keepdims=True), passes, self.is_eligible)
        return passes, np.where(is_ranked, self.gain, -np.inf)


def score_transforms_by_correlation(sums: PowerSums) -> TransformScores:
    """Score by absolute correlation with the label, with Williams's test of the gain."""
    moments = PowerMoments.from_sums(sums)
    score = moments.absolute_correlation
    log10p = compute_williams_log10p(
        moments.correlation,
        moments.correlation[:, :1],
        moments.first_member_correlation,
        moments.effective_row_count,
        np.maximum(moments.inflation, moments.inflation[:, :1]),
    )
    return TransformScores(score, score - score[:, :1], log10p, _find_eligible_transforms(sums, moments))


def score_transforms_by_normality(sums: PowerSums) -> TransformScores:
    """Score by the Jarque-Bera statistic per row, from sums of degree 4. Lower is better.

    An eligible transform is defined for all the column's values, and is monotonic on them.
    """
    moments = PowerMoments.from_sums(sums)
    score = moments.compute_non_normality()
    gain = np.nan_to_num(score[:, :1] - score)
    log10p = compute_chi2_log10p(gain * moments.effective_row_count * moments.coverage, 2)
    has_both_signs = (sums.low < 0) & (sums.high > 0)
    needs_one_sign = [
        factor.function in ("abs", "reciprocal") or factor.power % 2 == 0 or factor.power < 0
        for factor in _get_factors(sums)
    ]
    is_monotonic = ~np.outer(has_both_signs, needs_one_sign)
    is_defined = moments.coverage >= moments.coverage[:, :1] * (1 - 1e-12)
    is_eligible = _find_eligible_transforms(sums, moments) & is_defined & is_monotonic
    return TransformScores(score, gain, log10p, is_eligible)


def _find_eligible_transforms(sums: PowerSums, moments: PowerMoments) -> np.ndarray:
    has_variance = moments.sum_of_squares > 0
    is_eligible = has_variance & has_variance[:, :1]
    is_eligible[:, 0] = False
    for index, factor in enumerate(_get_factors(sums)):
        if factor.function == "log1p":  # unless the minimum is 0, the simpler log is preferred
            is_eligible[:, index] &= sums.low == 0
    return is_eligible


def _get_factors(sums: PowerSums) -> list[Factor]:
    """Return the first column's transforms. All columns have the same functions and powers."""
    return [term[0] for term in sums.groups[0]]
