"""The tail gap test: isolated extreme values that dominate a feature's variance.

Distances are measured from the median of the distinct values. The outermost values of a tail are outliers if

1. they are at least `_MIN_GAP_RATIO` times as distant as the next value, or less for a point mass;
2. that gap is significant in a Pareto tail with the Hill estimate of the next `_TAIL_ROWS` rows; and
3. removing the outliers of both tails halves the sum of squares.

The test is invariant to scale, up to the resolution of the histogram. Zero is never an outlier.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sparkfs.aggregates.rows import SQUARES, WEIGHT
from sparkfs.aggregates.univariate.numeric import Histograms
from sparkfs.stats.tables import compute_effective_size, compute_offsets, divide_or_zero

#: The maximum number of distinct outliers in one tail.
MAX_OUTLIERS = 8
_MIN_GAP_RATIO = 4.0
_MIN_NONZERO_ROWS = 20  # excluding the outliers, unless they are a point mass
_TAIL_ROWS = 20
_MAX_TAIL_FRACTION = 0.2
# In a Pareto tail, row_count * log(gap ratio) / tail_index is standard exponential (Rényi). With the tail
# index estimated from 20 rows, it exceeds 14 with probability (1 + 14 / 20)^-20 = 2.5e-5.
_CRITICAL_VALUE = 14.0
_MIN_TAIL_INDEX = 0.2  # about the Hill estimate of a normal sample
# Fewer ordinary values than this may be codes or counts. Their distances are measured from zero.
_MIN_CONTINUOUS_VALUES = 10
_MIN_DISCRETE_GAP_RATIO = 100.0
# A value that this many rows repeat is not a random draw from a tail, so a smaller gap isolates it.
MIN_POINT_MASS_ROWS = 20
_MIN_POINT_MASS_GAP_RATIO, _MIN_DISCRETE_POINT_MASS_GAP_RATIO = 1.5, 8.0
_MIN_SPARSE_TAIL_INDEX = 0.7  # for the non-zero tail of a mostly zero feature, such as a word count


class OutlierCells(NamedTuple):
    """The histogram cells that hold one feature's outliers, in ascending order."""

    feature_index: int
    lower: np.ndarray
    upper: np.ndarray
    distant: np.ndarray  # those of both tails that pass without the smaller gap of a point mass


def find_outlier_cells(histograms: Histograms) -> Iterator[OutlierCells]:
    """Apply the tail gap test to every feature. A coarse cell counts as one value."""
    cells, starts = _select_testable_cells(histograms)
    if not len(cells):
        return
    values = histograms.low[cells]
    weights = histograms.counts[cells, WEIGHT].sum(axis=1)
    row_counts = count_cell_rows(histograms, cells)
    with np.errstate(all="ignore"):
        upper_counts, distant_upper_counts = _count_upper_outliers(values, row_counts, starts)
        mirrored_counts = _count_upper_outliers(-values[::-1], row_counts[::-1], len(cells) - starts[::-1])
    lower_counts, distant_lower_counts = mirrored_counts[:, ::-1]
    for index in np.flatnonzero(lower_counts + upper_counts):
        start, stop = starts[index : index + 2]
        ordinary = slice(start + lower_counts[index], stop - upper_counts[index])
        if _dominates_variance(values, weights, slice(start, stop), ordinary):
            feature_index = int(np.searchsorted(histograms.starts, cells[start], side="right")) - 1
            lower, upper = cells[start : ordinary.start], cells[ordinary.stop : stop]
            distant_lower = lower[: distant_lower_counts[index]]
            distant_upper = upper[len(upper) - distant_upper_counts[index] :]
            yield OutlierCells(feature_index, lower, upper, np.concatenate([distant_lower, distant_upper]))


def count_cell_rows(histograms: Histograms, cells: np.ndarray) -> np.ndarray:
    """Return each cell's number of rows, which with weights is Kish's effective number."""
    totals = histograms.counts[cells].sum(axis=2)
    return compute_effective_size(
        totals[:, WEIGHT], totals[:, SQUARES] if totals.shape[1] > SQUARES else None
    )


def _select_testable_cells(histograms: Histograms) -> tuple[np.ndarray, np.ndarray]:
    """Return the finite cells of the features with enough values and rows, and each feature's offset."""
    first_cells = histograms.starts[:-1]
    is_finite = np.isfinite(histograms.low)
    cell_counts = np.add.reduceat(is_finite, first_cells, dtype=np.intp)
    totals = histograms.counts.sum(axis=2) * (is_finite & (histograms.low != 0))[:, np.newaxis]
    row_counts = compute_effective_size(
        totals[:, WEIGHT], totals[:, SQUARES] if totals.shape[1] > SQUARES else None
    )
    is_testable = (cell_counts >= 3) & (np.add.reduceat(row_counts, first_cells) > _MIN_NONZERO_ROWS)
    # This skips nearly all the slots of a vector of word counts.
    magnitudes = np.where(is_finite & (histograms.low != 0), np.abs(histograms.low), np.nan)
    largest, smallest = np.fmax.reduceat(magnitudes, first_cells), np.fmin.reduceat(magnitudes, first_cells)
    is_discrete = cell_counts <= _MIN_CONTINUOUS_VALUES
    is_testable &= ~is_discrete | (largest / _MIN_DISCRETE_POINT_MASS_GAP_RATIO >= smallest)
    cells = np.flatnonzero(is_finite & np.repeat(is_testable, np.diff(histograms.starts)))
    return cells, compute_offsets(cell_counts[is_testable])


