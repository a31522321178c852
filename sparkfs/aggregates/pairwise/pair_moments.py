"""The moments for the correlations of selected pairs of features, without a full square matrix."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from sparkfs.aggregates.base import Aggregate
from sparkfs.aggregates.batch import Batch, mask_special_values
from sparkfs.aggregates.feature import Feature

#: The powers of the reference feature and of the other feature in each sum of `CrossMoments`.
POWERS = ((0, 0), (1, 0), (2, 0), (0, 1), (0, 2), (1, 1))
_DENSE_BLOCK_SIZE = 128
_SPARSE_BLOCK_SIZE = 1 << 15
_MAX_SMALL_STATE_PAIRS = 300_000
_MAX_CHUNK_VALUES = 1 << 18


class CrossMoments(Aggregate):
    """The sums of `POWERS` of a few reference features with every feature, over rows where both are finite.

    Values are taken about their `centers`, and `special` values count as missing. A slot whose center is 0
    is read as sparse entries.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        centers: np.ndarray,
        reference_indices: Sequence[int],
        special: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        self._special_values = dict(special or {})
        self._centers = centers
        self._references = [features[index] for index in reference_indices]
        self._reference_centers = centers[reference_indices]
        indices_by_column = defaultdict(list)  # the dense features are under None
        for index, feature in enumerate(features):
            is_dense = feature.slot is None or centers[index] or feature.name in self._special_values
            indices_by_column[None if is_dense else feature.column].append(index)
        # Each block is (feature indices, None, dense features) or (feature indices, vector column, slots).
        self._blocks: list[tuple[np.ndarray, str | None, Sequence]] = []
        for column, indices in indices_by_column.items():
            step = _DENSE_BLOCK_SIZE if column is None else _SPARSE_BLOCK_SIZE
            for start in range(0, len(indices), step):
                block = indices[start : start + step]
                members = [features[index] if column is None else features[index].slot for index in block]
                self._blocks.append((np.array(block), column, members))
        self._sums_by_block: dict[int, np.ndarray] = {}

    @property
    def features(self) -> list[Feature]:
        """The features that a scan must read."""
        features = list(self._references)
        for _, column, members in self._blocks:
            features += members if column is None else [Feature(column, column, "vector")]
        return features

    def get_sums(self) -> np.ndarray:
        """Return the sums as a (POWERS, reference features, features) array."""
        sums = np.zeros((len(POWERS), len(self._references), len(self._centers)))
        for block, block_sums in self._sums_by_block.items():
            indices, _, _ = self._blocks[block]
            sums[:, :, indices] = block_sums
        return sums

    def update(self, batch: Batch) -> None:
        references = _compute_powers(self._read_columns(batch, self._references), self._reference_centers)
        if batch.outcome.weight is not None:
            references *= batch.outcome.weight
        for block, (indices, column, members) in enumerate(self._blocks):
            if column is None:
                others = _compute_powers(self._read_columns(batch, members), self._centers[indices])
                sums = np.array([references[first] @ others[second].T for first, second in POWERS])
            else:
                sums = _compute_sparse_sums(references, batch, column, np.array(members))
            self._add_sums(block, sums)

    def merge(self, other: CrossMoments) -> None:
        for block, sums in other._sums_by_block.items():
            self._add_sums(block, sums)

    def split(self) -> dict[int, Aggregate]:
        parts: dict[int, Aggregate] = {}
        for block, sums in self._sums_by_block.items():
            part = CrossMoments([], np.empty(0), [])
            part._sums_by_block[block] = sums
            parts[block] = part
        return parts

    def may_be_large(self) -> bool:
        return len(self._references) * len(self._centers) > _MAX_SMALL_STATE_PAIRS

    def _add_sums(self, block: int, sums: np.ndarray) -> None:
        previous = self._sums_by_block.get(block)
        self._sums_by_block[block] = sums if previous is None else previous + sums

    def _read_columns(self, batch: Batch, features: Sequence[Feature]) -> np.ndarray:
        columns = batch.build_matrix(features).T
        for values, feature in zip(columns, features, strict=True):
            if feature.name in self._special_values:
                values[:] = mask_special_values(values, self._special_values[feature.name])
        return columns


