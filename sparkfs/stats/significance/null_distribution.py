"""The distribution of mutual information and of the G statistic when the labels are permuted.

If weights differ between classes, a level's weight W depends on the labels that it is assigned. The weighted
mutual information is then the sum over cells of (class weight x divergence), minus E[W ln(W / E W)] for each
level.
"""

from functools import cached_property

import numpy as np

from sparkfs.stats.deduplication import deduplicate_rows
from sparkfs.stats.information import LN2
from sparkfs.stats.significance.hypergeometric import compute_cell_moments, round_counts
from sparkfs.stats.tables import (
    ContingencyTables,
    compute_effective_size,
    divide_or_zero,
    iter_row_slices,
    sum_each_row,
)

_INTEGRATION_STEP = 0.5


def compute_expected_mutual_information(tables: ContingencyTables) -> np.ndarray:
    """Compute the mean mutual information, in bits, over all permutations of the labels.

    With weights, each table row counts as its own effective number of data rows. The class-dependent factor
    of the weights is permuted with the label.

    >>> compute_expected_mutual_information(ContingencyTables.stack([[[1, 0], [0, 1]]])).round(9).tolist()
    [1.0]
    """
    rescaled = tables.remove_class_weights()
    if rescaled.squared_weights is None:
        return NullDistribution(tables).mutual_information
    class_weights = divide_or_zero(tables.class_shares, rescaled.class_shares)
    sizes = compute_effective_size(rescaled.row_totals, sum_each_row(rescaled.squared_weights))
    # Each row is drawn from a population of which it has the same share as it has of the weight.
    populations = divide_or_zero(sizes, rescaled.normalize_by_feature(rescaled.row_totals))
    finite_population_factor = np.where(
        sizes < 1 + 1e-12, 1, divide_or_zero(populations - sizes, populations - 1)
    )
    row_divergences = _RowMoments(rescaled, sizes, populations, class_weights).compute_means()
    row_divergences = row_divergences - finite_population_factor * _compute_weight_divergence(
        rescaled, sizes, class_weights
    )
    nats = rescaled.sum_by_feature(divide_or_zero(row_divergences, populations))
    return np.where(tables.dof > 0, np.maximum(nats, 0) / LN2, 0.0)


class NullDistribution:
    """The distribution of each table's G statistic under permuted labels, with counts as numbers of rows."""

    def __init__(self, tables: ContingencyTables) -> None:
        self._tables = tables
        self._row_moments = _RowMoments(tables, tables.row_totals, tables.broadcast_to_rows(tables.totals))

    @cached_property
    def mean(self) -> np.ndarray:
        """The exact mean of G."""
        half_mean = self._tables.sum_by_feature(self._row_moments.compute_means())
        return np.where(self._tables.dof > 0, 2 * half_mean, 0.0)

    @property
    def mutual_information(self) -> np.ndarray:
        """The mean of G, converted to mutual information in bits."""
        return divide_or_zero(self.mean, self._tables.totals) / (2 * LN2)

    def compute_variance_and_jump(self) -> tuple[np.ndarray, np.ndarray]:
        """Compute the variance of G, and about its largest change when one data row changes class.

        A cell's divergence is linear in its count, plus a residual. The row and class means of the slopes
        cannot change G, since the margins are fixed, and are subtracted.
        """
        tables = self._tables
        row_slices = list(iter_row_slices(*tables.counts.shape))
        class_mean_slopes = np.zeros_like(tables.class_shares)
        row_shares = tables.normalize_by_feature(tables.row_totals)
        for rows in row_slices:
            features = tables.feature_indices[rows]
            first_rows = np.flatnonzero(np.diff(features, prepend=-1))
            weighted_slopes = self._row_moments.compute_slopes(rows) * row_shares[rows, None]
            class_mean_slopes[features[first_rows]] += np.add.reduceat(weighted_slopes, first_rows)

        mean_squared_slopes, max_squared_slopes = np.empty((2, len(tables.counts)))
        for rows in row_slices:
            features = tables.feature_indices[rows]
            class_shares = tables.class_shares.take(features, axis=0)
            squared_slopes = (
                self._row_moments.compute_slopes(rows) - class_mean_slopes.take(features, axis=0)
            ) ** 2
            mean_squared_slopes[rows] = sum_each_row(squared_slopes * class_shares)
            max_squared_slopes[rows] = np.asfortranarray(squared_slopes * (class_shares > 0)).max(axis=1)
        row_variances = (
            mean_squared_slopes * tables.row_totals + self._row_moments.compute_residual_variances()
        )
        max_slope = np.sqrt(tables.max_by_feature(max_squared_slopes * (tables.row_totals > 0)))
        return 4 * tables.sum_by_feature(row_variances), 2 * max_slope


