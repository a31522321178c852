"""The summary of one numeric feature, the histograms that it yields, and the exact values in its tails."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sparkfs.aggregates.base import Aggregate
from sparkfs.aggregates.batch import Batch
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.indexing import take_values
from sparkfs.aggregates.rows import CHANNELS, WEIGHT, CountLayout, StratifiedRows, scatter_strata
from sparkfs.aggregates.univariate.grid import Grid
from sparkfs.aggregates.univariate.moments import Moments

# The rows of `NumberSummary.unbinned_counts`.
_NEGATIVE_INFINITY, _POSITIVE_INFINITY, _FIRST_SPECIAL = range(3)
MISSING = -1
_MAX_UNCOMPACTED_BYTES = 80e6

TailInterval = tuple[Feature, float, float]  # the finite values of a feature in [low, high)


@dataclass(frozen=True)
class Histograms:
    """The fine histograms and moments of many numeric features, concatenated for vectorized statistics.

    Feature i has the cells `starts[i]` to `starts[i + 1]`, in order, or one empty cell if it has no values.
    """

    starts: np.ndarray
    low: np.ndarray  # by cell: the inclusive lower bound
    high: np.ndarray  # by cell: the exclusive upper bound, or `low` if the cell holds only that value
    counts: np.ndarray  # (cells, depth, strata)
    unbinned_counts: np.ndarray  # (features, special values + 1, depth, strata); missing values come last
    moments: np.ndarray  # (fields, features, strata)
    distinct: np.ndarray  # by feature: the estimated number of distinct values
    is_integer: np.ndarray  # by feature: whether every value is an integer

    def __len__(self) -> int:
        return len(self.starts) - 1

    @classmethod
    def concatenate(cls, parts: Sequence[Histograms]) -> Histograms:
        """Concatenate histograms of one feature each."""
        return cls(
            starts=np.cumsum([0, *(len(part.low) for part in parts)]),
            low=np.concatenate([part.low for part in parts]),
            high=np.concatenate([part.high for part in parts]),
            counts=np.concatenate([part.counts for part in parts]),
            unbinned_counts=np.concatenate([part.unbinned_counts for part in parts]),
            moments=np.concatenate([part.moments for part in parts], axis=1),
            distinct=np.concatenate([part.distinct for part in parts]),
            is_integer=np.concatenate([part.is_integer for part in parts]),
        )


class NumberSummary:
    """A feature's moments, and one grid for each interval between `splits`, so that no cell spans a split.

    Splits are the user's bin edges, or the bounds of cells that need a finer grid. Infinities, `special`
    values and missing values go to `unbinned_counts`, and are excluded from the moments.
    """

    def __init__(
        self, layout: CountLayout, splits: Sequence[float] = (), special: Sequence[float] = ()
    ) -> None:
        self.layout = layout
        self.splits = tuple(splits)
        self.special = tuple(special)
        self._grids = [Grid(layout) for _ in range(len(splits) + 1)]
        self.moments = Moments()
        self.unbinned_counts = np.zeros((_FIRST_SPECIAL + len(special) + 1, len(CHANNELS), layout.strata))
        self.is_integer = True

    @property
    def grids(self) -> list[Grid]:
        self.compact()
        return self._grids

    def compact(self) -> None:
        """Minimize the memory in use, which makes the next `add` slower."""
        for grid in self._grids:
            grid.compact()

    def compact_if_large(self, summary_count: int) -> int:
        """Compact if `summary_count` summaries of this size would be too large. Return the bytes in use."""
        nbytes = self.nbytes
        if summary_count * nbytes <= _MAX_UNCOMPACTED_BYTES:
            return nbytes
        self.compact()
        return self.nbytes

    def add(self, values: np.ndarray, rows: StratifiedRows) -> None:
        order, rows = rows.sorted_by_stratum
        values = take_values(values, order)
        moments = None if self.special or not len(values) else Moments.from_values(values, rows)
        if moments is None or not moments.is_finite():
            values, rows = self._extract_unbinned(values, rows)
            if not len(values):
                return
            moments = Moments.from_values(values, rows)
        if self.is_integer:
            self.is_integer = values[0].is_integer() and bool((np.rint(values) == values).all())
        self.moments.merge(moments)
        if not self.splits:
            self._grids[0].add(values, rows)
            return
        grid_indices = np.searchsorted(self.splits, values, side="right")
        for index in np.flatnonzero(np.bincount(grid_indices)):
            grid_rows = np.flatnonzero(grid_indices == index)
            self._grids[index].add(values[grid_rows], rows.take(grid_rows))
            self._grids[index].compact()

    def merge(self, other: NumberSummary) -> None:
        shared_splits = set(self.splits) & set(other.splits)
        for summary in (self, other):
            summary._retain_splits(shared_splits)
        for grid, other_grid in zip(self.grids, other.grids, strict=True):
            grid.merge(other_grid)
        self.moments.merge(other.moments)
        self.unbinned_counts = self.unbinned_counts + other.unbinned_counts
        self.is_integer = self.is_integer and other.is_integer

    def expand_strata(self, stratum_indices: np.ndarray, layout: CountLayout) -> None:
        """Move to a `layout` with more strata, in which the current ones are at `stratum_indices`."""
        sums = self.moments.get_sums(self.layout.strata)
        self.moments = Moments(scatter_strata(sums, stratum_indices, layout.strata))
        self.unbinned_counts = scatter_strata(self.unbinned_counts, stratum_indices, layout.strata)
        for grid in self.grids:
            grid.counts = scatter_strata(grid.counts, stratum_indices, layout.strata)
        self.layout = layout

    def get_totals(self) -> np.ndarray:
        """Return the (channels, strata) sums of all the rows added."""
        return self.moments.get_sums(self.layout.strata)[: len(CHANNELS)] + self.unbinned_counts.sum(axis=0)

    def has_heavy_cell(self, max_fraction: float) -> bool:
        """Return whether a cell that may hold several values exceeds `max_fraction` of the binned weight."""
        total_weight = self.moments.get_sums(self.layout.strata)[WEIGHT].sum()
        return any(grid.get_max_cell_weight() > max_fraction * total_weight for grid in self.grids)

    def to_histogram(self) -> Histograms:
        unbinned = self.unbinned_counts[:, : self.layout.depth]
        is_occupied = unbinned[:, WEIGHT].sum(axis=1) > 0
        cells = [self._get_cells(index) for index in range(len(self.grids))]
        infinities = (_NEGATIVE_INFINITY, -np.inf, 0), (_POSITIVE_INFINITY, np.inf, len(cells) + 1)
        for row, value, position in infinities:
            if is_occupied[row]:
                cells.insert(position, (np.array([value]), np.array([value]), unbinned[row : row + 1]))
        low, high, counts = (np.concatenate(column) for column in zip(*cells, strict=True))
        if not len(low):
            low, high, counts = np.zeros(1), np.zeros(1), np.zeros_like(unbinned[:1])
        binned_distinct_count = sum(grid.estimate_distinct_count() for grid in self.grids)
        return Histograms(
            starts=np.array([0, len(low)]),
            low=low,
            high=high,
            counts=counts.astype(float),
            unbinned_counts=unbinned[np.newaxis, _FIRST_SPECIAL:],
            moments=self.moments.get_sums(self.layout.strata)[:, np.newaxis],
            distinct=np.array([binned_distinct_count + is_occupied[:MISSING].sum()]),
            is_integer=np.array([self.is_integer]),
        )

    @property
    def nbytes(self) -> int:
        return self.unbinned_counts.nbytes + self.moments.nbytes + sum(grid.nbytes for grid in self._grids)

    def _get_cells(self, grid_index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return one grid's `low`, `high` and `counts`, as `Histograms` defines them."""
        grid = self._grids[grid_index]
        low, high = grid.get_bounds()
        if not grid.shift:
            return low, low, grid.counts
        low = np.maximum(low, self.splits[grid_index - 1] if grid_index else np.finfo(float).min)
        is_single_value = low == 0  # this cell ends below 1e-307
        if self.is_integer:
            low = np.ceil(low)
            is_single_value |= high - low <= 1
        return low, np.where(is_single_value, low, high), grid.counts

    def _extract_unbinned(
        self, values: np.ndarray, rows: StratifiedRows
    ) -> tuple[np.ndarray, StratifiedRows]:
        """Add the non-finite and special values to `unbinned_counts`, and return the others."""
        is_binned = np.isfinite(values)
        for special_value in self.special:
            is_binned &= values != special_value
        unbinned_rows = np.flatnonzero(~is_binned)
        unbinned_values = take_values(values, unbinned_rows)
        self.unbinned_counts = self.unbinned_counts.copy()
        for sums, value in zip(self.unbinned_counts, (-np.inf, np.inf, *self.special, None), strict=True):
            is_match = np.isnan(unbinned_values) if value is None else unbinned_values == value
            if is_match.any():
                strata, runs = rows.take(unbinned_rows if is_match.all() else unbinned_rows[is_match]).runs
                sums[:, strata] += runs.totals
        binned_rows = np.flatnonzero(is_binned)
        return take_values(values, binned_rows), rows.take(binned_rows)

    def _retain_splits(self, retained_splits: set[float]) -> None:
        """Remove every other split, and merge the grids on its two sides."""
        for index in reversed(range(len(self.splits))):
            if self.splits[index] not in retained_splits:
                self.grids[index].merge(self.grids.pop(index + 1))
        self.splits = tuple(split for split in self.splits if split in retained_splits)


class TailValues(Aggregate):
    """The exact values in the tails of numeric features.

    `values[interval]` holds the interval's smallest `max_count` distinct values that are not `special`.
    """

    def __init__(
        self, intervals: list[TailInterval], max_count: int, special: Mapping[str, tuple[float, ...]]
    ) -> None:
        self.values = {interval: np.empty(0) for interval in intervals}
        self._max_count = max_count
        self._special_values = dict(special)

    @property
    def features(self) -> list[Feature]:
        return list(dict.fromkeys(feature for feature, _, _ in self.values))

    def update(self, batch: Batch) -> None:
        for interval in self.values:
            feature, low, high = interval
            values = batch.get_numbers(feature)
            tail_values = values[(values >= low) & (values < high)]
            self._add_values(interval, np.setdiff1d(tail_values, self._special_values.get(feature.name, ())))

    def merge(self, other: TailValues) -> None:
        for interval, values in other.values.items():
            self._add_values(interval, values)

    def _add_values(self, interval: TailInterval, values: np.ndarray) -> None:
        self.values[interval] = np.union1d(self.values[interval], values)[: self._max_count]
