"""Convert between Arrow list arrays and NumPy matrices."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

CHUNK_VALUES = 1 << 16


def apply_to_pandas(
    function: Callable[..., pa.StructArray], arrow_types: Sequence[pa.DataType], *columns: Any
) -> Any:
    """Apply a function of Arrow arrays to pandas Series, and return a DataFrame as a pandas UDF must."""
    arrays = (
        pa.array(values, arrow_type, from_pandas=True)
        for values, arrow_type in zip(columns, arrow_types, strict=True)
    )
    return pa.RecordBatch.from_struct_array(function(*arrays)).to_pandas()


def flatten_lists(lists: pa.ListArray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return all the values, with NaN for null, and each list's start and length. A null list is empty."""
    offsets = lists.offsets.to_numpy().astype(np.intp)
    lengths = np.diff(offsets) * lists.is_valid().to_numpy(zero_copy_only=False)
    return lists.values.to_numpy(zero_copy_only=False), offsets[:-1], lengths


def iter_finite_signals(
    values: np.ndarray, starts: np.ndarray, lengths: np.ndarray, padded_length: int = 0
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (indices, matrix) for chunks of equally long slices of `values`, with a slice in each row.

    Slices that are empty or hold a non-finite value are skipped. A chunk has about `CHUNK_VALUES` values,
    counting each slice as at least `padded_length`.
    """
    for length in np.unique(lengths[lengths > 0]):
        indices = np.flatnonzero(lengths == length)
        chunk_size = max(CHUNK_VALUES // max(length, padded_length), 1)
        for start in range(0, len(indices), chunk_size):
            chunk = indices[start : start + chunk_size]
            signals = sliding_window_view(values, length)[starts[chunk]]
            is_finite = np.isfinite(signals).all(axis=1)
            if is_finite.all():
                yield chunk, signals
            elif is_finite.any():
                yield chunk[is_finite], signals[is_finite]


def build_list_array(
    items: np.ndarray | pa.Array, lengths: np.ndarray, is_valid: np.ndarray | None = None
) -> pa.Array:
    """Split items, or the rows of a matrix, into lists of `lengths`. A list is null unless `is_valid`."""
    if isinstance(items, np.ndarray) and items.ndim == 2:
        items = build_list_array(items.ravel(), np.full(len(items), items.shape[1]))
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
    null_mask = None if is_valid is None else np.append(~is_valid, False)
    return pa.ListArray.from_arrays(pa.array(offsets, mask=null_mask), items)
