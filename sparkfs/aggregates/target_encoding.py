"""Smoothed target encoding of a high-cardinality categorical, from label sums by level and fold.

A level's value is `residual / (weight + smoothing)`, where the residuals are those of its labels from their
fold's mean. For a class label, it is the change in log odds that this difference makes. An unseen level is 0.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from zlib import crc32

import numpy as np
import pyarrow as pa

from sparkfs.aggregates.base import Aggregate
from sparkfs.aggregates.batch import Batch
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.hashing import SPARK_SEED, compute_xxh64, to_canonical_bits

MISSING_KEY = -1
_MIN_PENDING_CELLS = 100_000
_MIN_WEIGHT_PER_SMOOTHING = 3  # so that a value is overstated by at most a third


def compute_level_keys(batch: Batch, feature: Feature, bucket_count: int) -> np.ndarray:
    """Hash each row's level to a key below `bucket_count`, as `build_level_key_sql` does in SQL."""
    if feature.storage_type != "text":
        values = batch.get_numbers(feature)
        seed = compute_xxh64(np.zeros(1, np.uint64), np.array([SPARK_SEED], np.uint64))
        keys = compute_xxh64(to_canonical_bits(values), seed).view(np.int64) % bucket_count
        return np.where(np.isnan(values), MISSING_KEY, keys)
    level_indices, levels = batch.encode_levels(feature)
    texts = levels.cast(pa.binary()).to_numpy(zero_copy_only=False)
    hashes = (MISSING_KEY if text is None else crc32(text) % bucket_count for text in texts)
    return np.fromiter(hashes, np.int64, len(texts)).take(level_indices)


