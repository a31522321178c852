"""Association between pairs of features, from a co-moment matrix or from pair tables.

Results from a co-moment matrix have a row per numeric feature, and the label is the last. Pair tables have
shape (first feature's codes, second feature's codes, classes, pairs).
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sparkfs.aggregates.covariance.products import CrossProducts
from sparkfs.stats.association.moment_scores import compute_pearson
from sparkfs.stats.information import compute_entropy_terms
from sparkfs.stats.tables import divide_or_zero

_CANCELLATION_TOLERANCE = 1e-12  # a centered sum below this fraction of the raw sum is rounding error
_MIN_ACCURATE_FRACTION = 1e-6  # below this fraction, it has fewer than ten accurate digits


def compute_imputed_covariance(moments: CrossProducts) -> np.ndarray:
    """Compute the weighted population covariance of the numeric features, after mean imputation."""
    numeric = slice(1, moments.rows.first_indicator)
    weight = moments.sums[0, 0]
    mean = moments.sums[0, numeric] / weight
    return moments.sums[numeric, numeric] / weight - np.outer(mean, mean)


def compute_pairwise_pearson(
    moments: CrossProducts, collect_comoments: Callable[[np.ndarray], np.ndarray] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair's correlation over the rows where both are finite, and those rows' weight (read-only).

    The correlation is NaN where either is constant on those rows. Requires `CoMoments(pairwise=True)`.

    A pair's sums are the totals minus the rows where the other is missing, which cancel if those rows hold
    nearly all the variance. `collect_comoments` is called with such pairs of features, if there are any, and
    returns their `PairMoments.comoments`.
    """
    axis, sums = moments.rows, moments.sums
    numeric = slice(1, axis.first_indicator)
    numeric_count = len(axis.numeric_features)
    incomplete, indicators = axis.incomplete_indices
    # Entry [i, j] sums feature i over the rows where j is present. One column suffices if none is missing.
    weight = sums[:1, :1]
    total = sums[numeric, :1]
    squares = all_row_squares = sums.diagonal()[numeric, None]
    if len(incomplete):
        assert moments.squares is not None
        weight = np.minimum.outer(axis.present_weight, axis.present_weight)
        weight[np.ix_(incomplete, incomplete)] = (
            axis.present_weight[incomplete, None] - sums[0, indicators] + sums[np.ix_(indicators, indicators)]
        )
        weight[weight <= _CANCELLATION_TOLERANCE * sums[0, 0]] = 0.0
        total = np.repeat(total, numeric_count, axis=1)
        total[:, incomplete] -= sums[numeric, indicators]
        squares = np.repeat(all_row_squares, numeric_count, axis=1)
        squares[:, incomplete] -= moments.squares[0][:, indicators - axis.first_indicator]
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = total / weight
        m2 = squares - mean * total
        is_inaccurate = ~(m2 >= _MIN_ACCURATE_FRACTION * all_row_squares) & (weight > 0)
        m2[~((m2 > _CANCELLATION_TOLERANCE * all_row_squares) & (weight > 0))] = np.nan
        norm = np.sqrt(m2, out=m2)
        correlation = sums[numeric, numeric] - mean * total.T
        correlation /= norm
        correlation /= norm.T
    if collect_comoments is not None and len(incomplete):
        first, second = np.nonzero(is_inaccurate[:-1, incomplete])  # the label is not a feature
        if len(first):
            second = incomplete[second]
            comoments = collect_comoments(np.array([first, second]))
            scale = np.sqrt(comoments[0, 0]) * np.sqrt(comoments[1, 1])
            exact = comoments[0, 1] / np.where((scale > 0) & np.isfinite(scale), scale, np.nan)
            correlation[first, second] = correlation[second, first] = exact
    return np.clip(correlation, -1.0, 1.0, out=correlation), np.broadcast_to(weight, correlation.shape)


def compute_cross_pearson(sums: np.ndarray) -> np.ndarray:
    """Compute correlations from the sums of 1, x, x^2, y, y^2 and x y. NaN where x or y is constant."""
    weight, x, xx, y, yy, xy = sums
    mean_x = divide_or_zero(x, weight)
    mean_y = divide_or_zero(y, weight)
    m2_x = xx - mean_x * x
    m2_y = yy - mean_y * y
    is_varying = (m2_x > _CANCELLATION_TOLERANCE * xx) & (m2_y > _CANCELLATION_TOLERANCE * yy)
    return compute_pearson(m2_x * is_varying, m2_y * is_varying, xy - mean_x * y)


def compute_joint_entropies(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute H(A, B) and H(A, B, Y) of each pair table, in bits.

    >>> [entropy.tolist() for entropy in compute_joint_entropies(np.ones((2, 2, 2, 1)))]
    [[2.0], [3.0]]
    """
    probabilities = counts / counts[..., :1].sum()  # every pair's table has the same total
    entropy_with_label = compute_entropy_terms(probabilities).sum(axis=(0, 1, 2))
    if counts.shape[2] == 1:
        return entropy_with_label, entropy_with_label
    return compute_entropy_terms(probabilities.sum(axis=2)).sum(axis=(0, 1)), entropy_with_label


def compute_corrected_cramers_v(counts: np.ndarray, row_count: float) -> np.ndarray:
    """Compute Cramér's V of each pair table, with Bergsma's bias correction for `row_count` data rows.

    >>> compute_corrected_cramers_v(np.eye(3).reshape(3, 3, 1, 1) * 10, 30).round(9).tolist()
    [1.0]
    """
    table = counts.sum(axis=2)
    first_margin = table.sum(axis=1)
    second_margin = table.sum(axis=0)
    phi_squared = divide_or_zero(table * table, first_margin[:, None] * second_margin).sum(axis=(0, 1)) - 1
    first_dof = np.count_nonzero(first_margin, axis=0) - 1
    second_dof = np.count_nonzero(second_margin, axis=0) - 1
    bias_per_dof = 1 / max(row_count - 1, 1e-9)
    max_phi_squared = np.minimum(
        first_dof - first_dof**2 * bias_per_dof, second_dof - second_dof**2 * bias_per_dof
    )
    corrected_phi_squared = phi_squared - first_dof * second_dof * bias_per_dof
    return np.sqrt(np.clip(divide_or_zero(corrected_phi_squared, max_phi_squared), 0, 1))
