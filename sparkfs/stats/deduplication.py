"""Deduplicate rows and tables, so that each is scored once. Most words of a vocabulary have equal tables."""

import numpy as np
import pandas as pd

from sparkfs.aggregates.hashing import GOLDEN_RATIO
from sparkfs.stats.tables import ContingencyTables, iter_row_slices

_HALF_WORD_BITS = np.uint64(32)
# Tables with more cells than this are seldom duplicates.
_MAX_DEDUPLICATED_TABLE_CELLS = 32


def deduplicate_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index arrays `unique` and `inverse`, such that `matrix[unique][inverse]` equals `matrix`."""
    unique, inverse = _group_by_hash(_hash_rows(matrix))
    collisions = np.flatnonzero(matrix.take(unique[inverse], axis=0) != matrix) // matrix.shape[1]
    return _separate_collisions(unique, inverse, collisions)


def deduplicate_tables(tables: ContingencyTables) -> tuple[ContingencyTables, np.ndarray]:
    """Return `unique_tables` and `inverse`, such that `unique_tables.take(inverse)` equals `tables`."""
    if tables.squared_weights is not None or tables.counts.size >= _MAX_DEDUPLICATED_TABLE_CELLS * len(
        tables
    ):
        return tables, np.arange(len(tables))
    row_offsets = np.arange(len(tables.counts)) - tables.broadcast_to_rows(tables.starts[:-1])
    row_hashes = _mix_bits(_hash_rows(tables.counts) + row_offsets.view(np.uint64) + GOLDEN_RATIO)
    unique, inverse = _group_by_hash(tables.sum_by_feature(row_hashes))

    representatives = unique[inverse]
    representative_rows = tables.broadcast_to_rows(tables.starts[representatives]) + row_offsets
    representative_counts = tables.counts.take(representative_rows, axis=0, mode="clip")
    unequal_rows = np.flatnonzero(representative_counts != tables.counts) // tables.counts.shape[1]
    collisions = np.append(
        np.searchsorted(tables.starts, unequal_rows, side="right") - 1,
        np.flatnonzero(tables.lengths[representatives] != tables.lengths),
    )
    unique, inverse = _separate_collisions(unique, inverse, collisions)
    return tables.take(unique), inverse


def _mix_bits(bits: np.ndarray) -> np.ndarray:
    bits = bits ^ (bits >> _HALF_WORD_BITS)
    bits *= GOLDEN_RATIO
    bits ^= bits >> _HALF_WORD_BITS
    return bits


def _hash_rows(matrix: np.ndarray) -> np.ndarray:
    bits = np.ascontiguousarray(matrix, dtype=np.float64).view(np.uint64)
    multipliers = _mix_bits(np.arange(1, matrix.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    hashes = np.empty(len(matrix), dtype=np.uint64)
    for rows in iter_row_slices(*matrix.shape):
        hashes[rows] = _mix_bits(bits[rows]) @ multipliers
    return hashes


def _group_by_hash(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one item index for each distinct hash, and each item's group index."""
    inverse, unique_hashes = pd.factorize(hashes)
    unique = np.empty(len(unique_hashes), dtype=np.int64)
    unique[inverse] = np.arange(len(hashes))
    return unique, inverse


def _separate_collisions(
    unique: np.ndarray, inverse: np.ndarray, collisions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Move each item in `collisions`, which shares only a hash with its group, to a group of its own."""
    collisions = np.unique(collisions)
    inverse[collisions] = len(unique) + np.arange(len(collisions))
    return np.append(unique, collisions), inverse
