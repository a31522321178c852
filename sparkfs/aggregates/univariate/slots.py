"""The summaries of the slots of one vector column, and their histograms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import deepcopy

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfs.aggregates.base import merge_by_key
from sparkfs.aggregates.rows import (
    CHANNELS,
    WEIGHT,
    CountLayout,
    RowRuns,
    StratifiedRows,
    downcast_integers,
    scatter_strata,
)
from sparkfs.aggregates.univariate.grid import CELL_BUDGET
from sparkfs.aggregates.univariate.moments import compute_run_moments
from sparkfs.aggregates.univariate.numeric import MISSING, Histograms, NumberSummary
from sparkfs.aggregates.univariate.sparse_counts import CountEntries, SparseCounts
from sparkfs.aggregates.vectors import MAX_VECTOR_SIZE, VectorBatch, resolve_vector_size
from sparkfs.errors import SparkfsError

ALL_SLOTS = range(MAX_VECTOR_SIZE)
#: In a larger vector, slots that are zero in every row are not listed.
MAX_FULLY_LISTED_SIZE = 2**16
_MIN_DENSE_FRACTION = 0.25  # a batch that stores this fraction of its values is faster to add slot by slot
_MAX_DENSE_VALUES = 1 << 21
_MAX_BLOCK_COUNTS = 1 << 19
_WEIGHT_TOLERANCE = 1e-10  # above the relative rounding error of a sum of weights in the largest batch
_MIN_PENDING_ENTRIES = 1 << 22


class TooManyGrids(SparkfsError):
    """A dense vector must be scanned in ranges of slots. The arguments are its column and its size."""


class SlotSummaries:
    """Sparse counts of (slot, non-zero value), so that time and memory are proportional to the non-zeros.

    A slot that is dense, has many distinct values or has non-finite ones moves to a `NumberSummary` in
    `dense_slots`, and gets the same histogram either way. The sums of the implicit zeros are derived from
    the column's `totals`. Slots outside `slot_range` are ignored.
    """

    def __init__(
        self,
        column: str,
        layout: CountLayout,
        slot_range: range = ALL_SLOTS,
        max_grids: int = MAX_VECTOR_SIZE,
    ) -> None:
        self.column = column
        self.layout = layout
        self.size = 0  # of each vector
        self.sparse_counts = SparseCounts(layout)
        self.dense_slots: dict[int, NumberSummary] = {}
        self.totals = np.zeros((2, len(CHANNELS), layout.strata))  # of the null rows, then of the others
        self._slot_range = slot_range
        self._max_grids = max_grids
        self._compacted_entry_count = 0  # as of the last merge that compacted

    def add(self, vectors: VectorBatch, rows: StratifiedRows) -> None:
        self.size = resolve_vector_size(self.column, self.size, vectors.size)
        self.totals = self.totals + rows.sum_channels(vectors.is_present.astype(np.intp), 2)
        present_indices = np.flatnonzero(vectors.is_present)
        if not len(vectors.values):
            return
        if len(vectors.values) < _MIN_DENSE_FRACTION * len(present_indices) * self.size:
            self._add_sparse_vectors(vectors, rows)
        else:
            self._add_dense_vectors(vectors, rows, present_indices)

    def merge(self, other: SlotSummaries) -> None:
        self.size = resolve_vector_size(self.column, self.size, other.size)
        self.totals = self.totals + other.totals
        self.sparse_counts.merge(other.sparse_counts)
        merge_by_key(self.dense_slots, other.dense_slots)
        if len(self.sparse_counts) > _MIN_PENDING_ENTRIES + 2 * self._compacted_entry_count:
            self.compact()
            self._compacted_entry_count = len(self.sparse_counts)

    def merge_slots(self, other: SlotSummaries) -> None:
        """Merge the summaries of other slots of the same rows."""
        other.totals = np.zeros_like(self.totals)
        self.merge(other)
        self.compact()

    def split(self, bucket_count: int) -> dict[int, SlotSummaries]:
        self.compact()
        if bucket_count == 1:
            return {0: self}
        parts = {bucket: SlotSummaries(self.column, self.layout) for bucket in range(bucket_count)}
        parts[0].totals = self.totals
        for part in parts.values():
            part.size = self.size
        buckets = self.sparse_counts.get_entries().slot.astype(np.intp) % bucket_count
        for bucket, counts in self.sparse_counts.split_by_bucket(buckets).items():
            parts[bucket].sparse_counts = counts
        for slot, summary in self.dense_slots.items():
            parts[slot % bucket_count].dense_slots[slot] = summary
        return parts

    def compact(self) -> None:
        """Move the entries of every slot that needs a `NumberSummary` out of `sparse_counts`."""
        for summary in self.dense_slots.values():
            summary.compact()
        entries = self.sparse_counts.get_entries()
        values = entries.decode_values()
        is_dense_slot = np.bincount(entries.slot, minlength=self.size) >= CELL_BUDGET
        is_dense_slot[list(self.dense_slots)] = True
        is_dense_slot[entries.slot[~np.isfinite(values)]] = True
        is_moved = is_dense_slot.take(entries.slot)
        moved = np.flatnonzero(is_moved)
        if not len(moved):
            return
        moved = moved[np.argsort(entries.slot[moved], kind="stable")]
        for indices in np.split(moved, np.flatnonzero(np.diff(entries.slot[moved])) + 1):
            summary = self._get_or_create_summary(int(entries.slot[indices[0]]))
            with np.errstate(over="ignore", invalid="ignore"):  # the values may be infinite
                summary.add(values[indices], entries.rows.take(indices).cast_to_float())
            summary.compact()
        self.sparse_counts = SparseCounts(self.layout, entries.take(np.flatnonzero(~is_moved)))

    def get_complete_summary(self, slot: int) -> NumberSummary:
        """Return a dense slot's summary, with the null rows and the implicit zeros added."""
        summary = self.dense_slots[slot]
        zero_sums = self.compute_zero_sums(summary.get_totals())
        for value, totals in ((np.nan, self.totals[0]), (0.0, zero_sums)):
            if totals[WEIGHT].any():
                rows = StratifiedRows.from_totals(self.layout, totals)
                summary = deepcopy(summary)
                summary.add(np.full(len(rows), value), rows)
        return summary

    def replace_summary(self, slot: int, summary: NumberSummary) -> None:
        """Replace a dense slot's summary with one that was computed from every row."""
        # The null rows are already in `totals`.
        summary.unbinned_counts[MISSING] = self.dense_slots[slot].unbinned_counts[MISSING]
        self.dense_slots[slot] = summary

    def compute_zero_sums(self, stored_sums: np.ndarray) -> np.ndarray:
        """Compute the implicit zeros' sums from the (..., channels, strata) sums of the stored values."""
        zero_sums = self.totals[1] - stored_sums
        tolerance = _WEIGHT_TOLERANCE if self.layout.weighted else 0.0
        has_zeros = zero_sums[..., WEIGHT, :] > tolerance * self.totals[1, WEIGHT]
        return zero_sums * has_zeros[..., np.newaxis, :]

    def expand_strata(self, stratum_indices: np.ndarray, layout: CountLayout) -> None:
        """Move to a `layout` with more strata, in which the current ones are at `stratum_indices`."""
        self.sparse_counts.expand_strata(stratum_indices, layout)
        for summary in self.dense_slots.values():
            summary.expand_strata(stratum_indices, layout)
        self.totals = scatter_strata(self.totals, stratum_indices, layout.strata)
        self.layout = layout

    @property
    def nbytes(self) -> int:
        return self.sparse_counts.nbytes + sum(summary.nbytes for summary in self.dense_slots.values())

    def _get_or_create_summary(self, slot: int) -> NumberSummary:
        if slot not in self.dense_slots:
            self.dense_slots[slot] = NumberSummary(self.layout)
        return self.dense_slots[slot]

    def _add_dense_vectors(
        self, vectors: VectorBatch, rows: StratifiedRows, present_indices: np.ndarray
    ) -> None:
        slot_range = range(self.size)[self._slot_range.start : self._slot_range.stop]
        if len(slot_range) > self._max_grids:
            raise TooManyGrids(self.column, self.size)
        present_rows = rows.take(present_indices)
        has_null_rows = len(present_indices) < len(rows)
        step = max(_MAX_DENSE_VALUES // len(rows), 1)
        for start in range(0, len(slot_range), step):
            slots = np.array(slot_range[start : start + step])
            for slot, values in zip(slots.tolist(), vectors.to_dense(slots), strict=True):
                summary = self._get_or_create_summary(slot)
                summary.add(values[present_indices] if has_null_rows else values, present_rows)
                summary.compact_if_large(self.size)

    def _add_sparse_vectors(self, vectors: VectorBatch, rows: StratifiedRows) -> None:
        amounts = {channel: np.repeat(amount, vectors.lengths) for channel, amount in rows.amounts.items()}
        strata = np.repeat(downcast_integers(rows.stratum), vectors.lengths)
        entry_rows = StratifiedRows(self.layout, strata, amounts)
        encoded = pc.dictionary_encode(pa.array(vectors.values))
        entries = CountEntries(encoded.dictionary, encoded.indices.to_numpy(), vectors.slots, entry_rows)
        if self._slot_range != ALL_SLOTS or (encoded.dictionary.to_numpy() == 0).any():
            is_in_range = (vectors.slots >= self._slot_range.start) & (vectors.slots < self._slot_range.stop)
            entries = entries.take(np.flatnonzero(is_in_range & (vectors.values != 0)))
        self.sparse_counts.add(entries)


class SparseHistograms:
    """The histograms of the sparse slots of a compacted `SlotSummaries`, built many slots at a time.

    The entries are sorted by slot and value, with one extra entry for each slot's implicit zeros.
    """

    def __init__(self, summaries: SlotSummaries, excluded_slots: Sequence[int] = ()) -> None:
        self._summaries = summaries
        entries = summaries.sparse_counts.get_entries()
        entry_slots, value_indices, rows = entries.slot, entries.value_indices, entries.rows
        is_listed = np.full(summaries.size, summaries.size <= MAX_FULLY_LISTED_SIZE)
        is_listed[entry_slots] = True
        is_listed[list(summaries.dense_slots)] = False
        if len(excluded_slots):
            is_listed[[slot for slot in excluded_slots if slot < summaries.size]] = False
            kept = np.flatnonzero(is_listed[entry_slots])
            entry_slots, value_indices, rows = entry_slots[kept], value_indices[kept], rows.take(kept)
        self.slots = np.flatnonzero(is_listed)
        self._rows = rows

        self._values, ranks = np.unique(np.append(entries.values.to_numpy(), 0.0), return_inverse=True)
        value_count = len(self._values)
        codes = np.append(entry_slots, self.slots) * value_count
        codes += np.append(ranks.take(value_indices), np.full(len(self.slots), ranks[-1]))
        self._order = np.argsort(codes, kind="stable")
        self._codes = codes[self._order]
        self._is_stored = self._order < len(entry_slots)
        self._starts = np.searchsorted(self._codes, np.append(self.slots, summaries.size) * value_count)

    def iter_blocks(self) -> Iterator[tuple[np.ndarray, Histograms]]:
        """Yield all the slots and their histograms, in blocks of bounded size."""
        entries_per_block = max(_MAX_BLOCK_COUNTS // self._summaries.layout.strata, 1)
        starts = np.flatnonzero(np.diff(self._starts[:-1] // entries_per_block, prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(self.slots)], strict=False):
            yield self.slots[start:stop], self._build_histograms(start, stop)

    def get_histogram(self, slot: int) -> Histograms:
        index = int(np.searchsorted(self.slots, slot))
        return self._build_histograms(index, index + 1)

    def _build_histograms(self, start: int, stop: int) -> Histograms:
        """Build the histograms of `slots[start:stop]`."""
        summaries, layout = self._summaries, self._summaries.layout
        entries = slice(self._starts[start], self._starts[stop])
        codes, is_stored = self._codes[entries], self._is_stored[entries]
        is_cell_start = np.append(True, codes[1:] != codes[:-1])
        cells = np.cumsum(is_cell_start) - 1
        values = self._values[codes[is_cell_start] % len(self._values)]
        starts = cells[self._starts[start:stop] - entries.start]
        sums = self._rows.take(self._order[entries][is_stored]).sum_channels(cells[is_stored], len(values))
        sums[values == 0] = summaries.compute_zero_sums(np.add.reduceat(sums, starts))

        is_occupied = sums[:, WEIGHT].any(axis=1)
        distinct_counts = np.add.reduceat(is_occupied, starts, dtype=np.intp)
        if not is_occupied.all():  # some slots have no zeros
            values, sums = values[is_occupied], sums[is_occupied]
            starts = np.cumsum(distinct_counts) - distinct_counts
        amounts = {channel: sums[:, channel] for channel in layout.channels}
        missing_counts = summaries.totals[0, : layout.depth]
        return Histograms(
            starts=np.append(starts, len(values)),
            low=values,
            high=values,
            counts=sums[:, : layout.depth],
            unbinned_counts=np.broadcast_to(missing_counts, (stop - start, 1, *missing_counts.shape)),
            moments=compute_run_moments(values[:, np.newaxis], RowRuns(starts, len(values), amounts)),
            distinct=distinct_counts.astype(float),
            is_integer=np.logical_and.reduceat(np.rint(values) == values, starts),
        )