class LevelSums(Aggregate):
    """By level key and fold: the weight, then the weighted sum of each output.

    The outputs are the indicators of `classes` or, with none, the label minus `origin`. Rows with a missing
    value or one of `excluded_levels` are excluded.
    """

    def __init__(
        self,
        feature: Feature,
        bucket_count: int,
        fold: Feature,
        fold_count: int,
        excluded_levels: Sequence[Any] = (),
        classes: Sequence[int] = (),
        origin: float = 0.0,
    ) -> None:
        self.feature = feature
        self.bucket_count = bucket_count
        self.fold = fold
        self.fold_count = fold_count
        self.excluded_levels = list(excluded_levels)
        self.classes = list(classes)
        self.origin = origin
        # Pairs of cells (key * fold_count + fold) and their sums. The first pair is compacted.
        self._chunks = [(np.empty(0, np.int64), np.empty((1 + max(len(classes), 1), 0)))]

    def update(self, batch: Batch) -> None:
        outcome = batch.outcome
        excluded_levels = pa.array([*self.excluded_levels, None])
        rows = np.flatnonzero(batch.find_level_indices(self.feature, excluded_levels) < 0)
        keys = compute_level_keys(batch, self.feature, self.bucket_count)
        cells = keys * self.fold_count + batch.get_numbers(self.fold).astype(np.int64)
        outputs = [outcome.classes == index for index in self.classes] or [outcome.y - self.origin]
        sums = np.vstack([np.ones(batch.size), *outputs])
        if outcome.weight is not None:
            sums *= outcome.weight
        self._append_chunks([(cells[rows], sums[:, rows])])

    def merge(self, other: LevelSums) -> None:
        self._append_chunks(other._chunks)

    def split(self) -> dict[int, Aggregate]:
        self._compact()
        return {0: self}

    def finalize(self) -> None:
        self._compact()

    @property
    def nbytes(self) -> int:
        return sum(cells.nbytes + sums.nbytes for cells, sums in self._chunks)

    def to_table(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted keys that occur, and their (keys, folds, 1 + outputs) sums."""
        self._compact()
        [(cells, sums)] = self._chunks
        keys, key_indices = np.unique(cells // self.fold_count, return_inverse=True)
        table = np.zeros((len(keys), self.fold_count, len(sums)))
        table[key_indices, cells % self.fold_count] = sums.T
        return keys, table

    def _append_chunks(self, chunks: list[tuple[np.ndarray, np.ndarray]]) -> None:
        self._chunks += chunks
        compacted_count, *pending_counts = (len(cells) for cells, _ in self._chunks)
        if sum(pending_counts) > max(compacted_count, _MIN_PENDING_CELLS):
            self._compact()

    def _compact(self) -> None:
        if len(self._chunks) > 1:
            cell_chunks, sum_chunks = zip(*self._chunks, strict=True)
            cells, inverse = np.unique(np.concatenate(cell_chunks), return_inverse=True)
            channels = np.hstack(sum_chunks)
            sums = np.array([np.bincount(inverse, channel, len(cells)) for channel in channels], float)
            self._chunks = [(cells, sums)]


@dataclass(frozen=True, eq=False)
class TargetEncoding:
    """The values from all the rows of the fit, which `transform` looks up."""

    bucket_count: int
    output_names: list[str]  # what follows the feature's name in each slot's name
    keys: np.ndarray
    values: np.ndarray  # (keys, outputs)


@dataclass(frozen=True, eq=False)
class CrossFittedEncoding:
    """The values for the rows of the fit, each computed from folds other than the row's own."""

    bucket_count: int
    keys: np.ndarray  # sorted; empty if the encoding is 0 for every level
    sums: np.ndarray  # (keys, folds, 1 + outputs): the weight, then the residuals
    sources: np.ndarray  # (folds, folds): whether a row of the first fold may use the labels of the second
    smoothing: np.ndarray  # by output, in units of weight; infinite for an output that is 0 for every level
    priors: np.ndarray | None  # by output, the prior of its class; None for a continuous label

    def encode(
        self, batch: Batch, feature: Feature, folds: np.ndarray, test_folds: Sequence[int | None]
    ) -> list[np.ndarray]:
        """Return, for each of `test_folds`, the (rows, outputs) values that use none of its labels."""
        if not len(self.keys):
            return [np.zeros((batch.size, len(self.smoothing))) for _ in test_folds]
        keys = compute_level_keys(batch, feature, self.bucket_count)
        key_indices = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        sums = self.sums[key_indices] * (self.keys[key_indices] == keys)[:, None, None]
        return [
            self._smooth_sums(np.einsum("rg,rgc->rc", self._mask_sources(test_fold)[folds], sums))
            for test_fold in test_folds
        ]

    def compute_values(self, test_fold: int | None) -> np.ndarray:
        """Compute the (keys, folds, outputs) values that use none of the labels of `test_fold`."""
        return self._smooth_sums(self._mask_sources(test_fold) @ self.sums)

    def pool_folds(self, output_names: list[str]) -> TargetEncoding:
        """Return the encoding from the labels of all the folds."""
        values = self._smooth_sums(self.sums.sum(axis=1))
        return TargetEncoding(self.bucket_count, output_names, self.keys, values)

    def pool_large_levels(self, output_names: list[str], min_weight: float) -> TargetEncoding:
        """Return `pool_folds`, with 0 for each level so small that a row's own label would leak.

        A model trained on the rows of the fit overstates a level's value by `1 + smoothing / weight`.
        """
        pooled = self.pool_folds(output_names)
        weights = self.sums[..., :1].sum(axis=1)
        is_large = weights >= np.maximum(min_weight, _MIN_WEIGHT_PER_SMOOTHING * self.smoothing) * (1 - 1e-9)
        return replace(pooled, values=pooled.values * is_large)

    def _mask_sources(self, test_fold: int | None) -> np.ndarray:
        mask = self.sources.astype(float)
        if test_fold is not None:
            mask[:, test_fold] = 0.0
        return mask

    def _smooth_sums(self, sums: np.ndarray) -> np.ndarray:
        weight, residuals = sums[..., :1], sums[..., 1:]
        difference = residuals / (weight + self.smoothing)
        if self.priors is None:
            return difference
        # Fold means differ, so the class rate could otherwise leave the range that smoothing gives.
        data_fraction = np.minimum(weight / (weight + self.smoothing), 1 - 1e-12)
        difference = np.clip(difference, -self.priors * data_fraction, (1 - self.priors) * data_fraction)
        return np.log1p(difference / self.priors) - np.log1p(-difference / (1 - self.priors))


def weight_outputs(outputs: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return a (rows, 1 + outputs) array: each row's weight, then its outputs times that weight."""
    return np.column_stack([weight, outputs * weight[:, None]])


def sum_by_index(indices: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Sum the rows of `values` that have the same entry in `indices`, as a (size, columns) array."""
    return np.column_stack([np.bincount(indices, column, size) for column in values.T])


class LevelLabelSums(Aggregate):
    """The label's sums by fold and level, for the given `levels` of categorical features.

    Rows of other levels are excluded, so the state's size does not depend on the table.
    `class_outputs` has a row of outputs for each class. If it is None, the one output is the label itself.
    Without a `fold` feature, all rows are in fold 0.
    """

    def __init__(
        self,
        levels: Mapping[Feature, pa.Array],
        class_outputs: np.ndarray | None,
        fold: Feature | None,
        fold_count: int,
    ) -> None:
        self._levels = dict(levels)
        self._class_outputs = class_outputs
        self._fold = fold
        self._fold_count = fold_count
        #: By feature name, (folds, levels, 1 + outputs), as in `weight_outputs`.
        self.sums: dict[str, np.ndarray] = {}

    def get_outputs(self, batch: Batch) -> np.ndarray:
        """Return the unweighted (rows, outputs) array."""
        if self._class_outputs is None:
            return batch.outcome.y[:, None]
        return self._class_outputs[batch.outcome.classes]

    def update(self, batch: Batch) -> None:
        weight = np.ones(batch.size) if batch.outcome.weight is None else batch.outcome.weight
        weighted_outputs = weight_outputs(self.get_outputs(batch), weight)
        folds = np.zeros(batch.size) if self._fold is None else batch.get_numbers(self._fold)
        for feature, levels in self._levels.items():
            level_indices = batch.find_level_indices(feature, levels)
            is_known = level_indices >= 0
            cells = folds[is_known].astype(np.intp) * len(levels) + level_indices[is_known]
            sums = sum_by_index(cells, weighted_outputs[is_known], self._fold_count * len(levels))
            self._add_sums(feature.name, sums.reshape(self._fold_count, len(levels), -1))

    def merge(self, other: LevelLabelSums) -> None:
        for name, sums in other.sums.items():
            self._add_sums(name, sums)

    def may_be_large(self) -> bool:
        return True

    def _add_sums(self, name: str, sums: np.ndarray) -> None:
        self.sums[name] = self.sums.get(name, 0.0) + sums
