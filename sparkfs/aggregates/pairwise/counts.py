"""Contingency tables of pairs of features, by class."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from sparkfs.aggregates.base import Aggregate
from sparkfs.aggregates.batch import Batch
from sparkfs.aggregates.pairwise.coders import Coder, SlotCoder, SparseCodes
from sparkfs.aggregates.pairwise.kernels import SortedRows, add_dense_counts, add_sparse_counts
from sparkfs.aggregates.rows import radix_argsort

#: The keys of two coders. Every feature of one is paired with every feature of the other.
Tile = tuple[int, int]
# A wide table's batches have few rows, and counting has a fixed cost per cell, so codes are buffered.
_MAX_PENDING_BYTES = 32_000_000
_MAX_PENDING_ROWS = 1 << 16
_MAX_SMALL_STATE_BYTES = 16_000_000


class PairCountSpec(NamedTuple):
    """The counts to keep for each pair of codes."""

    classes: int  # the class count; 1 counts all the classes together
    powers: tuple[int, ...]  # of the weight: (0,) counts rows, and (1, 2) sums weights and their squares
    rows: int  # the row count, which no count can exceed

    @property
    def dtype(self) -> np.dtype:
        return np.min_scalar_type(self.rows) if self.powers == (0,) else np.dtype(float)

    def get_tile_shape(self, first: Coder, second: Coder) -> tuple[int, ...]:
        return len(self.powers), self.classes, first.width - 1, len(first), second.width - 1, len(second)

    def get_tile_nbytes(self, first: Coder, second: Coder) -> int:
        return prod(self.get_tile_shape(first, second)) * self.dtype.itemsize


class PairCounts(Aggregate):
    """`counts[i]` is tile i, as (powers, classes, codes, features, codes, features), without code 0."""

    def __init__(self, coders: Mapping[int, Coder], tiles: Sequence[Tile], spec: PairCountSpec) -> None:
        self._coders = coders
        self._tiles = tiles
        self._spec = spec
        self._counts: dict[int, np.ndarray] = {}
        # For each buffered batch: the codes by coder, the classes and the weights.
        self._pending: list[tuple[dict[int, np.ndarray], np.ndarray, np.ndarray | None]] = []

    @property
    def counts(self) -> dict[int, np.ndarray]:
        self._count_pending_rows()
        return self._counts

    def update(self, batch: Batch) -> None:
        classes = batch.outcome.classes if self._spec.classes > 1 else np.zeros(batch.size, np.intp)
        weight = batch.outcome.weight
        dense_keys = {key for tile in self._tiles if not self._is_sparse(tile) for key in tile}
        codes = {key: self._coders[key].encode(batch) for key in dense_keys}
        self._count_sparse_tiles(batch, codes, classes)
        if codes:
            self._pending.append((codes, classes, None if weight is None else weight.copy()))
            row_count = sum(len(pending_classes) for _, pending_classes, _ in self._pending)
            feature_count = sum(map(len, codes.values()))
            if row_count >= _MAX_PENDING_ROWS or row_count * feature_count >= _MAX_PENDING_BYTES:
                self._count_pending_rows()

    def merge(self, other: PairCounts) -> None:
        for index, counts in other.counts.items():
            self._counts[index] = self._counts[index] + counts if index in self._counts else counts

    def split(self) -> dict[int, Aggregate]:
        parts: dict[int, Aggregate] = {}
        for index, counts in self.counts.items():
            part = PairCounts({}, (), self._spec)
            part._counts[index] = counts
            parts[index] = part
        return parts

    def may_be_large(self) -> bool:
        nbytes = sum(
            self._spec.get_tile_nbytes(self._coders[first], self._coders[second])
            for first, second in self._tiles
        )
        return nbytes > _MAX_SMALL_STATE_BYTES

    def _is_sparse(self, tile: Tile) -> bool:
        return isinstance(self._coders[tile[1]], SlotCoder)

    def _get_or_create_tile(self, index: int) -> np.ndarray:
        if index not in self._counts:
            first, second = self._tiles[index]
            shape = self._spec.get_tile_shape(self._coders[first], self._coders[second])
            self._counts[index] = np.zeros(shape, self._spec.dtype)
        return self._counts[index]

    def _compute_weight_powers(self, weight: np.ndarray | None) -> list[np.ndarray | None]:
        return [None if weight is None else weight**power for power in self._spec.powers]

    def _count_sparse_tiles(
        self, batch: Batch, dense_codes: dict[int, np.ndarray], classes: np.ndarray
    ) -> None:
        weight_powers = self._compute_weight_powers(batch.outcome.weight)
        sparse_codes: dict[SlotCoder, SparseCodes] = {}
        # Dense codes are large, so only those of the latest first coder are cached.
        cached_key, codes = None, np.empty(0)
        for index, (first, second) in enumerate(self._tiles):
            coder = self._coders[second]
            if not isinstance(coder, SlotCoder):
                continue
            if first != cached_key:
                codes = dense_codes[first] if first in dense_codes else self._coders[first].encode(batch)
                cached_key = first
            if coder not in sparse_codes:
                sparse_codes[coder] = coder.encode_sparse(batch)
            for tile, amounts in zip(self._get_or_create_tile(index), weight_powers, strict=True):
                add_sparse_counts(tile, codes, sparse_codes[coder], coder.null_codes, classes, amounts)

    def _count_pending_rows(self) -> None:
        if not self._pending:
            return
        code_chunks, class_chunks, weight_chunks = zip(*self._pending, strict=True)
        self._pending = []
        classes = np.concatenate(class_chunks)
        order = radix_argsort(classes)
        codes = {
            key: np.concatenate([chunk.pop(key) for chunk in code_chunks], axis=1).take(order, axis=1)
            for key in list(code_chunks[0])
        }
        weight = None if weight_chunks[0] is None else np.concatenate(weight_chunks)[order]
        rows_by_power = [
            SortedRows(classes[order], amounts) for amounts in self._compute_weight_powers(weight)
        ]
        for index, (first, second) in enumerate(self._tiles):
            if not self._is_sparse((first, second)):
                for tile, rows in zip(self._get_or_create_tile(index), rows_by_power, strict=True):
                    add_dense_counts(tile, codes[first], codes[second], rows)
