"""Entropy and mutual information, in bits."""

from collections.abc import Iterator

import numpy as np

from sparkfs.stats.tables import ContingencyTables, divide_or_zero, iter_row_slices, sum_each_row

LN2 = float(np.log(2))
_SMALLEST_NORMAL = np.finfo(float).tiny


def compute_entropy_terms(probabilities: np.ndarray) -> np.ndarray:
    """Compute -p log2 p for each of `probabilities`."""
    return 0.0 - probabilities * np.log2(np.maximum(probabilities, _SMALLEST_NORMAL))


def compute_entropy(counts: np.ndarray) -> np.ndarray:
    """Compute the entropy of `counts` along their last axis.

    >>> float(compute_entropy(np.array([5, 5, 0])))
    1.0
    """
    counts = np.asarray(counts, dtype=float)
    return compute_entropy_terms(divide_or_zero(counts, counts.sum(axis=-1, keepdims=True))).sum(axis=-1)


def compute_feature_entropy(tables: ContingencyTables) -> np.ndarray:
    """Compute the entropy of each feature's bins or levels."""
    return tables.sum_by_feature(compute_entropy_terms(tables.normalize_by_feature(tables.row_totals)))


def compute_divergence(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Compute x ln(x / m) - x + m for each cell. The sum over a table is half the G statistic.

    No term is negative, so the sum does not cancel when the table is nearly independent.
    """
    excess = observed - expected
    return observed * np.log1p(np.maximum(divide_or_zero(excess, expected), -1 + 2.0**-53)) - excess


def iter_expected_counts(tables: ContingencyTables) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield slices of table rows, each with its expected counts under independence."""
    for rows in iter_row_slices(*tables.counts.shape):
        yield (
            rows,
            tables.class_shares.take(tables.feature_indices[rows], axis=0) * tables.row_totals[rows, None],
        )


def compute_mutual_information(tables: ContingencyTables) -> np.ndarray:
    """Compute the mutual information between each feature and the class.

    >>> tables = ContingencyTables.stack([[[4, 0], [0, 4]], [[2, 2], [2, 2]]])
    >>> compute_mutual_information(tables).round(9).tolist()
    [1.0, 0.0]
    """
    row_divergences = np.empty(len(tables.counts))
    for rows, expected in iter_expected_counts(tables):
        row_divergences[rows] = sum_each_row(compute_divergence(tables.counts[rows], expected))
    bits = divide_or_zero(tables.sum_by_feature(row_divergences), tables.totals) / LN2
    return np.where(tables.dof > 0, np.maximum(bits, 0), 0.0)
