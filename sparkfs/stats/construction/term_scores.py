"""The association of terms with the label, from their power sums. Missing values are mean-imputed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sparkfs.aggregates.pairwise.power_sums import PowerSums
from sparkfs.stats.tables import divide_or_zero
from sparkfs.stats.tails import compute_t_log10p

#: A centered sum of squares below this fraction of the uncentered one is rounding error.
SUM_OF_SQUARES_TOLERANCE = 1e-11


@dataclass(frozen=True)
class PowerMoments:
    """Arrays by group and member. A term that is constant, empty or overflows has a `sum_of_squares` of 0."""

    effective_row_count: float  # Kish's
    label_mean: np.ndarray  # by axis
    label_sum_of_squares: float  # centered, per axis
    coverage: np.ndarray  # the share of the weight where the term is not missing
    mean: np.ndarray
    sum_of_squares: np.ndarray  # centered
    correlation: np.ndarray  # with each axis of the label, on a last axis
    first_member_correlation: np.ndarray  # with the group's first member
    inflation: np.ndarray  # the label's variance weighted by the squared term, over its mean; at least 1
    central_sums: np.ndarray  # the sums of the powers about the mean, by power

    @classmethod
    def from_sums(cls, state: PowerSums) -> PowerMoments:
        weight = state.totals[0]
        label_mean = state.totals[1:-1] / weight
        label_sum_of_squares = (state.totals[-1] - weight * label_mean @ label_mean) / len(label_mean)
        label_sum_of_squares *= label_sum_of_squares > SUM_OF_SQUARES_TOLERANCE * state.totals[-1]
        with np.errstate(all="ignore"):
            offset = divide_or_zero(state.sums[1, ..., 0], state.sums[0, ..., 0])
            sums = state.compute_shifted_sums(-offset)
            is_varying = sums[2, ..., 0] > SUM_OF_SQUARES_TOLERANCE * state.sums[2, ..., 0]
            sums[1:, ~(is_varying & np.isfinite(sums).all(axis=(0, -1)))] = 0
            sum_of_squares = sums[2, ..., 0]
            norm = np.sqrt(sum_of_squares)
            # The sum of (term - its mean)^2 (label - its mean)^2.
            squared_products = (
                sums[2, ..., -2]
                - 2 * sums[2, ..., 1:-2] @ label_mean
                + sum_of_squares * (label_mean @ label_mean)
            )
            label_precision = divide_or_zero(weight, label_sum_of_squares * len(label_mean))
            return cls(
                effective_row_count=weight**2 / state.squared_weight,
                label_mean=label_mean,
                label_sum_of_squares=label_sum_of_squares,
                coverage=sums[0, ..., 0] / weight,
                mean=state.origin + offset,
                sum_of_squares=sum_of_squares,
                correlation=divide_or_zero(
                    sums[1, ..., 1:-2], norm[..., np.newaxis] * np.sqrt(label_sum_of_squares)
                ),
                first_member_correlation=divide_or_zero(sums[1, ..., -1], norm * norm[:, :1]),
                inflation=np.fmax(divide_or_zero(squared_products, sum_of_squares) * label_precision, 1),
                central_sums=sums[..., 0],
            )

    @property
    def absolute_correlation(self) -> np.ndarray:
        """The absolute correlation with the label; with several classes, the correlation ratio."""
        return np.minimum(np.linalg.norm(self.correlation, axis=-1), 1)

    def compute_non_normality(self) -> np.ndarray:
        """Compute the Jarque-Bera statistic per row: skewness^2 / 6 + excess kurtosis^2 / 24.

        Requires power sums of degree 4.
        """
        with np.errstate(all="ignore"):
            m2, m3, m4 = self.central_sums[2:] / self.central_sums[0]
            return (m3 / m2**1.5) ** 2 / 6 + (m4 / m2**2 - 3) ** 2 / 24


def compute_williams_log10p(
    candidate_correlation: np.ndarray,
    baseline_correlation: np.ndarray,
    mutual_correlation: np.ndarray,
    row_count: float,
    inflation: np.ndarray,
) -> np.ndarray:
    """Apply Williams's test that a candidate correlates with the label more strongly than a baseline does.

    The first two arguments are correlations with the label's axes, which lie on the last axis, and
    `mutual_correlation` is between the two variables. The test assumes homoscedasticity, so its variance is
    multiplied by `inflation`. Otherwise one extreme value in a row of a rare class would be significant.

    >>> candidate, baseline = np.array([[[0.5]], [[0.4]]])
    >>> compute_williams_log10p(candidate, baseline, np.array([0.1]), 103, np.ones(1)).round(2).tolist()
    [-0.43]
    """
    r1 = np.minimum(np.linalg.norm(candidate_correlation, axis=-1), 1)
    r2 = np.minimum(np.linalg.norm(baseline_correlation, axis=-1), 1)
    if row_count <= 3:
        return np.zeros(r1.shape)
    has_opposite_sign = (candidate_correlation * baseline_correlation).sum(axis=-1) < 0
    r12 = np.clip(np.where(has_opposite_sign, -mutual_correlation, mutual_correlation), -1, 1)
    determinant = np.maximum(1 - r1**2 - r2**2 - r12**2 + 2 * r1 * r2 * r12, 0)
    variance = 2 * determinant / (row_count - 3) + (r1 + r2) ** 2 * (1 - r12) ** 3 / (4 * (row_count - 1))
    t = np.maximum(r1 - r2, 0) * np.sqrt(divide_or_zero(1 + r12, variance * inflation))
    return compute_t_log10p(t, row_count - 3)
