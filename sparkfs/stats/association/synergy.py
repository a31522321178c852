"""The information that two features A and B have about the label Y jointly, beyond the sum of their own.

This gain, I(A, B; Y) - I(A; Y) - I(B; Y), equals I(A; Y | B) - I(A; Y), and is symmetric in the three
variables. So it is positive only if each two of them are dependent given the third. The null hypothesis is
that it is not positive. Its p-value is the maximum of four: one for each conditional dependence, and one for
the gain itself.

Tables have shape (A's codes, B's codes, classes, pairs).
"""

from __future__ import annotations

import numpy as np
from scipy import special

from sparkfs.stats.information import LN2, compute_entropy_terms
from sparkfs.stats.significance.independence import compute_independence_log10p
from sparkfs.stats.significance.null_distribution import compute_expected_mutual_information
from sparkfs.stats.tables import ContingencyTables, compute_effective_size, divide_or_zero
from sparkfs.stats.tails import LN10, compute_chi2_log10p

_MIN_PROBABILITY = 1e-300
_NULL_VARIANCE_FACTOR = 4  # covers the terms above second order; calibrated on simulated tables with no gain


def compute_adjusted_joint_information(counts: np.ndarray, squared_weights: np.ndarray | None) -> np.ndarray:
    """Compute I(A, B; Y) minus its expectation under independence with the same margins, in bits."""
    joint_counts = counts.reshape(-1, *counts.shape[2:])
    joint_squared_weights = None if squared_weights is None else squared_weights.reshape(joint_counts.shape)
    expected = compute_expected_mutual_information(_stack_tables(joint_counts, joint_squared_weights))
    return _compute_two_way_information(joint_counts) - expected


def compute_synergy_log10p(
    counts: np.ndarray, squared_weights: np.ndarray | None, gain: np.ndarray, test_count: int = 1
) -> np.ndarray:
    """Compute the log10 p of each chance-adjusted `gain`, with Bonferroni's correction for `test_count`."""
    log10p = np.zeros(len(gain))
    correction = np.log10(test_count)
    active = np.flatnonzero(gain > 0)
    # The result is the maximum of four p-values, so a pair that reaches p = 1 needs no further test.
    for given_axis in (None, 2, 0, 1):
        if not len(active):
            break
        active_counts = counts.take(active, axis=-1)
        active_squares = None if squared_weights is None else squared_weights.take(active, axis=-1)
        if given_axis is None:
            log10p[active] = _compute_gain_log10p(active_counts, active_squares, gain[active]) + correction
        else:
            conditional_log10p = _compute_conditional_log10p(active_counts, active_squares, given_axis)
            log10p[active] = np.maximum(log10p[active], conditional_log10p + correction)
        active = active[log10p[active] < 0]
    return np.minimum(log10p, 0)


def _compute_conditional_log10p(
    counts: np.ndarray, squared_weights: np.ndarray | None, given_axis: int
) -> np.ndarray:
    """Test the other two axes for independence in each stratum of `given_axis`, and combine (Fisher)."""

    def split_strata(values: np.ndarray) -> np.ndarray:
        transposed = np.moveaxis(values, given_axis, 2)
        return transposed.reshape(*transposed.shape[:2], -1)

    tables = _stack_tables(
        split_strata(counts), None if squared_weights is None else split_strata(squared_weights)
    )
    log10p = compute_independence_log10p(tables).reshape(-1, counts.shape[-1])
    test_counts = np.count_nonzero(tables.dof.reshape(log10p.shape), axis=0)
    return compute_chi2_log10p(-2 * LN10 * log10p.sum(axis=0), 2 * test_counts)


def _compute_gain_log10p(
    counts: np.ndarray, squared_weights: np.ndarray | None, gain: np.ndarray
) -> np.ndarray:
    """Apply a z-test to `gain`, which can be 0 although all three variables are conditionally dependent.

    A gain's standard error grows with the gain, so this averages two: the delta method's at the observed
    table, and a bound on it at the nearest table with no gain.
    """
    total = counts[..., :1].sum()
    probabilities = counts / total
    normalized_squares = (counts if squared_weights is None else squared_weights) / total**2
    effective_row_count = compute_effective_size(np.ones(1), normalized_squares[..., :1].sum())

    pointwise_gain = _compute_clipped_log(probabilities)
    pair_nats = []  # the bias-corrected mutual information of each two variables
    normalized_information = []
    for axis, other_axes in enumerate(((1, 2), (0, 2), (0, 1))):
        two_way = probabilities.sum(axis=axis)
        pointwise_gain -= np.expand_dims(_compute_clipped_log(two_way), axis)
        pointwise_gain += _compute_clipped_log(probabilities.sum(axis=other_axes, keepdims=True))
        margins = two_way.sum(axis=0), two_way.sum(axis=1)
        first_dof, second_dof = (np.count_nonzero(margin, axis=0) - 1 for margin in margins)
        information = _compute_two_way_information(two_way)
        pair_nats.append(
            np.maximum(LN2 * information - first_dof * second_dof / (2 * effective_row_count), 0)
        )
        min_entropy = np.minimum(*(compute_entropy_terms(margin).sum(axis=0) for margin in margins))
        normalized_information.append(divide_or_zero(information, min_entropy))
    pointwise_gain -= (probabilities * pointwise_gain).sum(axis=(0, 1, 2))
    observed_variance = (normalized_squares * pointwise_gain**2).sum(axis=(0, 1, 2))

    # With no gain, the variance to second order is 4 (I1 I2 + I2 I3 + I3 I1) / n, where I is `pair_nats`.
    # Where one association is strong, sampling error in the other two can also produce a gain.
    gain_nats = LN2 * gain
    products = pair_nats[0] * pair_nats[1] + pair_nats[1] * pair_nats[2] + pair_nats[2] * pair_nats[0]
    variance_per_row = 4 * products + np.max(normalized_information, axis=0) * gain_nats
    null_variance = np.minimum(
        observed_variance, _NULL_VARIANCE_FACTOR * variance_per_row / effective_row_count
    )
    standard_error = (np.sqrt(observed_variance) + np.sqrt(null_variance)) / 2
    return special.log_ndtr(-gain_nats / np.maximum(standard_error, 1 / effective_row_count)) / LN10


def _compute_clipped_log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, _MIN_PROBABILITY))


def _compute_two_way_information(counts: np.ndarray) -> np.ndarray:
    """Compute the mutual information between the first two axes of (rows, columns, pairs) `counts`."""
    probabilities = counts / counts[..., :1].sum()
    column_entropy = compute_entropy_terms(probabilities.sum(axis=0)).sum(axis=0)
    row_entropy = compute_entropy_terms(probabilities.sum(axis=1)).sum(axis=0)
    return column_entropy + row_entropy - compute_entropy_terms(probabilities).sum(axis=(0, 1))


def _stack_tables(counts: np.ndarray, squared_weights: np.ndarray | None) -> ContingencyTables:
    """Convert arrays of shape (rows, columns, tables) to `ContingencyTables`."""
    row_count, column_count, table_count = counts.shape

    def stack_rows(values: np.ndarray) -> np.ndarray:
        return values.transpose(2, 0, 1).reshape(-1, column_count)

    starts = np.arange(table_count + 1) * row_count
    return ContingencyTables(
        starts, stack_rows(counts), None if squared_weights is None else stack_rows(squared_weights)
    )
