"""Find the grid cell of each double, ten times faster than a binary search.

A cell is the set of doubles whose keys are equal after `shift` trailing bits are dropped. Cell indices count
from 1, and index 0 means that the cell was not found.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from threading import Lock
from typing import NamedTuple

import numpy as np

from sparkfs.aggregates.hashing import HASH_BITS, hash_integers
from sparkfs.aggregates.indexing import MAGNITUDE_MASK, take_values

MAX_SHIFT = 52  # a cell spans at most one power of two, even if that takes more cells than the budget
_MIN_WINDOW_SHIFT = 44  # from this shift up, the lookup table has an entry for every possible cell
_INFINITY_BITS = 0x7FF << MAX_SHIFT
# A window's margins, in powers of two, for values more extreme than any so far.
_OCTAVES_BELOW = 9
_OCTAVES_ABOVE = 2
_LOOKUP_HASH_BITS = 18
_WINDOW_INDICES = np.arange(1 << 16)
# A scratch table that is all zero between calls. Pages that are never touched take no memory.
_table = np.zeros(1 << (64 - _MIN_WINDOW_SHIFT), np.intp)
_table_lock = Lock()


def to_ordered_keys(values: np.ndarray) -> np.ndarray:
    """Map doubles to integers in the same order. Dropping low bits rounds down, so cells are [low, high)."""
    bits = values.view(np.int64)
    sign = bits >> 63
    keys = bits & MAGNITUDE_MASK
    keys ^= sign
    keys -= sign
    return keys


def from_ordered_keys(keys: np.ndarray) -> np.ndarray:
    """Invert `to_ordered_keys`."""
    return np.copysign(np.abs(keys).view(np.float64), keys)


class CellWindow(NamedTuple):
    """Every cell, occupied or not, whose key is 0 or has a magnitude in [min_key, max_key].

    Cells are addressed directly, so a value in a new cell costs no more than any other.
    """

    min_key: int
    max_key: int
    shift: int

    @classmethod
    def from_keys(cls, keys: np.ndarray, shift: int) -> CellWindow | None:
        """Return a window that covers `keys`, or None if the cells are too fine or too widely spread."""
        if shift < _MIN_WINDOW_SHIFT:
            return None
        magnitudes = np.abs(keys[keys != 0])
        cells_per_octave = 1 << (MAX_SHIFT - shift)
        min_key = int(magnitudes.min()) - _OCTAVES_BELOW * cells_per_octave
        max_key = int(magnitudes.max()) + _OCTAVES_ABOVE * cells_per_octave
        window = cls(max(min_key, 1), min(max_key, _INFINITY_BITS >> shift), shift)
        return window if window.cell_count < len(_WINDOW_INDICES) else None

    @property
    def cell_count(self) -> int:
        return 2 * (self.max_key - self.min_key) + 3

    def find_cells(self, values: np.ndarray) -> np.ndarray:
        """Return each value's cell index, or 0 if it is outside the window."""
        value_bits = _get_leading_bits(values, self.shift)
        segments = self._get_segments()
        with _table_lock:
            try:
                for bits, indices in segments:
                    _table[bits] = _WINDOW_INDICES[indices]
                return take_values(_table, value_bits)
            finally:
                for bits, _ in segments:
                    _table[bits] = 0

    def count_values(
        self, values: np.ndarray, runs: Sequence[tuple[int, slice]], stratum_count: int
    ) -> np.ndarray | None:
        """Return the (strata, 1 + cells) counts, or None if a value is outside the window.

        For long runs, this is faster than `find_cells` and a `bincount`.
        """
        value_bits = _get_leading_bits(values, self.shift)
        counts = np.zeros((stratum_count, self.cell_count + 1), np.int64)
        segment_bits, segment_indices = zip(*self._get_segments(), strict=True)
        positive, negative, zero, negative_zero = segment_bits
        positive_indices, negative_indices, zero_index, _ = segment_indices
        is_complete = False
        with _table_lock:
            try:
                for stratum, run in runs:
                    np.add.at(_table, value_bits[run], 1)
                    stratum_counts = counts[stratum]
                    stratum_counts[positive_indices] = _table[positive]
                    stratum_counts[negative_indices] = _table[negative]
                    stratum_counts[zero_index] = _table[zero] + _table[negative_zero]
                    _table[positive] = _table[negative] = _table[zero] = _table[negative_zero] = 0
                is_complete = counts.sum() == len(values)
            finally:  # a KeyboardInterrupt too must leave the table zero
                if not is_complete:
                    _table[value_bits] = 0
        return counts if is_complete else None

    def get_indices(self, keys: np.ndarray) -> np.ndarray:
        return keys - np.sign(keys) * (self.min_key - 1) + self._zero_index

    def get_keys(self, indices: np.ndarray) -> np.ndarray:
        offsets = indices - self._zero_index
        return offsets + np.sign(offsets) * (self.min_key - 1)

    @property
    def _zero_index(self) -> int:
        return self.max_key - self.min_key + 2

    def _get_segments(self) -> list[tuple[slice | int, slice | int]]:
        """Return the leading bits and the cell indices of positive values, negative values, 0.0 and -0.0."""
        zero_index = self._zero_index
        sign_bit = 1 << (63 - self.shift)
        return [
            (slice(self.min_key, self.max_key + 1), slice(zero_index + 1, 2 * zero_index)),
            (slice(sign_bit + self.min_key - 1, sign_bit + self.max_key), slice(zero_index - 1, 0, -1)),
            (0, zero_index),
            (sign_bit - 1, zero_index),
        ]


