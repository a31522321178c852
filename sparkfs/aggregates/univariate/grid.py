"""Counts by stratum on a grid of a double's leading bits.

The grid drops just enough trailing bits that the occupied cells fit a budget. That depends only on which
values occur, so grids merge exactly in any order, and a column with few values keeps a cell for each.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfs.aggregates.hashing import DistinctSketch, compute_sorted_union, drop_sorted_duplicates
from sparkfs.aggregates.indexing import HAS_FAST_INDEXING
from sparkfs.aggregates.rows import WEIGHT, CountLayout, StratifiedRows, downcast_integers
from sparkfs.aggregates.univariate.cells import (
    MAX_SHIFT,
    CellWindow,
    estimate_min_shift,
    find_cells_by_hash,
    from_ordered_keys,
    to_ordered_keys,
)

CELL_BUDGET = 2048
_MAX_DENSE_RUNS = 256
_SMALL_TABLE_SIZE = 1 << 16  # a dense table with this many counts is cheap for any batch
_MIN_HASHED_VALUES = 512  # for fewer values, a binary search is faster than a hash lookup
_MIN_LONG_RUN_ROWS = 5000
_INITIAL_SAMPLE_SIZE = 4 * CELL_BUDGET


class Grid:
    """A mergeable histogram of finite values. Call `compact` between the last `add` and any other use."""

    def __init__(self, layout: CountLayout) -> None:
        self.shift = 0  # the number of trailing bits dropped
        self.keys = np.empty(0, np.int64)  # of the occupied cells, sorted
        self.counts = np.zeros((0, layout.depth, layout.strata), float if layout.weighted else np.uint8)
        self.sketch = DistinctSketch()  # empty while each cell is one value
        # Dropping a window's empty cells costs as much as counting a batch, so it is deferred.
        self._pending: tuple[CellWindow, np.ndarray] | None = None

    def add(self, values: np.ndarray, rows: StratifiedRows) -> None:
        """Count finite `values`, whose `rows` must be sorted by stratum."""
        is_first_batch = not len(self.keys)
        initial_sample = values[:_INITIAL_SAMPLE_SIZE]
        if is_first_batch:
            self.shift = estimate_min_shift(initial_sample, CELL_BUDGET)
        if len(rows.run_slices) > _MAX_DENSE_RUNS:
            self.compact()
        if self._pending is None:
            keys = to_ordered_keys(initial_sample) >> self.shift if is_first_batch else self.keys
            self._open_window(keys, rows)
        if self._pending is not None:
            window, sums = self._pending
            sums = sums.astype(self._sum_dtype, copy=False)
            counts = None
            if _has_long_unweighted_runs(rows):
                counts = window.count_values(values, rows.run_slices, rows.layout.strata)
            if counts is None:
                cell_indices = window.find_cells(values)
                has_misses = _add_dense_sums(sums, cell_indices, rows)
                if not (is_first_batch or has_misses):
                    sums = _downcast_counts(sums)
            else:
                sums[WEIGHT] += counts
                has_misses = False
            self._pending = window, sums
        else:
            if is_first_batch:
                self._insert_cells(initial_sample)
            cell_indices = find_cells_by_hash(values, self._get_keys(self.shift), self.shift)
            has_misses = self._count_rows(cell_indices, rows)
        if self.shift:
            self.sketch.add(values)
        if is_first_batch or has_misses:
            self.compact()
        if has_misses:
            misses = np.flatnonzero(cell_indices == 0)
            self._add_missed_values(values.take(misses), rows.take(misses))

    def compact(self) -> None:
        """Move the occupied cells of the pending window to `keys` and `counts`."""
        self.sketch.compact()
        if self._pending is None:
            return
        window, sums = self._pending
        self._pending = None
        is_occupied = sums[WEIGHT].any(axis=0)
        is_occupied[0] = False
        is_occupied[window.get_indices(self.keys)] = True
        cell_indices = np.flatnonzero(is_occupied)
        keys = window.get_keys(cell_indices)
        counts: np.ndarray = _to_cell_major(sums.take(cell_indices, axis=2))
        counts = counts.astype(self._sum_dtype, copy=False)
        if len(self.keys):
            counts += self._align_counts(keys, self.shift)
        self.keys, self.counts = keys, counts
        self._set_cells(keys, self.shift)

    def merge(self, other: Grid) -> None:
        if not len(other.keys):
            return
        if self.shift or other.shift:
            for grid in (self, other):
                if not grid.shift:
                    self.sketch.add(from_ordered_keys(grid.keys))
            self.sketch.merge(other.sketch)
        shift = max(self.shift, other.shift)
        self._set_cells(compute_sorted_union(self._get_keys(shift), other._get_keys(shift)), shift)
        self._add_counts(other._align_counts(self.keys, self.shift))

    def get_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's inclusive lower bound and exclusive upper bound."""
        keys = self._get_keys(self.shift)
        return from_ordered_keys(keys << self.shift), from_ordered_keys((keys + 1) << self.shift)

    def estimate_distinct_count(self) -> float:
        return max(self.sketch.estimate_count(), CELL_BUDGET + 1) if self.shift else len(self.keys)

    def get_max_cell_weight(self) -> float:
        """Return the largest weight of a cell that may hold several values, or 0 if there is none."""
        if not self.shift:
            return 0.0
        return float((self.counts[:, WEIGHT] @ np.ones(self.counts.shape[2])).max(initial=0))

    @property
    def nbytes(self) -> int:
        pending_bytes = 0 if self._pending is None else self._pending[1].nbytes
        return self.keys.nbytes + self.counts.nbytes + self.sketch.nbytes + pending_bytes

    @property
    def _sum_dtype(self) -> type:
        return float if self.counts.dtype == float else np.int64

    def _get_keys(self, shift: int) -> np.ndarray:
        """Return each cell's key at `shift`, which is at least `self.shift`."""
        return self.keys.astype(np.int64) >> (shift - self.shift)

    def _add_missed_values(self, values: np.ndarray, rows: StratifiedRows) -> None:
        """Count the values whose cells a lookup did not find."""
        self._insert_cells(values)
        if len(values) < _MIN_HASHED_VALUES:
            cell_indices = np.zeros(len(values), np.intp)
        else:
            cell_indices = find_cells_by_hash(values, self._get_keys(self.shift), self.shift)
        misses = np.flatnonzero(cell_indices == 0)
        missed_keys = to_ordered_keys(values[misses]) >> self.shift
        cell_indices[misses] = np.searchsorted(self.keys, missed_keys, side="right")
        self._count_rows(cell_indices, rows)

    def _insert_cells(self, values: np.ndarray) -> None:
        """Add an empty cell for each value that has none."""
        keys = compute_sorted_union(self._get_keys(self.shift), to_ordered_keys(values) >> self.shift)
        if len(keys) > len(self.keys):
            self._set_cells(keys, self.shift)

    def _set_cells(self, keys: np.ndarray, shift: int) -> None:
        """Move the counts to the cells `keys`, which are coarsened first if they exceed `CELL_BUDGET`."""
        if len(keys) > CELL_BUDGET:
            if not shift:
                self.sketch.add(from_ordered_keys(keys))
            extra_shift = _find_extra_shift(keys, MAX_SHIFT - shift)
            keys = drop_sorted_duplicates(keys >> extra_shift)
            shift += extra_shift
        self._store_counts(self._align_counts(keys, shift), keys, shift)

    def _align_counts(self, new_keys: np.ndarray, shift: int) -> np.ndarray:
        """Return the counts on the cells `new_keys`, which must cover this grid's cells."""
        keys, counts = self._get_keys(shift), self.counts
        if not len(keys):
            return np.zeros((len(new_keys), *counts.shape[1:]), counts.dtype)
        if shift > self.shift:
            starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
            keys = keys[starts]
            counts = np.add.reduceat(counts, starts, dtype=self._sum_dtype)
        if len(keys) == len(new_keys):
            return counts
        source_indices = np.full(len(new_keys), len(counts))
        source_indices[np.searchsorted(new_keys, keys)] = np.arange(len(counts))
        empty_cell = np.zeros((1, *counts.shape[1:]), counts.dtype)
        return np.concatenate([counts, empty_cell]).take(source_indices, axis=0)

    def _open_window(self, keys: np.ndarray, rows: StratifiedRows) -> None:
        window = CellWindow.from_keys(keys, self.shift)
        if window is not None and _should_count_densely(window.cell_count, rows):
            self._pending = window, self._allocate_dense_sums(window.cell_count)

    def _allocate_dense_sums(self, cell_count: int) -> np.ndarray:
        return np.zeros((*self.counts.shape[1:], cell_count + 1), self._sum_dtype)

    def _count_rows(self, cell_indices: np.ndarray, rows: StratifiedRows) -> bool:
        """Add rows to the cells at the 1-based `cell_indices`. Return whether any had index 0: a miss."""
        cell_count, depth, stratum_count = self.counts.shape
        if _should_count_densely(cell_count, rows):
            sums = self._allocate_dense_sums(cell_count)
            has_misses = _add_dense_sums(sums, cell_indices, rows)
            self._add_counts(_to_cell_major(sums[..., 1:]))
            return has_misses
        # With many strata, a batch updates few of the counts.
        encoded = pc.dictionary_encode(pa.array(cell_indices * stratum_count + rows.stratum))
        cells, strata = np.divmod(encoded.dictionary.to_numpy() - stratum_count, stratum_count)
        is_found = cells >= 0
        for channel in range(depth):
            index = cells[is_found], channel, strata[is_found]
            totals = rows.sum_channel(channel, encoded.indices.to_numpy(), len(cells))[is_found]
            totals = totals + self.counts[index].astype(float)
            if depth == 1 and totals.max(initial=0) > np.iinfo(self.counts.dtype).max:
                self.counts = self.counts.astype(downcast_integers(totals).dtype)
            self.counts[index] = totals
        return not is_found.all()

    def _add_counts(self, counts: np.ndarray) -> None:
        self._store_counts(np.add(self.counts, counts, dtype=self._sum_dtype), self.keys, self.shift)

    def _store_counts(self, counts: np.ndarray, keys: np.ndarray, shift: int) -> None:
        self.keys = keys.astype(np.int32 if shift >= 32 else np.int64, copy=False)
        self.shift = shift
        self.counts = _downcast_counts(counts)