def _count_upper_outliers(values: np.ndarray, row_counts: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Count each feature's largest values that pass conditions 1 and 2.

    The first row of the result allows the smaller gap of a point mass, and the second does not.
    """
    first = starts[:-1, np.newaxis]
    sizes = np.diff(starts)[:, np.newaxis]
    median = values[first + (sizes - 1) // 2]
    # Arrays have a row per feature and a column per rank, from the maximum down.
    ranked = np.maximum(first + sizes - 1 - np.arange(MAX_OUTLIERS + _TAIL_ROWS + 1), first)
    tail, tail_rows = values[ranked], row_counts[ranked]
    interquartile_range = values[first + 3 * (sizes - 1) // 4] - values[first + (sizes - 1) // 4]
    min_magnitude = np.minimum.reduceat(np.where(values == 0, np.inf, np.abs(values)), starts[:-1])

    # Column k describes the hypothesis that the k + 1 largest values are outliers.
    outlier_counts = np.arange(1, MAX_OUTLIERS + 1)
    innermost, next_value = tail[:, :MAX_OUTLIERS], tail[:, 1 : MAX_OUTLIERS + 1]
    outlier_rows = np.cumsum(tail_rows[:, :MAX_OUTLIERS], axis=1)
    nonzero_rows = np.add.reduceat(row_counts * (values != 0), starts[:-1])[:, np.newaxis]
    is_sparse = 2 * nonzero_rows < np.add.reduceat(row_counts, starts[:-1])[:, np.newaxis]
    is_discrete = sizes - outlier_counts < _MIN_CONTINUOUS_VALUES

    # The zeros of a sparse feature are most of its rows, but only one of its distinct values.
    min_distance = np.maximum(interquartile_range / 2, is_sparse * np.abs(median))
    distance = np.maximum(tail - median, min_distance)
    magnitude = np.maximum(np.maximum(np.abs(next_value), np.abs(median)), min_magnitude[:, np.newaxis])
    gap_ratio = np.where(
        is_discrete, innermost / magnitude, distance[:, :MAX_OUTLIERS] / distance[:, 1 : MAX_OUTLIERS + 1]
    )
    is_repeated = tail_rows[:, :MAX_OUTLIERS] >= MIN_POINT_MASS_ROWS
    is_distant = gap_ratio >= np.where(is_discrete, _MIN_DISCRETE_GAP_RATIO, _MIN_GAP_RATIO)
    point_mass_ratio = np.where(is_discrete, _MIN_DISCRETE_POINT_MASS_GAP_RATIO, _MIN_POINT_MASS_GAP_RATIO)
    has_gap = np.stack([is_distant | (is_repeated & (gap_ratio >= point_mass_ratio)), is_distant])

    # A Pareto tail may start at zero or at the median. The heavier estimate is the conservative one.
    tail_index = np.where(is_sparse & (next_value > 0), _MIN_SPARSE_TAIL_INDEX, _MIN_TAIL_INDEX)
    gapped = np.flatnonzero(has_gap[0].any(axis=1))  # few features, and the estimates are costly
    max_tail_rows = np.minimum(_MAX_TAIL_FRACTION * nonzero_rows[gapped], _TAIL_ROWS)
    from_zero = _estimate_tail_indexes(tail[gapped], tail_rows[gapped], max_tail_rows)
    from_median = _estimate_tail_indexes(distance[gapped], tail_rows[gapped], max_tail_rows)
    tail_index[gapped] = np.maximum.reduce(
        [tail_index[gapped], from_zero, from_median * ~is_discrete[gapped]]
    )
    is_significant = (
        (outlier_rows * np.log(gap_ratio) >= _CRITICAL_VALUE * tail_index)
        & (2 * outlier_counts <= sizes)
        & ((nonzero_rows - outlier_rows >= _MIN_NONZERO_ROWS) | is_repeated)
        & np.logical_and.accumulate(innermost != 0, axis=1)
    )
    return ((has_gap & is_significant) * outlier_counts).max(axis=2)


def _estimate_tail_indexes(distance: np.ndarray, row_counts: np.ndarray, max_rows: np.ndarray) -> np.ndarray:
    """Return in column k the Hill estimate from the `max_rows` rows that follow the k + 1 largest values.

    `distance` descends along each row. Values at its minimum, or not positive, are outside the tail.
    """
    log_distance = np.log(np.fmin.accumulate(np.where(distance > 0, distance, np.nan), axis=1))
    row_counts = row_counts * (log_distance > log_distance[:, -1:])
    estimates = []
    for start in range(1, MAX_OUTLIERS + 1):
        cumulative_rows = np.cumsum(row_counts[:, start:-1], axis=1)
        in_tail = cumulative_rows - row_counts[:, start:-1] < max_rows
        normalized_spacings = (start + cumulative_rows) * -np.diff(log_distance[:, start:], axis=1)
        tail_rows = (cumulative_rows * in_tail).max(axis=1)
        estimates.append(divide_or_zero((normalized_spacings * in_tail).sum(axis=1), tail_rows))
    return np.nan_to_num(np.column_stack(estimates))


def _dominates_variance(values: np.ndarray, weights: np.ndarray, feature: slice, ordinary: slice) -> bool:
    scale = np.abs(values[feature]).max()  # prevents overflow

    def compute_sum_of_squares(cells: slice) -> float:
        scaled = values[cells] / scale
        return float(weights[cells] @ (scaled - np.average(scaled, weights=weights[cells])) ** 2)

    return compute_sum_of_squares(feature) >= 2 * compute_sum_of_squares(ordinary)
