"""Channel sums for the combinations of slot, value and stratum that occur, in coordinate format."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfs.aggregates.rows import (
    ROW_COUNT,
    WEIGHT,
    CountLayout,
    StratifiedRows,
    downcast_integers,
    radix_argsort,
)

_MIN_PENDING_ENTRIES = 1 << 21
_MAX_PENDING_PARTS = 64
_MAX_DENSE_CODES = 1 << 23
_BYTES_PER_ENTRY = 64  # including the temporary arrays of `sum_duplicates`


@dataclass(frozen=True)
class CountEntries:
    """Entry i is `rows[i]`, which has `values[value_indices[i]]` in `slot[i]`.

    A categorical feature has only slot 0.
    """

    values: pa.Array  # distinct; a null denotes a missing value
    value_indices: np.ndarray
    slot: np.ndarray
    rows: StratifiedRows

    def __len__(self) -> int:
        return len(self.value_indices)

    def take(self, indices: np.ndarray) -> CountEntries:
        """Return the entries at `indices`, with only the values that they use."""
        encoded = pc.dictionary_encode(pa.array(self.value_indices[indices]))
        return CountEntries(
            self.values.take(encoded.dictionary),
            encoded.indices.to_numpy(),
            self.slot[indices],
            self.rows.take(indices),
        )

    def count_rows(self) -> np.ndarray:
        """Count the data rows of each value. A weighted layout must have `has_row_count`."""
        channel = ROW_COUNT if self.rows.layout.weighted else WEIGHT
        return self.rows.sum_channel(channel, self.value_indices, len(self.values))

    def decode_values(self) -> np.ndarray:
        """Return each entry's value."""
        return self.values.to_numpy(zero_copy_only=False).take(self.value_indices)

    def sum_duplicates(self) -> CountEntries:
        """Return one entry for each combination of value, slot and stratum, in narrow integer types."""
        layout = self.rows.layout
        slot_count = int(self.slot.max(initial=0)) + 1
        codes, sums = self._sum_by_code(slot_count)
        if not layout.weighted:
            sums[WEIGHT] = downcast_integers(sums[WEIGHT])
        digits = []
        for base in (layout.strata, slot_count):
            quotients = codes // base
            codes -= quotients * base
            digits.append(downcast_integers(codes))
            codes = quotients
        strata, slots = digits
        return CountEntries(
            self.values, downcast_integers(codes), slots, StratifiedRows(layout, strata, sums)
        )

    def _sum_by_code(self, slot_count: int) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """Return the distinct mixed-radix codes of (value, slot, stratum), and their sums by channel."""
        rows, layout = self.rows, self.rows.layout
        # Value first: a few values, such as 1, fill most entries, and their sums then stay in the cache.
        codes = np.multiply(self.value_indices, slot_count, dtype=np.intp)
        codes += self.slot
        codes *= layout.strata
        codes += rows.stratum
        code_range = len(self.values) * slot_count * layout.strata
        if code_range <= min(8 * len(codes), _MAX_DENSE_CODES):
            sums = {channel: rows.sum_channel(channel, codes, code_range) for channel in layout.channels}
            codes = np.flatnonzero(sums[WEIGHT] > 0)
            return codes, {channel: totals.take(codes) for channel, totals in sums.items()}
        encoded = pc.dictionary_encode(pa.array(codes))
        codes = encoded.dictionary.to_numpy().copy()
        indices = encoded.indices.to_numpy()
        return codes, {channel: rows.sum_channel(channel, indices, len(codes)) for channel in layout.channels}


class SparseCounts:
    """Mergeable `CountEntries`. Parts are concatenated and their duplicates summed lazily."""

    def __init__(self, layout: CountLayout, entries: CountEntries | None = None) -> None:
        self.layout = layout
        self._parts = [] if entries is None else [entries]  # no part has duplicates within it

    def add(self, entries: CountEntries) -> None:
        self.merge(SparseCounts(self.layout, entries.sum_duplicates()))

    def merge(self, other: SparseCounts) -> None:
        self._parts = self._parts + [part for part in other._parts if len(part)]
        max_entries = _MIN_PENDING_ENTRIES + 2 * max(map(len, self._parts), default=0)
        if len(self._parts) > _MAX_PENDING_PARTS or len(self) > max_entries:
            self._compact()

    def get_entries(self) -> CountEntries:
        """Return all the entries, without duplicates."""
        if not self._parts:
            no_indices = np.empty(0, np.intp)
            amounts = {channel: np.empty(0) for channel in self.layout.channels}
            rows = StratifiedRows(self.layout, no_indices, amounts)
            return CountEntries(pa.array([], pa.float64()), no_indices, no_indices, rows)
        self._compact()
        return self._parts[0]

    def split_by_bucket(self, buckets: np.ndarray) -> dict[int, SparseCounts]:
        """Split the counts by `buckets`, which holds an integer below 2^16 for each of `get_entries()`."""
        indices_by_bucket = np.split(radix_argsort(buckets), np.cumsum(np.bincount(buckets))[:-1])
        return {
            bucket: SparseCounts(self.layout, self.get_entries().take(indices))
            for bucket, indices in enumerate(indices_by_bucket)
            if len(indices)
        }

    def expand_strata(self, stratum_indices: np.ndarray, layout: CountLayout) -> None:
        """Move to a `layout` with more strata, in which the current ones are at `stratum_indices`."""
        self.layout = layout
        self._parts = [
            replace(part, rows=StratifiedRows(layout, stratum_indices[part.rows.stratum], part.rows.amounts))
            for part in self._parts
        ]

    def __len__(self) -> int:
        """Return the number of stored entries, including duplicates."""
        return sum(map(len, self._parts))

    @property
    def nbytes(self) -> int:
        return _BYTES_PER_ENTRY * len(self) + 3 * sum(part.values.nbytes for part in self._parts)

    def _compact(self) -> None:
        if len(self._parts) > 1:
            if len(self) > _MIN_PENDING_ENTRIES:  # Arrow retains freed memory, which NumPy cannot use
                pa.default_memory_pool().release_unused()
            # Two steps, so that the parts are freed before `sum_duplicates` allocates.
            self._parts = [_concatenate_entries(self._parts)]
            self._parts = [self._parts[0].sum_duplicates()]


def _concatenate_entries(parts: list[CountEntries]) -> CountEntries:
    encoded = pc.dictionary_encode(pa.concat_arrays([part.values for part in parts]), null_encoding="encode")
    # For each part, the new index of each of its values.
    index_maps = np.split(encoded.indices.to_numpy(), np.cumsum([len(part.values) for part in parts]))
    layout = parts[0].rows.layout
    amounts = {
        channel: np.concatenate([part.rows.amounts[channel] for part in parts]) for channel in layout.channels
    }
    value_indices = np.concatenate(
        [
            downcast_integers(index_map).take(part.value_indices)
            for index_map, part in zip(index_maps, parts, strict=False)
        ]
    )
    slots = np.concatenate([part.slot for part in parts])
    strata = np.concatenate([part.rows.stratum for part in parts])
    return CountEntries(encoded.dictionary, value_indices, slots, StratifiedRows(layout, strata, amounts))