def _find_extra_shift(keys: np.ndarray, max_shift: int) -> int:
    """Return the fewest bits, up to `max_shift`, to drop from sorted `keys` to fit `CELL_BUDGET`."""
    # Two adjacent keys stay distinct as long as a bit in which they differ is kept.
    differing_bits = (keys[1:] ^ keys[:-1]).view(np.uint64)
    for shift in range(1, max_shift):
        if np.count_nonzero(differing_bits >= np.uint64(1 << shift)) < CELL_BUDGET:
            return shift
    return max_shift


def _downcast_counts(counts: np.ndarray) -> np.ndarray:
    """Cast unweighted counts to the narrowest type that holds them, since wide tables have many grids."""
    return downcast_integers(counts) if counts.dtype == np.int64 else counts


def _should_count_densely(cell_count: int, rows: StratifiedRows) -> bool:
    is_small_table = cell_count * rows.layout.strata <= 4 * len(rows) + _SMALL_TABLE_SIZE
    return is_small_table and len(rows.run_slices) <= _MAX_DENSE_RUNS


def _has_long_unweighted_runs(rows: StratifiedRows) -> bool:
    """Return whether `CellWindow.count_values`, which ignores weights, applies and is the faster method."""
    if not HAS_FAST_INDEXING or WEIGHT in rows.amounts:
        return False
    return len(rows) >= _MIN_LONG_RUN_ROWS * len(rows.run_slices)


def _add_dense_sums(sums: np.ndarray, cell_indices: np.ndarray, rows: StratifiedRows) -> bool:
    """Add rows to the (depth, strata, 1 + cells) `sums`. Return whether any had cell index 0: a miss."""
    has_misses = False
    for stratum, run in rows.run_slices:
        for channel in range(len(sums)):
            amount = rows.amounts.get(channel)
            totals = sums[channel, stratum]
            run_sums = np.bincount(cell_indices[run], None if amount is None else amount[run], len(totals))
            totals += run_sums.astype(totals.dtype, copy=False)
            has_misses = has_misses or bool(run_sums[0] > 0)
    return has_misses


def _to_cell_major(sums: np.ndarray) -> np.ndarray:
    """Transpose (depth, strata, cells) to a contiguous (cells, depth, strata) array."""
    return np.ascontiguousarray(sums.transpose(2, 0, 1))
