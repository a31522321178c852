"""Supervised binning of one feature's fine histogram: MDLP, and monotone bins of maximum information value.

`counts` and `squared_weights` have shape (cells, classes). `can_start_bin` masks the cells that allow a cut.
"""

from collections.abc import Iterator

import numpy as np

from sparkfs.stats.association.separation import (
    compute_effective_class_sizes,
    compute_smoothed_woe,
    split_positive_class,
)
from sparkfs.stats.binning.quantiles import RANK_ROUNDING_ERROR, find_quantile_bin_starts
from sparkfs.stats.information import compute_entropy
from sparkfs.stats.significance.independence import compute_independence_log10p
from sparkfs.stats.tables import ContingencyTables, compute_effective_size, divide_or_zero, sum_each_row

DEFAULT_MIN_BIN_SHARE = 0.05
_GAIN_TOLERANCE = 1e-12
# The monotone search is cubic in the number of prebins, so a feature with more cells is cut at percentiles.
_MAX_PREBINS = 100
_MONOTONE_TOLERANCE = 1e-11
_FREQUENT_VALUE_SHARE = 0.1
_MAX_SMALL_BIN_LOG10P = -3


def find_mdlp_bin_starts(
    counts: np.ndarray, squared_weights: np.ndarray | None, can_start_bin: np.ndarray
) -> np.ndarray:
    """Return a mask of the cells that start a bin, by Fayyad and Irani's minimum description length rule.

    Each cut maximizes the information gain, which must exceed its description length. The lowest wins ties.

    >>> find_mdlp_bin_starts(np.array([[9.0, 0], [9, 0], [0, 9]]), None, np.ones(3, dtype=bool)).tolist()
    [True, False, True]
    """
    is_bin_start = np.zeros(len(counts), dtype=bool)
    is_bin_start[0] = True
    pending_intervals = [(0, len(counts))]
    while pending_intervals:
        start, stop = pending_intervals.pop()
        interval_squares = None if squared_weights is None else squared_weights[start:stop]
        cut = _find_mdlp_cut(counts[start:stop], interval_squares, can_start_bin[start:stop])
        if cut is not None:
            is_bin_start[start + cut] = True
            pending_intervals += [(start, start + cut), (start + cut, stop)]
    return is_bin_start


def _find_mdlp_cut(
    counts: np.ndarray, squared_weights: np.ndarray | None, can_start_bin: np.ndarray
) -> int | None:
    """Return the index of the first cell above the best cut, or None if the MDL criterion rejects it."""
    class_totals = counts.sum(axis=0)
    class_count = np.count_nonzero(class_totals)
    cuts = np.flatnonzero(can_start_bin[1:]) + 1
    if class_count < 2 or not len(cuts):
        return None
    total = class_totals.sum()
    row_count = float(
        compute_effective_size(total, None if squared_weights is None else squared_weights.sum())
    )
    counts = counts[:, class_totals > 0]
    # Summing each side from its own end leaves an absent class at exactly 0.
    left = np.cumsum(counts, axis=0)[cuts - 1]
    right = np.cumsum(counts[::-1], axis=0)[::-1][cuts]
    parent_entropy, left_entropy, right_entropy = map(compute_entropy, (class_totals, left, right))
    gains = parent_entropy - (sum_each_row(left) * left_entropy + sum_each_row(right) * right_entropy) / total
    best = np.argmax(gains >= gains.max() - _GAIN_TOLERANCE)
    description_length = (
        np.log2(max(row_count - 1, 1))
        + class_count * np.log2(3)
        + np.log2(1 - 2 * 3.0**-class_count)  # log2(3^k - 2), in two parts since 3^k overflows
        - class_count * parent_entropy
        + np.count_nonzero(left[best]) * left_entropy[best]
        + np.count_nonzero(right[best]) * right_entropy[best]
    )
    min_gain = max(description_length / row_count, 0) + _GAIN_TOLERANCE
    return int(cuts[best]) if gains[best] > min_gain else None


