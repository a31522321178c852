"""A batch of Spark ML vectors, dense or sparse, in a compressed sparse row form."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparkfs.errors import SparkfsError

MAX_VECTOR_SIZE = 2**24
DENSE_TYPE = 1  # the `type` field of Spark's vector struct


@dataclass(frozen=True)
class VectorBatch:
    """The stored entries in row order, as in a CSR matrix. Stored values may be zero or NaN."""

    size: int  # of each vector; 0 if every row is null
    lengths: np.ndarray  # the number of entries in each row
    values: np.ndarray
    stored_slots: np.ndarray | None  # None if every vector is dense
    is_present: np.ndarray  # False for a null row, whose slots are all missing

    @classmethod
    def from_arrow(cls, array: pa.StructArray, column: str) -> VectorBatch:
        fields = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
        is_present = array.is_valid().to_numpy(zero_copy_only=False)
        is_dense = fields["type"].fill_null(0).to_numpy() == DENSE_TYPE
        lengths = fields["values"].value_lengths().fill_null(0).to_numpy().astype(np.intp)
        sizes = np.where(is_dense, lengths, fields["size"].fill_null(0).to_numpy())[is_present]
        size = resolve_vector_size(column, int(sizes.min()), int(sizes.max())) if len(sizes) else 0
        values = fields["values"].flatten().to_numpy(zero_copy_only=False)
        if is_dense[is_present].all():
            return cls(size, lengths, values, None, is_present)
        slots = fields["indices"].flatten().to_numpy()
        if is_dense.any():
            is_in_dense_row = np.repeat(is_dense, lengths)
            sparse_slots = slots
            slots = np.empty(len(values), np.int32)
            slots[is_in_dense_row] = np.tile(np.arange(size), int(is_dense.sum()))
            slots[~is_in_dense_row] = sparse_slots
        return cls(size, lengths, values, slots, is_present)

    @cached_property
    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def slots(self) -> np.ndarray:
        """The slot of each entry."""
        if self.stored_slots is not None:
            return self.stored_slots
        return np.tile(np.arange(self.size), int(self.is_present.sum()))

    def select_entries(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the row, the index in `slots` and the value of each stored entry of these slots."""
        # Indices count from 1, so that most of the table stays zero: untouched pages take no memory.
        index_by_slot = np.zeros(max(self.size, int(slots.max()) + 1), np.int32)
        index_by_slot[slots] = np.arange(1, len(slots) + 1)
        slot_indices = index_by_slot[self.slots]
        selected = np.flatnonzero(slot_indices != 0)
        return self.rows[selected], slot_indices[selected].astype(np.intp) - 1, self.values[selected]

    def to_dense(self, slots: np.ndarray) -> np.ndarray:
        """Return `slots`, which must be distinct, as a (slots, rows) array."""
        dense = np.zeros((len(slots), len(self.lengths)))
        if self.size and self.stored_slots is None:
            dense[:, self.is_present] = self.values.reshape(-1, self.size)[:, slots].T
        elif self.size:
            rows, slot_indices, values = self.select_entries(slots)
            dense[slot_indices, rows] = values
        dense[:, ~self.is_present] = np.nan
        return dense


def resolve_vector_size(column: str, *observed_sizes: int) -> int:
    """Return the size that all of a column's vectors must share. A size of 0 means that none was observed."""
    sizes = sorted(set(observed_sizes) - {0})
    if len(sizes) > 1:
        raise SparkfsError(
            f"Column {column!r} holds vectors of sizes {sizes[0]} and {sizes[-1]}. "
            "All its vectors must have the same size."
        )
    if sizes and sizes[0] > MAX_VECTOR_SIZE:
        raise SparkfsError(
            f"Column {column!r} holds vectors of size {sizes[0]:,}, and the limit is {MAX_VECTOR_SIZE:,}. "
            "Hash them to fewer slots."
        )
    return sizes[0] if sizes else 0