class _RowMoments:
    """The `compute_cell_moments` of every table row, computed once for rows with equal parameters.

    Fractional `sizes` are interpolated linearly between integers. Means are multiplied by `class_weights`.
    """

    def __init__(
        self,
        tables: ContingencyTables,
        sizes: np.ndarray,
        populations: np.ndarray,
        class_weights: np.ndarray | None = None,
    ) -> None:
        rounded_sizes = np.rint(sizes)
        sizes = np.where(np.abs(sizes - rounded_sizes) <= 1e-12 * sizes, rounded_sizes, sizes)
        floor_sizes = np.floor(sizes)
        self._fractions = sizes - floor_sizes
        fractional_rows = np.flatnonzero(self._fractions)
        self._has_fractions = len(fractional_rows) > 0
        populations = np.maximum(round_counts(populations), np.ceil(sizes))

        if class_weights is None:
            class_weights = np.ones_like(tables.class_shares)
        # Features with the same class shares and class weights have the same label distribution.
        representatives, distribution_indices = deduplicate_rows(
            np.hstack([tables.class_shares, class_weights])
        )
        keys = np.column_stack([floor_sizes, populations, tables.broadcast_to_rows(distribution_indices)])
        if self._has_fractions:
            keys = np.concatenate([keys, keys[fractional_rows] + [1, 0, 0]])
        unique, inverse = deduplicate_rows(keys)
        self._floor_indices = inverse[: len(sizes)]
        self._ceiling_indices = self._floor_indices.copy()
        self._ceiling_indices[fractional_rows] = inverse[len(sizes) :]

        unique_sizes, unique_populations, unique_distributions = keys[unique].T
        features = representatives[unique_distributions.astype(np.int64)]
        self._means, self._residual_variances = np.empty((2, len(unique)))
        self._slopes = np.empty((len(unique), tables.counts.shape[1]))
        for rows in iter_row_slices(*self._slopes.shape):
            class_shares = tables.class_shares[features[rows]]
            means, slopes, variances = compute_cell_moments(
                unique_sizes[rows], class_shares, unique_populations[rows]
            )
            means *= class_weights[features[rows]]
            self._means[rows] = sum_each_row(means)
            self._residual_variances[rows] = sum_each_row(variances)
            self._slopes[rows] = slopes - sum_each_row(slopes * class_shares)[:, None]

    def compute_means(self) -> np.ndarray:
        """Return each row's mean divergence, summed over the classes."""
        return self._interpolate_sizes(self._means[:, None], slice(None))[:, 0]

    def compute_residual_variances(self) -> np.ndarray:
        """Return each row's residual variance, summed over the classes."""
        return self._interpolate_sizes(self._residual_variances[:, None], slice(None))[:, 0]

    def compute_slopes(self, rows: slice) -> np.ndarray:
        """Return the slopes of the cells in `rows`, minus each row's mean slope."""
        return self._interpolate_sizes(self._slopes, rows)

    def _interpolate_sizes(self, values: np.ndarray, rows: slice) -> np.ndarray:
        floor_values = values.take(self._floor_indices[rows], axis=0)
        if not self._has_fractions:
            return floor_values
        ceiling_values = values.take(self._ceiling_indices[rows], axis=0)
        return floor_values + self._fractions[rows, None] * (ceiling_values - floor_values)


