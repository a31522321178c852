"""Encoders from a batch's values to small integer codes, which index the rows of contingency tables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkfs.aggregates.base import Aggregate
from sparkfs.aggregates.batch import Batch
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.indexing import EdgeSearch
from sparkfs.aggregates.target_encoding import compute_level_keys

_MAX_COMPARED_EDGES = 24
_CHUNK_VALUES = 1 << 16  # encoded at a time, to stay in the CPU cache


@dataclass(frozen=True, eq=False)
class NumberCoder:
    """A number's code is its bin. Special values follow the bins, and missing values come last."""

    features: Sequence[Feature]
    width: int  # every code is below this
    edges: np.ndarray  # (features, edges), padded with NaN, which compares false with every value
    missing_codes: np.ndarray  # by feature
    special_values: Sequence[Sequence[float]]  # by feature

    def __len__(self) -> int:
        return len(self.features)

    def encode(self, batch: Batch) -> np.ndarray:
        """Return the codes as a (features, rows) array."""
        codes = np.zeros((len(self), batch.size), _get_code_dtype(self.width))
        # Each request for slots reads all the vectors' entries, so request them all at once.
        has_slots = any(feature.slot is not None for feature in self.features)
        all_values = batch.build_matrix(self.features).T if has_slots else None
        step = max(_CHUNK_VALUES // batch.size, 1)
        for start in range(0, len(self), step):
            chunk = slice(start, start + step)
            values = batch.build_matrix(self.features[chunk]).T if all_values is None else all_values[chunk]
            chunk_codes = codes[chunk]
            _write_bins(values, self.edges[chunk], chunk_codes)
            for index, special_values in enumerate(self.special_values[chunk]):
                for rank, value in enumerate(special_values):
                    bin_count = np.count_nonzero(np.isfinite(self.edges[start + index])) + 1
                    chunk_codes[index, values[index] == value] = bin_count + rank
            is_missing = np.isnan(values)
            if is_missing.any():
                missing_codes = self.missing_codes[chunk, None].astype(codes.dtype)
                np.maximum(chunk_codes, is_missing * missing_codes, out=chunk_codes)
        return codes


@dataclass(frozen=True, eq=False)
class LevelCoder:
    """A level's code is its index among the `known` levels. All other levels share the next code."""

    features: Sequence[Feature]
    width: int  # every code is below this
    known: Sequence[pa.Array]  # by feature; a null level matches missing values

    def __len__(self) -> int:
        return len(self.features)

    def encode(self, batch: Batch) -> np.ndarray:
        """Return the codes as a (features, rows) array."""
        codes = np.empty((len(self), batch.size), _get_code_dtype(self.width))
        for feature, levels, out in zip(self.features, self.known, codes, strict=True):
            unknown_code = min(len(levels), self.width - 1)
            # As an unsigned integer, the -1 of an unknown level is above every index.
            out[:] = np.minimum(batch.find_level_indices(feature, levels).view(np.uintp), unknown_code)
        return codes


class SparseCodes(NamedTuple):
    """The non-zero codes of the rows whose vector is not null, in row order."""

    rows: np.ndarray
    features: np.ndarray
    codes: np.ndarray
    null_rows: np.ndarray


@dataclass(frozen=True, eq=False)
class SlotCoder:
    """A coder for sparse slots of one vector column. Codes are rotated so that the value 0 has code 0."""

    column: str
    slots: np.ndarray
    width: int  # every code is below this
    edges: np.ndarray
    missing_codes: np.ndarray  # before the rotation

    def __len__(self) -> int:
        return len(self.slots)

    @property
    def features(self) -> list[Feature]:
        """The features that a scan must read."""
        return [Feature(self.column, self.column, "vector")]

    @property
    def null_codes(self) -> np.ndarray:
        """Each slot's code in a row whose vector is null."""
        return (self.missing_codes - find_zero_bins(self.edges)) % self.width

    def encode_sparse(self, batch: Batch) -> SparseCodes:
        vectors = batch.get_vectors(self.column)
        rows, features, values = vectors.select_entries(self.slots)
        bins = np.zeros(len(values), np.intp)
        for edge in self.edges.T:
            bins += values >= edge.take(features)
        missing = np.flatnonzero(np.isnan(values))
        bins[missing] = self.missing_codes[features[missing]]
        bins -= find_zero_bins(self.edges).take(features)
        nonzero = np.flatnonzero(bins)
        null_rows = np.flatnonzero(~vectors.is_present)
        return SparseCodes(rows[nonzero], features[nonzero], bins[nonzero] % self.width, null_rows)

    def encode(self, batch: Batch) -> np.ndarray:
        """Return the codes as a (slots, rows) array."""
        sparse = self.encode_sparse(batch)
        codes = np.zeros((len(self), batch.size), _get_code_dtype(self.width))
        codes[sparse.features, sparse.rows] = sparse.codes
        codes[:, sparse.null_rows] = self.null_codes[:, None]
        return codes


@dataclass(frozen=True, eq=False)
class LevelClusters:
    """Clusters of levels with similar labels, for a categorical with too many levels for a pair table.

    A row's cluster depends on its level and fold, and on no label of that fold.
    """

    feature: Feature
    fold: Feature
    bucket_count: int
    keys: np.ndarray  # sorted
    clusters: np.ndarray  # (keys, folds)
    cluster_count: int  # also the code of a missing value

    def assign_codes(self, batch: Batch) -> np.ndarray:
        keys = compute_level_keys(batch, self.feature, self.bucket_count)
        key_indices = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        clusters = self.clusters[key_indices, batch.get_numbers(self.fold).astype(np.intp)]
        return np.where(self.keys[key_indices] == keys, clusters, self.cluster_count)


@dataclass(frozen=True, eq=False)
class ClusterCoder:
    """A level's code is its cluster."""

    members: Sequence[LevelClusters]
    width: int  # every code is below this

    def __len__(self) -> int:
        return len(self.members)

    @property
    def features(self) -> list[Feature]:
        """The features that a scan must read."""
        return [feature for member in self.members for feature in (member.feature, member.fold)]

    def encode(self, batch: Batch) -> np.ndarray:
        """Return the codes as a (members, rows) array."""
        return np.array([member.assign_codes(batch) for member in self.members], np.uint8)


class ClusterCounts(Aggregate):
    """Each clustered feature's contingency table: `counts` is (features, codes, channels, classes)."""

    def __init__(self, coder: ClusterCoder, channel_count: int, class_count: int) -> None:
        self._coder = coder
        self.counts = np.zeros((len(coder), coder.width, channel_count, class_count))

    def update(self, batch: Batch) -> None:
        _, code_count, channel_count, _ = self.counts.shape
        for counts, codes in zip(self.counts, self._coder.encode(batch), strict=True):
            counts += batch.outcome.rows.sum_channels(codes.astype(np.intp), code_count)[:, :channel_count]

    def merge(self, other: ClusterCounts) -> None:
        self.counts = self.counts + other.counts


Coder = NumberCoder | LevelCoder | ClusterCoder | SlotCoder


def find_zero_bins(edges: np.ndarray) -> np.ndarray:
    """Return the bin that contains 0, for each row of `edges`."""
    return np.count_nonzero(edges <= 0, axis=1)


def _get_code_dtype(width: int) -> np.dtype:
    return np.min_scalar_type(width - 1)


def _write_bins(values: np.ndarray, edges: np.ndarray, codes: np.ndarray) -> None:
    """Write the bins of (features, rows) `values` to `codes`, which must be zero. NaN gets bin 0."""
    if edges.shape[1] <= _MAX_COMPARED_EDGES:
        for edge in edges.T:
            codes += (values >= edge[:, None]).view(np.uint8)
        return
    for feature_values, padded_edges, out in zip(values, edges, codes, strict=True):
        search = EdgeSearch(padded_edges[~np.isnan(padded_edges)])
        out[:] = search.find_bins(feature_values) * ~np.isnan(feature_values)
