"""Kernels that count the pairs of codes of two sets of features, by class.

Each kernel adds to a tile of shape (classes, codes_a, features_a, codes_b, features_b), where the suffixes
denote the first and second sets. Code 0 is omitted on both sides: its counts follow from the marginals.
"""

from __future__ import annotations

from itertools import pairwise, product
from math import ceil
from typing import NamedTuple

import numpy as np

from sparkfs.aggregates.indexing import expand_ranges
from sparkfs.aggregates.pairwise.coders import SparseCodes

# The cost model, in nanoseconds. Only the ratios matter, and they affect only speed.
_COST_PER_PRODUCT = 0.02
_COST_PER_INDICATOR = 0.4
_COST_PER_COUNT = 1.3
_COST_PER_CELL = 2.0
_COST_PER_CALL = 5000.0
_CHUNK_INDICATORS = 1 << 20  # also keeps counts within the integers that a float32 represents exactly
_CHUNK_CELLS = 1 << 18
_MAX_PACKED_CELLS = 1 << 16


class SortedRows(NamedTuple):
    """Rows sorted by class."""

    classes: np.ndarray
    amounts: np.ndarray | None  # what each row adds to a count; None for 1


def add_dense_counts(tile: np.ndarray, first: np.ndarray, second: np.ndarray, rows: SortedRows) -> None:
    """Count pairs with the cheapest dense kernel. `first` and `second` are (features, rows) codes."""
    class_count, codes_a, features_a, codes_b, features_b = tile.shape
    row_count = len(rows.classes)
    product_cost = row_count * (
        _COST_PER_PRODUCT * codes_a * codes_b * features_a * features_b
        + _COST_PER_INDICATOR * (codes_a * features_a + codes_b * features_b)
    )
    if rows.amounts is not None:  # float64 instead of float32
        product_cost *= 2
    packing_costs = {}
    for pack_a, pack_b in product(range(1, 5), repeat=2):
        cell_count = class_count * (codes_a + 1) ** pack_a * (codes_b + 1) ** pack_b
        if cell_count <= _MAX_PACKED_CELLS or pack_a == pack_b == 1:
            call_count = ceil(features_a / pack_a) * ceil(features_b / pack_b)
            call_cost = row_count * _COST_PER_COUNT + cell_count * _COST_PER_CELL + _COST_PER_CALL
            packing_costs[pack_a, pack_b] = call_count * call_cost
    pack_sizes = min(packing_costs, key=lambda sizes: packing_costs[sizes])
    if product_cost <= packing_costs[pack_sizes]:
        add_counts_by_product(tile, first, second, rows)
    else:
        add_counts_by_packing(tile, first, second, rows, *pack_sizes)