def find_monotone_bin_starts(
    counts: np.ndarray,
    squared_weights: np.ndarray | None,
    can_start_bin: np.ndarray,
    positive_class: int,
    min_share: float | None,
) -> np.ndarray:
    """Return a mask of the cells that start a bin, maximizing information value under a monotone event rate.

    Each bin holds at least `min_share` of the weight. None means `DEFAULT_MIN_BIN_SHARE`, except for the bins
    of `_find_small_end_bins`.

    >>> counts = np.array([[9.0, 1], [4, 6], [6, 4], [1, 9]])
    >>> find_monotone_bin_starts(counts, None, np.ones(4, dtype=bool), 1, 0.05).tolist()
    [True, True, False, True]
    """
    cells = ContingencyTables(np.array([0, len(counts)]), counts, squared_weights)
    is_prebin_start = find_quantile_bin_starts(cells, _MAX_PREBINS, can_start_bin)
    prebins = cells.merge_rows(is_prebin_start)
    # Entry [i, j] of these matrices describes the bin made of prebins i to j, inclusive.
    positives, negatives = map(_sum_intervals, split_positive_class(prebins.counts, positive_class))
    weight = positives + negatives
    event_rate = divide_or_zero(positives, weight)
    positive_shares = divide_or_zero(positives, positives[0, -1])
    negative_shares = divide_or_zero(negatives, negatives[0, -1])
    class_sizes = compute_effective_class_sizes(prebins, positive_class)
    woe = compute_smoothed_woe(positive_shares, negative_shares, *class_sizes)
    information_value = (positive_shares - negative_shares) * woe

    required_share = DEFAULT_MIN_BIN_SHARE if min_share is None else min_share
    is_too_small = weight < (required_share - RANK_ROUNDING_ERROR) * weight[0, -1]
    if min_share is None:
        for first, last in _find_small_end_bins(prebins, is_too_small):
            is_too_small[first, last] = False
    information_value[(weight <= 0) | is_too_small] = -np.inf

    increasing_value, increasing_starts = _optimize_increasing_bins(information_value, event_rate)
    decreasing_value, decreasing_starts = _optimize_increasing_bins(information_value, -event_rate)
    is_decreasing = decreasing_value > increasing_value + _MONOTONE_TOLERANCE
    first_prebins = decreasing_starts if is_decreasing else increasing_starts
    is_bin_start = np.zeros(len(counts), dtype=bool)
    is_bin_start[np.flatnonzero(is_prebin_start)[first_prebins]] = True
    return is_bin_start


def _sum_intervals(values: np.ndarray) -> np.ndarray:
    """Return the matrix whose entry [i, j] is the sum of `values[i : j + 1]`."""
    return np.cumsum(np.triu(np.tile(values, (len(values), 1))), axis=1)


def _find_small_end_bins(prebins: ContingencyTables, is_too_small: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the first and last prebin of each end bin that is allowed although it is too small.

    Such a bin holds everything beyond a frequent value, like the non-zeros of a sparse column, and differs
    from it significantly. To reach the minimum share it would have to absorb that value, and lose its signal.
    """
    last_prebin = len(prebins.counts) - 1
    is_frequent = prebins.normalize_by_feature(prebins.row_totals) >= _FREQUENT_VALUE_SHARE
    for frequent in np.flatnonzero(is_frequent).tolist():
        for first, last in ((0, frequent - 1), (frequent + 1, last_prebin)):
            if first > last or not is_too_small[first, last]:
                continue
            channels = (
                np.array([channel[frequent], channel[first : last + 1].sum(axis=0)])
                for channel in prebins.channels
            )
            table = ContingencyTables(np.array([0, 2]), *channels)
            if compute_independence_log10p(table)[0] <= _MAX_SMALL_BIN_LOG10P:
                yield first, last


def _optimize_increasing_bins(bin_values: np.ndarray, rates: np.ndarray) -> tuple[float, list[int]]:
    """Return the maximum total value of bins with strictly increasing `rates`, and their first prebins."""
    # best_totals[i, j] is the maximum total value of prebins 0 to j when their last bin starts at i.
    best_totals = np.full_like(bin_values, -np.inf)
    best_totals[0] = bin_values[0]
    max_previous_rates = rates - _MONOTONE_TOLERANCE * np.abs(rates)
    for start in range(1, len(bin_values)):
        is_increasing = rates[:start, start - 1, None] < max_previous_rates[start, start:]
        previous_totals = np.where(is_increasing, best_totals[:start, start - 1, None], -np.inf)
        best_totals[start, start:] = bin_values[start, start:] + previous_totals.max(axis=0)

    # Backtrack from the last bin.
    first_prebins = []
    end = len(bin_values) - 1
    totals = best_totals[:, -1]
    while True:
        start = int(np.argmax(totals >= totals.max() - _MONOTONE_TOLERANCE))
        first_prebins.append(start)
        if start == 0:
            return float(best_totals[:, -1].max()), first_prebins
        is_increasing = rates[:start, start - 1] < max_previous_rates[start, end]
        totals = np.where(is_increasing, best_totals[:start, start - 1], -np.inf)
        end = start - 1
