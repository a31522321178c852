"""Fisher's exact test, vectorized over 2 x 2 tables and computed in log space."""

import numpy as np
from scipy import special

from sparkfs.stats.deduplication import deduplicate_rows
from sparkfs.stats.information import compute_divergence
from sparkfs.stats.tables import BLOCK_CELLS, iter_row_slices
from sparkfs.stats.tails import LN10

# Tables whose log probabilities are this close count as equally likely.
_LOG_PMF_TOLERANCE = 1e-9
_SMALL_COUNTS = np.arange(256.0)
_SMALL_REMAINDERS = (
    special.gammaln(_SMALL_COUNTS + 1) - special.xlogy(_SMALL_COUNTS, _SMALL_COUNTS) + _SMALL_COUNTS
)
_CELL_STEP = np.array([[1], [-1], [-1], [1]])  # the smallest change of a, b, c, d that preserves the margins
_SWAP_CLASSES = [1, 0, 3, 2]


def compute_fisher_log10p(cells: np.ndarray) -> np.ndarray:
    """Compute the two-sided log10 p: the probability of all tables no more likely than the observed one.

    Each row of `cells` holds the integer counts a, b, c, d of a table [[a, b], [c, d]].

    >>> (10 ** compute_fisher_log10p(np.array([[3.0, 0, 0, 3]]))).round(9).tolist()
    [0.1]
    """
    unique, inverse = deduplicate_rows(cells)
    log_p = np.empty(len(unique))
    for rows in iter_row_slices(len(unique), 4):
        log_p[rows] = _compute_log_p(cells[unique[rows]].T.copy())
    return log_p[inverse] / LN10


def _compute_log_p(cells: np.ndarray) -> np.ndarray:
    """Compute the natural log of the two-sided p-value, for `cells` of shape (4, tables)."""
    cells = np.where(cells[0] < _compute_mode(cells), cells[_SWAP_CLASSES], cells)
    a, b, c, d = cells
    total = np.maximum(a + b + c + d, 1)
    margins = np.array([a + b, c + d, a + c, b + d])
    expected = margins[[0, 0, 1, 1]] * margins[[2, 3, 2, 3]] / total
    log_normalizer = _compute_stirling_remainder(margins).sum(axis=0) - _compute_stirling_remainder(total)

    def compute_log_pmf(tables: np.ndarray, steps: np.ndarray) -> np.ndarray:
        shifted = cells[:, tables] - _CELL_STEP * steps
        terms = compute_divergence(shifted, expected[:, tables]) + _compute_stirling_remainder(shifted)
        return log_normalizer[tables] - terms.sum(axis=0)

    # Bisect for the fewest steps, past the mode, that reach a table as unlikely as the observed one.
    all_tables = np.arange(len(a))
    observed_log_pmf = compute_log_pmf(all_tables, np.zeros_like(a))
    low_steps = a - _compute_mode(cells)
    high_steps = np.minimum(a, d) + 1
    is_at_mode = compute_log_pmf(all_tables, low_steps) <= observed_log_pmf + _LOG_PMF_TOLERANCE
    while True:
        tables = np.flatnonzero((high_steps - low_steps > 1) & ~is_at_mode)
        if not len(tables):
            break
        middle = np.floor((low_steps[tables] + high_steps[tables]) / 2)
        is_in_tail = compute_log_pmf(tables, middle) <= observed_log_pmf[tables] + _LOG_PMF_TOLERANCE
        high_steps[tables[is_in_tail]] = middle[is_in_tail]
        low_steps[tables[~is_in_tail]] = middle[~is_in_tail]

    relative_tails = _compute_relative_tail(cells)
    tables = np.flatnonzero((high_steps <= np.minimum(a, d)) & ~is_at_mode)
    opposite_cells = (cells[:, tables] - _CELL_STEP * high_steps[tables])[_SWAP_CLASSES]
    pmf_ratio = np.exp(compute_log_pmf(tables, high_steps[tables]) - observed_log_pmf[tables])
    relative_tails[tables] += pmf_ratio * _compute_relative_tail(opposite_cells)
    return np.where(is_at_mode, 0.0, np.minimum(observed_log_pmf + np.log(relative_tails), 0))


def _compute_mode(cells: np.ndarray) -> np.ndarray:
    """Compute the most likely count of the first cell, given the margins."""
    a, b, c, d = cells
    return np.floor((a + b + 1) * (a + c + 1) / (a + b + c + d + 2))


def _compute_stirling_remainder(count: np.ndarray) -> np.ndarray:
    """Compute ln(x!) - x ln x + x. Differences of the log factorials themselves cancel on large tables."""
    large_count = np.maximum(count, len(_SMALL_COUNTS))
    series = (
        np.log(2 * np.pi * large_count) / 2 + (1 / 12 - 1 / (360 * large_count * large_count)) / large_count
    )
    tabulated = _SMALL_REMAINDERS.take(count.astype(np.int64), mode="clip")
    return np.where(count < len(_SMALL_COUNTS), tabulated, series)


def _compute_relative_tail(cells: np.ndarray) -> np.ndarray:
    """Compute P(first cell >= a) / P(first cell = a), for `a` at or above the mode."""
    sums = np.ones(cells.shape[1])
    tables = np.arange(len(sums))
    last_term = sums.copy()
    term_count = 0
    while len(tables):
        batch_size = max(4, min(term_count, BLOCK_CELLS // len(tables)))
        a, b, c, d = cells[:, tables, None]
        k = np.arange(term_count, term_count + batch_size, dtype=float)
        terms = np.cumprod((b - k) * (c - k) / ((a + 1 + k) * (d + 1 + k)), axis=1)
        sums[tables] += last_term * (terms @ np.ones(batch_size))
        last_term = last_term * terms[:, -1]
        is_active = last_term > 1e-14
        tables, last_term = tables[is_active], last_term[is_active]
        term_count += batch_size
    return sums