def add_counts_by_product(tile: np.ndarray, first: np.ndarray, second: np.ndarray, rows: SortedRows) -> None:
    """Count every pair with a matrix product of one-hot codes, which is fastest for few codes or few rows."""
    class_count, codes_a, features_a, codes_b, features_b = tile.shape
    dtype = np.float32 if rows.amounts is None else np.float64
    step = max(_CHUNK_INDICATORS // (codes_a * features_a + codes_b * features_b), 256)
    class_bounds = np.searchsorted(rows.classes, np.arange(class_count + 1))
    for counts, (class_start, class_stop) in zip(tile, pairwise(class_bounds), strict=True):
        for start in range(class_start, class_stop, step):
            chunk = slice(start, min(start + step, class_stop))
            left = _encode_one_hot(first[:, chunk], codes_a, dtype)
            right = left if second is first else _encode_one_hot(second[:, chunk], codes_b, dtype)
            if rows.amounts is not None:
                left = left * rows.amounts[chunk]
            counts += (left @ right.T).reshape(counts.shape).astype(tile.dtype, copy=False)


def _encode_one_hot(codes: np.ndarray, max_code: int, dtype: type) -> np.ndarray:
    """Return a row of indicators for each code from 1 to `max_code` and each feature."""
    is_equal = codes == np.arange(1, max_code + 1, dtype=codes.dtype)[:, None, None]
    return is_equal.reshape(-1, codes.shape[1]).view(np.uint8).astype(dtype)


def add_counts_by_packing(
    tile: np.ndarray, first: np.ndarray, second: np.ndarray, rows: SortedRows, pack_a: int, pack_b: int
) -> None:
    """Count joint tables of `pack_a` by `pack_b` features at a time, and marginalize them to pairs."""
    class_count, codes_a, _, codes_b, features_b = tile.shape
    cells_a, cells_b = (codes_a + 1) ** pack_a, (codes_b + 1) ** pack_b
    cell_count = class_count * cells_a * cells_b
    dtype = np.uint16 if cell_count <= _MAX_PACKED_CELLS else np.intp
    marginalizer_a = _build_marginalizer(codes_a + 1, pack_a)
    marginalizer_b = _build_marginalizer(codes_b + 1, pack_b)
    packed_a = _pack_codes(first, codes_a + 1, pack_a, dtype)
    packed_a += (rows.classes * cells_a).astype(dtype)
    packed_a *= dtype(cells_b)
    step = max(_CHUNK_CELLS // cell_count, 1) * pack_b
    for start in range(0, features_b, step):
        packed_b = _pack_codes(second[start : start + step], codes_b + 1, pack_b, dtype)
        joint_counts = np.empty((len(packed_b), cell_count))
        for group, left in enumerate(packed_a):
            for out, right in zip(joint_counts, packed_b, strict=True):
                out[:] = np.bincount(left + right, rows.amounts, cell_count)
            pairs: np.ndarray = joint_counts.reshape(-1, cells_b)
            pairs = pairs[:, 1:] if pack_b == 1 else pairs @ marginalizer_b.T
            pairs = pairs.reshape(len(packed_b), class_count, cells_a, -1)
            pairs = pairs[:, :, 1:] if pack_a == 1 else marginalizer_a @ pairs
            pairs = pairs.reshape(len(packed_b), class_count, codes_a, pack_a, codes_b, pack_b)
            pairs = pairs.transpose(1, 2, 3, 4, 0, 5).reshape(class_count, codes_a, pack_a, codes_b, -1)
            counts = tile[:, :, group * pack_a : (group + 1) * pack_a, :, start : start + step]
            counts += pairs[:, :, : counts.shape[2], :, : counts.shape[4]].astype(tile.dtype, copy=False)


def _pack_codes(codes: np.ndarray, base: int, pack_size: int, dtype: type) -> np.ndarray:
    """Combine each `pack_size` consecutive features as the digits of one integer, least significant first."""
    packed: np.ndarray = codes[::pack_size].astype(dtype)
    for position in range(1, pack_size):
        digits = codes[position::pack_size]
        packed[: len(digits)] += digits.astype(dtype) * dtype(base**position)
    return packed


def _build_marginalizer(base: int, pack_size: int) -> np.ndarray:
    """Build the 0/1 matrix that sums counts of packed codes to counts by non-zero code and digit position."""
    digits = np.arange(base**pack_size) // base ** np.arange(pack_size)[:, None] % base
    return _encode_one_hot(digits, base - 1, float)


def add_sparse_counts(
    tile: np.ndarray,
    first: np.ndarray,
    second: SparseCodes,
    null_codes: np.ndarray,
    classes: np.ndarray,
    amounts: np.ndarray | None,
) -> None:
    """Count pairs from the entries of `second` in the rows where a first code is not 0, in any row order."""
    class_count, codes_a, _, codes_b, features_b = tile.shape
    row_lengths = np.bincount(second.rows, minlength=len(classes))
    row_starts = np.cumsum(row_lengths) - row_lengths
    entry_cells = (second.codes - 1) * features_b + second.features
    nullable = np.flatnonzero(null_codes)
    for index, codes in enumerate(first):
        rows = np.flatnonzero(codes != 0)
        lengths = row_lengths[rows]
        entries = expand_ranges(row_starts[rows], lengths)
        cells = np.repeat((classes[rows] * codes_a + codes[rows] - 1) * (codes_b * features_b), lengths)
        cells += entry_cells[entries]
        counts = tile[:, :, index]
        sums = np.bincount(cells, None if amounts is None else np.repeat(amounts[rows], lengths), counts.size)
        counts += sums.reshape(counts.shape).astype(tile.dtype, copy=False)

        rows = second.null_rows[codes[second.null_rows] != 0]
        if len(rows):
            cells = classes[rows] * codes_a + codes[rows] - 1
            sums = np.bincount(cells, None if amounts is None else amounts[rows], class_count * codes_a)
            null_counts = sums.reshape(-1, codes_a, 1).astype(tile.dtype)
            counts[:, :, null_codes[nullable] - 1, nullable] += null_counts