def find_cells_by_hash(values: np.ndarray, cell_keys: np.ndarray, shift: int) -> np.ndarray:
    """Return each value's index among the sorted `cell_keys`, or 0 for a new cell or a hash collision."""
    cell_bits = _get_leading_bits(from_ordered_keys(cell_keys << shift), shift)
    value_bits = _get_leading_bits(values, shift)
    cell_hashes = hash_integers(cell_bits, _LOOKUP_HASH_BITS)
    value_hashes = hash_integers(value_bits, _LOOKUP_HASH_BITS)
    with _table_lock:
        try:
            _table[cell_hashes] = np.arange(1, len(cell_keys) + 1)
            indices = take_values(_table, value_hashes)
        finally:
            _table[cell_hashes] = 0
    indices[take_values(np.append(0, cell_bits), indices) != value_bits] = 0
    return indices


def estimate_min_shift(values: np.ndarray, max_cells: int) -> int:
    """Return a lower bound on the shift at which `values` occupy at most `max_cells` cells."""
    keys = to_ordered_keys(values)

    def may_fit(shift: int) -> bool:
        # There are at least as many cells as distinct hashes of cells.
        is_occupied = np.zeros(1 << HASH_BITS, bool)
        is_occupied[hash_integers(keys >> shift)] = True
        return int(np.count_nonzero(is_occupied)) <= max_cells

    if len(keys) <= max_cells:
        return 0
    if not may_fit(_MIN_WINDOW_SHIFT - 1):
        return _MIN_WINDOW_SHIFT
    if may_fit(0):
        return 0
    return bisect_left(range(_MIN_WINDOW_SHIFT - 1), True, lo=1, key=may_fit)


def _get_leading_bits(values: np.ndarray, shift: int) -> np.ndarray:
    """Return an identifier of each value's cell, which is cheaper than its key but not ordered."""
    bits = values.view(np.int64)
    if not shift:
        return bits
    # Only a negative value on a cell's edge needs the decrement below, and its last 32 bits are zero.
    if shift >= 32 and bits.view(np.uint32).min(initial=1):
        return (bits.view(np.uint64) >> np.uint64(shift)).view(np.int64)
    leading_bits = bits >> 63
    leading_bits += bits
    unsigned = leading_bits.view(np.uint64)
    unsigned >>= np.uint64(shift)
    return leading_bits