def _compute_powers(values: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Compute powers 0 to 2 of the centered values. All three are 0 where a value is not finite."""
    is_finite = np.isfinite(values)
    centered = np.where(is_finite, values - centers[:, None], 0.0)
    return np.array([is_finite, centered, centered * centered])


def _compute_sparse_sums(references: np.ndarray, batch: Batch, column: str, slots: np.ndarray) -> np.ndarray:
    """Compute the sums of `POWERS` for sparse slots. `references` holds the weighted reference powers."""
    vectors = batch.get_vectors(column)
    rows, slot_indices, values = vectors.select_entries(slots)
    reference_count, slot_count = references.shape[1], len(slots)
    sums = np.empty((len(POWERS), reference_count, slot_count))
    sums[:3] = (references @ vectors.is_present)[:, :, None]
    missing = np.flatnonzero(~np.isfinite(values))
    values[missing] = 0.0
    for index in range(reference_count):
        weight, weighted_reference = references[0, index], references[1, index]
        if len(missing):
            for power in range(3):
                amounts = references[power, index, rows[missing]]
                sums[power, index] -= np.bincount(slot_indices[missing], amounts, slot_count)
        if index and np.array_equal(weight, references[0, index - 1]):  # finite in the same rows
            sums[3:5, index] = sums[3:5, index - 1]
        else:
            weighted_values = weight.take(rows) * values
            sums[3, index] = np.bincount(slot_indices, weighted_values, slot_count)
            sums[4, index] = np.bincount(slot_indices, weighted_values * values, slot_count)
        nonzero = np.flatnonzero((weighted_reference != 0).take(rows))
        sums[5, index] = np.bincount(
            slot_indices[nonzero], weighted_reference[rows[nonzero]] * values[nonzero], slot_count
        )
    return sums


class PairMoments(Aggregate):
    """The co-moments of given pairs of features, each centered on the rows where both are finite.

    `pairs` is a (2, pair count) array of indices into `features`. Few distinct second indices are fastest.
    A pair's mean is one of its own rows plus an offset, so no other row affects its precision.
    """

    def __init__(
        self, features: Sequence[Feature], pairs: np.ndarray, special: Mapping[str, Sequence[float]]
    ) -> None:
        indices, inverse = np.unique(pairs.ravel(), return_inverse=True)
        self.features = [features[index] for index in indices]
        self._pairs = inverse.reshape(pairs.shape)
        self._special_values = dict(special)
        self.weight = np.zeros(pairs.shape[1])
        self._origin = np.zeros(pairs.shape)
        self._offset = np.zeros(pairs.shape)
        self.comoments = np.zeros((2, *pairs.shape))  # a 2 x 2 matrix of centered sums for each pair

    def update(self, batch: Batch) -> None:
        weight = np.ones(batch.size) if batch.outcome.weight is None else batch.outcome.weight
        order = np.argsort(self._pairs[1], kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(self._pairs[1, order])) + 1)
        step = max(_MAX_CHUNK_VALUES // batch.size, 1)
        for group in groups:
            (second,) = self._read_columns(batch, self._pairs[1, group[:1]], slice(None))
            rows = np.flatnonzero(np.isfinite(second))
            if not len(rows):
                continue
            for start in range(0, len(group), step):
                pairs = group[start : start + step]
                first = self._read_columns(batch, self._pairs[0, pairs], rows)
                self._add_rows(pairs, np.stack(np.broadcast_arrays(first, second[rows])), weight[rows])

    def merge(self, other: PairMoments) -> None:
        self._merge_moments(slice(None), other.weight, other._origin, other._offset, other.comoments)

    def _read_columns(self, batch: Batch, indices: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        features = [self.features[index] for index in indices]
        columns = batch.build_matrix(features).T[:, rows]
        return np.array(
            [
                mask_special_values(values, self._special_values.get(feature.name, ()))
                for feature, values in zip(features, columns, strict=True)
            ]
        )

    def _add_rows(self, pairs: np.ndarray, values: np.ndarray, row_weights: np.ndarray) -> None:
        """Add `values`, which has the shape (2, pairs, rows)."""
        is_present = np.isfinite(values[0])
        values = np.where(is_present, values, 0.0)
        weights = is_present * row_weights
        origin = values[:, np.arange(len(pairs)), is_present.argmax(axis=1)]
        values -= origin[..., np.newaxis]
        weight = weights.sum(axis=1)
        offset = (values * weights).sum(axis=2) / np.where(weight > 0, weight, 1.0)
        values -= offset[..., np.newaxis]
        self._merge_moments(
            pairs, weight, origin, offset, np.einsum("apr,bpr->abp", values * weights, values)
        )

    def _merge_moments(
        self,
        pairs: np.ndarray | slice,
        weight: np.ndarray,
        origin: np.ndarray,
        offset: np.ndarray,
        comoments: np.ndarray,
    ) -> None:
        """Apply the parallel update of Chan, Golub and LeVeque."""
        old_weight = self.weight[pairs].copy()
        self._origin[:, pairs] = np.where(old_weight > 0, self._origin[:, pairs], origin)
        delta = np.where(weight > 0, origin - self._origin[:, pairs] + offset - self._offset[:, pairs], 0.0)
        fraction = weight / np.where(weight > 0, old_weight + weight, 1.0)
        self._offset[:, pairs] += delta * fraction
        self.comoments[..., pairs] += comoments + delta[:, np.newaxis] * delta * (old_weight * fraction)
        self.weight[pairs] += weight