def _compute_weight_divergence(
    tables: ContingencyTables, sizes: np.ndarray, class_weights: np.ndarray
) -> np.ndarray:
    """Compute E[W ln(W / n)] for each row, where W sums the weights of n labels drawn with replacement.

    `sizes` holds each row's n. `class_weights` has a row per feature, with mean 1 under its class shares.
    """
    # Features of one profile have equal label distributions up to rounding error, which float32 removes.
    distributions = np.hstack([tables.class_shares, class_weights]).astype(np.float32).astype(float)
    representatives, distribution_indices = deduplicate_rows(distributions)
    shares, weights = np.hsplit(distributions[representatives], 2)
    has_class_weights = ((weights != 1) & (shares > 0)).any(axis=1)[distribution_indices]
    rows = np.flatnonzero(tables.broadcast_to_rows(has_class_weights) & (sizes > 0))
    divergences = np.zeros(len(sizes))
    if not len(rows):
        return divergences

    floor_sizes = np.maximum(np.floor(sizes[rows]), 1)
    keys = np.column_stack([floor_sizes, tables.broadcast_to_rows(distribution_indices)[rows]])
    unique, inverse = deduplicate_rows(keys)
    unique_sizes = keys[unique, 0]
    unique_distributions = keys[unique, 1].astype(np.int64)
    floor_values = _integrate_weight_divergence(unique_sizes, unique_distributions, shares, weights)[inverse]
    ceiling_values = _integrate_weight_divergence(unique_sizes + 1, unique_distributions, shares, weights)[
        inverse
    ]
    # A single draw has a closed form, which keeps an ID column's expectation exact.
    log_class_weights = np.log(np.where(class_weights > 0, class_weights, 1))
    single_draw_values = sum_each_row(tables.class_shares * class_weights * log_class_weights)
    floor_values = np.where(
        floor_sizes == 1, tables.broadcast_to_rows(single_draw_values)[rows], floor_values
    )
    divergences[rows] = floor_values + (sizes[rows] - floor_sizes) * (ceiling_values - floor_values)
    return divergences


def _integrate_weight_divergence(
    sizes: np.ndarray, distribution_indices: np.ndarray, shares: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Evaluate ln(W / n) as the integral of (exp(-t n) - exp(-t W)) / t, by the trapezoid rule in ln t.

    `distribution_indices` gives, for each n in `sizes`, its row of the class `shares` and class `weights`.
    """
    shares = divide_or_zero(shares, sum_each_row(shares)[:, None])
    weights = divide_or_zero(weights, sum_each_row(shares * weights)[:, None])
    min_t = 1e-12 / max(sizes.max(), weights.max())
    max_t = 40 / weights[weights > 0].min()
    first_step, last_step = np.log([min_t, max_t]) / _INTEGRATION_STEP
    t = np.exp(np.arange(np.floor(first_step), last_step + 1) * _INTEGRATION_STEP)
    divergences = np.empty(len(sizes))
    for rows in iter_row_slices(len(sizes), len(t)):
        distributions, inverse = np.unique(distribution_indices[rows], return_inverse=True)
        # ln E[exp(-t w)] and E[w exp(-t w)], for the weight w of one label.
        log_laplace, size_biased_laplace = np.empty((2, len(distributions), len(t)))
        for block in iter_row_slices(len(distributions), len(t) * shares.shape[1]):
            block_weights = weights[distributions[block], :, None]
            decay = shares[distributions[block], :, None] * np.expm1(-block_weights * t)
            log_laplace[block] = np.log1p(np.maximum(decay.sum(axis=1), -1 + 2.0**-53))
            size_biased_laplace[block] = 1 + (block_weights * decay).sum(axis=1)
        n = sizes[rows, None]
        integrand = np.exp(-n * t) - size_biased_laplace[inverse] * np.exp((n - 1) * log_laplace[inverse])
        divergences[rows] = sizes[rows] * sum_each_row(integrand) * _INTEGRATION_STEP
    return divergences
