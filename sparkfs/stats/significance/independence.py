"""The test of independence for `fpr`, `fdr` and `fwe`. It stays valid at small expected counts."""

import numpy as np

from sparkfs.stats.deduplication import deduplicate_tables
from sparkfs.stats.information import (
    LN2,
    compute_divergence,
    compute_mutual_information,
    iter_expected_counts,
)
from sparkfs.stats.significance.fisher import compute_fisher_log10p
from sparkfs.stats.significance.hypergeometric import round_counts
from sparkfs.stats.significance.null_distribution import NullDistribution
from sparkfs.stats.tables import ContingencyTables, divide_or_zero, sum_each_row
from sparkfs.stats.tails import compute_chi2_log10p

# G is coarsely discrete when the smallest expected count is at most _SMALL_EXPECTED_COUNT, or G is large
# enough to empty that cell. Such a table gets _EXTRA_DOF more degrees of freedom; others get a part of it.
_SMALL_EXPECTED_COUNT = 2.5
_EXTRA_DOF = 2.0
# Just below 2.5, which small tables hit exactly, so that rounding error never decides the comparison.
_SPARSE_EXPECTED_COUNT = 2.4999271
# The increase in G when two singleton data rows fall in one cell.
_MIN_JUMP = 4 * LN2


def compute_independence_log10p(tables: ContingencyTables) -> np.ndarray:
    """Compute log10 p by Fisher's exact test for 2 x 2 tables, and by a calibrated G-test for larger ones.

    >>> compute_independence_log10p(ContingencyTables.stack([[[999_900, 99], [0, 1]]])).round(6).tolist()
    [-4.0]
    """
    if tables.squared_weights is not None:
        return _compute_weighted_log10p(_rescale_to_effective_rows(tables))
    tables, inverse = deduplicate_tables(tables)
    return compute_unweighted_log10p(tables, compute_mutual_information(tables), NullDistribution(tables))[
        inverse
    ]


def compute_unweighted_log10p(
    tables: ContingencyTables, mutual_information: np.ndarray, null_distribution: NullDistribution
) -> np.ndarray:
    """Apply the test of `compute_independence_log10p` to unweighted tables with precomputed statistics."""
    log10p = _compute_g_test_log10p(tables, 2 * LN2 * tables.totals * mutual_information, null_distribution)
    cells = _extract_two_by_two(tables, tables.counts)
    log10p[tables.dof == 1] = compute_fisher_log10p(round_counts(cells).reshape(-1, 4))
    return log10p


def _rescale_to_effective_rows(tables: ContingencyTables) -> ContingencyTables:
    """Rescale each class, then each row, to its effective size. Neither step creates or removes dependence.

    A table row with one data row then has a count of 1, whatever its weight.
    """
    tables = tables.remove_class_weights()
    assert tables.squared_weights is not None
    scale = divide_or_zero(tables.row_totals, sum_each_row(tables.squared_weights))[:, None]
    return ContingencyTables(tables.starts, tables.counts * scale, tables.squared_weights * scale * scale)


def _compute_weighted_log10p(tables: ContingencyTables) -> np.ndarray:
    log10p = np.zeros(len(tables))
    row_inflation = _extract_two_by_two(tables, _compute_cell_inflation(tables)).max(axis=2, keepdims=True)
    cells = _extract_two_by_two(tables, tables.counts) / row_inflation
    log10p[tables.dof == 1] = compute_fisher_log10p(round_counts(cells).reshape(-1, 4))

    g_test_features = np.flatnonzero(tables.dof > 1)
    tables = tables.take(g_test_features)
    inflation = _compute_cell_inflation(tables)
    row_divergences = np.empty(len(tables.counts))
    for rows, expected in iter_expected_counts(tables):
        counts = tables.counts[rows]
        divergences = compute_divergence(counts, expected) / np.where(counts > expected, inflation[rows], 1)
        row_divergences[rows] = sum_each_row(divergences)
    g = 2 * tables.sum_by_feature(row_divergences)
    log10p[g_test_features] = _compute_g_test_log10p(tables, g, NullDistribution(tables))
    return log10p


def _compute_cell_inflation(tables: ContingencyTables) -> np.ndarray:
    """Compute the factor, at least 1, by which each cell's count exceeds its effective number of rows."""
    assert tables.squared_weights is not None
    return np.maximum(divide_or_zero(tables.squared_weights, tables.counts), 1)


def _extract_two_by_two(tables: ContingencyTables, cell_values: np.ndarray) -> np.ndarray:
    """Return `cell_values` at the non-empty rows and classes of the tables that have two of each."""
    is_two_by_two = tables.dof == 1
    rows = np.flatnonzero(tables.broadcast_to_rows(is_two_by_two) & (tables.row_totals > 0))
    classes = np.nonzero(tables.class_totals[is_two_by_two] > 0)[1]
    return cell_values[rows.reshape(-1, 2, 1), classes.reshape(-1, 1, 2)]


def _compute_g_test_log10p(
    tables: ContingencyTables, g: np.ndarray, null_distribution: NullDistribution
) -> np.ndarray:
    """Compute the log10 p of `g` from two conservative approximations, for tables larger than 2 x 2.

    Both bound the same tail of the same statistic from above, so their minimum is valid too.
    """
    log10p = np.zeros(len(tables))
    is_tested = tables.dof > 1
    if not is_tested.any():
        return log10p
    variance, jump = null_distribution.compute_variance_and_jump()
    max_inverse_row_total = tables.max_by_feature(divide_or_zero(1.0, tables.row_totals))
    max_inverse_class_share = np.asfortranarray(divide_or_zero(1.0, tables.class_shares)).max(axis=1)
    min_expected = divide_or_zero(1.0, max_inverse_row_total * max_inverse_class_share)
    g, dof, mean, variance, jump, min_expected = (
        values[is_tested] for values in (g, tables.dof, null_distribution.mean, variance, jump, min_expected)
    )
    extra_dof = _EXTRA_DOF * np.minimum(1, np.maximum(_SMALL_EXPECTED_COUNT, g / (2 * dof)) / min_expected)

    # The chi-square distribution, shifted and widened where the null mean or variance exceeds its own.
    matched_dof = np.maximum(dof, variance / 2)
    tested_log10p = compute_chi2_log10p(g - np.maximum(mean, dof) + matched_dof, matched_dof + extra_dof)

    # The null mean of a sparse table is far below its degrees of freedom. This approximation has the table's
    # own mean and variance, and a tail long enough for the largest jump.
    sparse = np.flatnonzero(min_expected < _SPARSE_EXPECTED_COUNT)
    jump = np.maximum(jump[sparse], _MIN_JUMP)
    scale = np.maximum(1, jump / 3)
    sparse_dof = variance[sparse] / (2 * scale**2) + _EXTRA_DOF
    excess = (g[sparse] - mean[sparse] - jump / 2) / scale
    sparse_log10p = compute_chi2_log10p(excess + sparse_dof - _EXTRA_DOF, sparse_dof)
    tested_log10p[sparse] = np.minimum(tested_log10p[sparse], sparse_log10p)
    log10p[is_tested] = tested_log10p
    return log10p
