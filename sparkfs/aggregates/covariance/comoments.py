"""The co-moment matrix of the encoded features and the label, over all rows or by fold.

`sparkfs.stats` derives the pairwise-complete Pearson matrix and the mean-imputed covariance matrix from
`CoMoments.pool_folds`. To correlate a transform of the features, subclass `CoMoments` and override
`read_numbers`, as `RankMoments` does.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import copy, deepcopy
from itertools import combinations_with_replacement
from math import isclose
from typing import Any

import numpy as np
import pyarrow as pa

from sparkfs.aggregates.base import Aggregate
from sparkfs.aggregates.batch import Batch, mask_special_values
from sparkfs.aggregates.covariance.design import MAX_MODEL_LEVELS
from sparkfs.aggregates.covariance.products import CrossProducts, Indicator, ProductAxis, sort_indicators
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.indexing import EdgeSearch
from sparkfs.errors import SparkfsError

#: The limit on the total size of all the folds' matrices on the driver: about 8,000 columns for one fold.
MAX_MATRIX_BYTES = 512_000_000
_BLOCK_WIDTH = 512
_ESTIMATED_LEVEL_COUNT = 16
_CHUNK_VALUES = 400_000  # encoded at a time, to stay in the CPU cache
_MIN_CHUNK_ROWS = 1024
_MAX_DENSE_VALUES = 4_000_000
_MAX_SMALL_STATE_TILES = 16


class MatrixTooLarge(SparkfsError):
    """The matrix exceeds `MAX_MATRIX_BYTES`. Callers with a fallback method catch this."""


def validate_matrix_size(width: int, fold_count: int = 1) -> None:
    """Raise `MatrixTooLarge` unless `width` columns fit: numeric features, missing indicators and levels."""
    if 8 * width * width * fold_count > MAX_MATRIX_BYTES:
        max_width = int((MAX_MATRIX_BYTES / 8 / fold_count) ** 0.5)
        in_folds = f" in {fold_count} folds" if fold_count > 1 else ""
        raise MatrixTooLarge(
            f"The co-moment matrix of {width:,} encoded columns{in_folds} is too large for the driver: the "
            f"limit is {max_width:,}, counting levels and missing indicators. Narrow the candidates first, "
            "with FilterSelector or inputCols."
        )


class CoMoments(Aggregate):
    """Centered, weighted sums of products, stored in tiles that merge independently.

    A feature is identified by its index in `features`, and the label by `len(features)`. Indicators of
    missing values and levels are added only once they occur, so complete numeric features cost one symmetric
    BLAS product. `levels` restricts a categorical to those levels and the missing value. Any other
    categorical is dropped, and listed in `high_cardinality_names`, once it exceeds `max_levels`. The `fold`
    column holds integers below `fold_count`. The `special` values count as missing.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        levels: Mapping[str, Sequence[Any]] | None = None,
        fold: Feature | None = None,
        fold_count: int = 1,
        pairwise: bool = False,
        special: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        self.features = list(features)
        self.levels = dict(levels or {})
        self.fold = fold
        self.fold_count = fold_count
        self.pairwise = pairwise
        self.special_values = dict(special or {})
        needs_encoding = any(feature.is_categorical or feature.slot is not None for feature in features)
        is_narrow = len(features) <= 2 * _BLOCK_WIDTH  # a larger matrix needs the memory itself
        self.supports_large_batches = fold is None and is_narrow and not needs_encoding
        self.max_levels = max([MAX_MODEL_LEVELS, *map(len, self.levels.values())])
        min_width = sum(max(len(self.levels.get(feature.name, ())), 1) for feature in features)
        validate_matrix_size(min_width, fold_count)
        widths = [_ESTIMATED_LEVEL_COUNT if feature.is_categorical else 1 for feature in features]
        feature_blocks = np.cumsum([0, *widths]) // _BLOCK_WIDTH
        self.blocks = [
            np.flatnonzero(feature_blocks == block).tolist() for block in range(feature_blocks[-1] + 1)
        ]
        self.tiles: dict[tuple[int, int, int], CrossProducts] = {}  # by (fold, block a, block b), a <= b
        self.totals: dict[int, np.ndarray] = {}  # by fold: row count, sum of weights, sum of squared weights

    def read_numbers(self, batch: Batch, features: Sequence[Feature]) -> list[np.ndarray]:
        """Return the values of numeric features, which the caller must not modify."""
        has_slots = any(feature.slot is not None for feature in features)
        columns = batch.build_matrix(features).T if has_slots else map(batch.get_numbers, features)
        return [
            mask_special_values(values, self.special_values.get(feature.name, ()))
            for feature, values in zip(features, columns, strict=True)
        ]

    def update(self, batch: Batch) -> None:
        y, weight = batch.outcome.y, batch.outcome.weight
        if self.fold is None:
            self._add_rows(0, batch, y, weight)
            return
        folds = batch.get_numbers(self.fold)
        batch = batch.select_features(self.features)
        for fold in range(self.fold_count):
            rows = np.flatnonzero(folds == fold)
            if len(rows):
                self._add_rows(fold, batch.take(rows), y[rows], None if weight is None else weight[rows])

    def _add_rows(self, fold: int, batch: Batch, y: np.ndarray, weight: np.ndarray | None) -> None:
        step = max(_MAX_DENSE_VALUES // (len(self.features) + 1), 1)
        if batch.size > step and batch.vector_columns:  # a batch of sparse rows is far larger when dense
            for start in range(0, batch.size, step):
                rows = np.arange(start, min(start + step, batch.size))
                self._add_rows(fold, batch.take(rows), y[rows], None if weight is None else weight[rows])
            return
        encoders = [_BlockEncoder(self, batch, indices, y, weight) for indices in self.blocks]
        axes = [encoder.axis for encoder in encoders]
        for block, axis in enumerate(axes):
            if (fold, block, block) in self.tiles:
                axes[block] = axis.union(self.tiles[fold, block, block].rows, self.max_levels)
        width = sum(len(axis) - 1 for axis in axes)
        validate_matrix_size(width - 1, self.fold_count)
        block_pairs = list(combinations_with_replacement(range(len(axes)), 2))
        for a, b in block_pairs:
            if (fold, a, b) in self.tiles:
                self.tiles[fold, a, b].move_to(axes[a], axes[b])
            else:
                self.tiles[fold, a, b] = CrossProducts.zeros(axes[a], axes[b], self.pairwise)

        sqrt_weight = None if weight is None else np.sqrt(weight)
        chunk_size = min(max(_CHUNK_VALUES // width, _MIN_CHUNK_ROWS), batch.size)
        buffers = [np.empty(len(axis) * chunk_size) for axis in axes]
        for start in range(0, batch.size, chunk_size):
            chunk = slice(start, min(start + chunk_size, batch.size))
            encoded = [
                encoder.encode(axis, buffer, chunk, sqrt_weight)
                for encoder, axis, buffer in zip(encoders, axes, buffers, strict=True)
            ]
            for a, b in block_pairs:
                _add_products(self.tiles[fold, a, b], encoded[a], encoded[b])
        weight_sums = [batch.size, batch.size] if weight is None else [weight.sum(), weight @ weight]
        self.totals[fold] = self.totals.get(fold, 0.0) + np.array([batch.size, *weight_sums], float)

    def merge(self, other: CoMoments) -> None:
        for key, tile in other.tiles.items():
            if key in self.tiles:
                self.tiles[key].merge(tile, self.max_levels)
            else:
                self.tiles[key] = tile
        for fold, totals in other.totals.items():
            self.totals[fold] = self.totals.get(fold, 0.0) + totals

    def split(self) -> dict[int, Aggregate]:
        parts: dict[int, Aggregate] = {}
        block_count = len(self.blocks)
        for (fold, a, b), tile in self.tiles.items():
            part = copy(self)
            part.features = []
            part.levels = {}
            part.special_values = {}
            part.tiles = {(fold, a, b): tile}
            part.totals = {fold: self.totals[fold]} if b == 0 else {}
            parts[(fold * block_count + a) * block_count + b] = part
        return parts

    @property
    def nbytes(self) -> int:
        return sum(tile.nbytes for tile in self.tiles.values())

    def may_be_large(self) -> bool:
        return len(self.blocks) ** 2 * self.fold_count > _MAX_SMALL_STATE_TILES

    @property
    def high_cardinality_names(self) -> set[str]:
        """The categoricals that exceeded `max_levels`, and must be scanned again with `levels` given."""
        axes = (self._pool_axes(block, sorted(self.totals)) for block in range(len(self.blocks)))
        return {self.features[index].name for axis in axes for index in axis.high_cardinality}

    def pool_folds(self, folds: Iterable[int] | None = None) -> CrossProducts:
        """Return a new symmetric matrix for the rows of `folds` (by default all), about those rows' means."""
        requested_folds = sorted(self.totals) if folds is None else folds
        pooled_folds = [fold for fold in requested_folds if fold in self.totals]
        if not pooled_folds:
            raise SparkfsError("A fold has no rows. Use fewer folds, or more data.")
        axes = [self._pool_axes(block, pooled_folds) for block in range(len(self.blocks))]
        full_axis = _concatenate_axes(axes)
        # By block: the positions of its columns in `full_axis`.
        numeric, indicators, positions = [], [], []
        for axis in axes:
            numeric.append(np.array([full_axis.numeric_positions[i] for i in axis.numeric_features], np.intp))
            indicators.append(np.array([full_axis.indicator_positions[i] for i in axis.indicators], np.intp))
            positions.append(np.r_[0, numeric[-1], indicators[-1]])
        sums = np.zeros((len(full_axis), len(full_axis)))
        squares = np.zeros(
            (len(full_axis.numeric_features) if self.pairwise else 0, len(full_axis.indicators))
        )
        for a, b in combinations_with_replacement(range(len(axes)), 2):
            tile = deepcopy(self.tiles[pooled_folds[0], a, b])
            for fold in pooled_folds[1:]:
                tile.merge(deepcopy(self.tiles[fold, a, b]), self.max_levels)
            tile.move_to(axes[a], axes[b])
            sums[np.ix_(positions[a], positions[b])] = tile.sums
            sums[np.ix_(positions[b], positions[a])] = tile.sums.T
            if tile.squares is not None:
                squares[np.ix_(numeric[a] - 1, indicators[b] - full_axis.first_indicator)] = tile.squares[0]
                squares[np.ix_(numeric[b] - 1, indicators[a] - full_axis.first_indicator)] = tile.squares[1]
        return CrossProducts(full_axis, full_axis, sums, (squares, squares.copy()) if self.pairwise else None)

    def _pool_axes(self, block: int, folds: list[int]) -> ProductAxis:
        """Return one block's axis for the rows of `folds`."""
        axis = self.tiles[folds[0], block, block].rows
        for fold in folds[1:]:
            axis = axis.union(self.tiles[fold, block, block].rows, self.max_levels)
        return axis


class _BlockEncoder:
    """The columns of one block of features in one batch. `axis` describes them for that batch alone."""

    def __init__(
        self, state: CoMoments, batch: Batch, indices: list[int], y: np.ndarray, weight: np.ndarray | None
    ) -> None:
        label_index = len(state.features)
        features = {index: state.features[index] for index in indices if index != label_index}
        numeric = [index for index, feature in features.items() if not feature.is_categorical]
        self._values = state.read_numbers(batch, [features[index] for index in numeric])
        if label_index in indices:
            numeric.append(label_index)
            self._values.append(y)
        self._is_missing: dict[int, np.ndarray] = {}  # by feature index
        self._codes: dict[Indicator, tuple[np.ndarray, int]] = {}  # an indicator is `codes == code`
        origin, present_weight = self._compute_origins(batch, numeric, weight)
        high_cardinality = set()
        for index, feature in features.items():
            if feature.is_categorical and not self._add_level_indicators(state, batch, index):
                high_cardinality.add(index)
        indicators = sort_indicators(self._codes)
        self.axis = ProductAxis(
            tuple(numeric), origin, present_weight, indicators, frozenset(high_cardinality)
        )

    def _compute_origins(
        self, batch: Batch, numeric: list[int], weight: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each numeric feature's origin and present weight, and record its missing values."""
        if weight is None:
            present_weight = np.full(len(numeric), batch.size, float)
            totals = np.array([batch.get_column_sums(values)[0] for values in self._values], float)
        else:
            present_weight = np.full(len(numeric), weight.sum(), float)
            totals = np.array([values @ weight for values in self._values], float)
        for position in np.flatnonzero(~np.isfinite(totals)):
            index, values = numeric[position], self._values[position]
            is_present = np.isfinite(values)
            row_weights = is_present.astype(float) if weight is None else is_present * weight
            present_weight[position] = row_weights.sum()
            totals[position] = np.where(is_present, values, 0.0) @ row_weights
            if not is_present.all():
                self._is_missing[index] = ~is_present
                self._codes[index, None] = (self._is_missing[index], True)
        means = totals / np.where(present_weight > 0, present_weight, 1.0)
        origins = [
            _choose_origin(values, mean, self._is_missing.get(index))
            for index, values, mean in zip(numeric, self._values, means.tolist(), strict=True)
        ]
        return np.array(origins), present_weight

    def _add_level_indicators(self, state: CoMoments, batch: Batch, index: int) -> bool:
        """Add an indicator for each level in the batch, or return False if there are too many levels."""
        feature = state.features[index]
        if feature.name in state.levels:
            levels = pa.array([*state.levels[feature.name], None])
            codes = batch.find_level_indices(feature, levels)
        else:
            codes, levels = batch.encode_levels(feature)
        observed_codes = np.flatnonzero(np.bincount(codes + 1, minlength=1)[1:])
        if np.count_nonzero(observed_codes < len(levels) - 1) > state.max_levels:
            return False
        for code, level in zip(observed_codes, levels.take(observed_codes).to_pylist(), strict=True):
            self._codes[index, level] = (codes, int(code))
        return True

    def encode(
        self, axis: ProductAxis, buffer: np.ndarray, chunk: slice, sqrt_weight: np.ndarray | None
    ) -> np.ndarray:
        """Write a chunk of rows, times `sqrt_weight`, to `buffer`, and return it as an (axis, rows) array."""
        encoded = buffer[: len(axis) * (chunk.stop - chunk.start)].reshape(len(axis), -1)
        encoded[0] = 1.0
        numeric = zip(encoded[1:], axis.numeric_features, self._values, axis.origin, strict=False)
        for out, index, values, origin in numeric:
            np.subtract(values[chunk], origin, out=out)
            if index in self._is_missing:
                out[self._is_missing[index][chunk]] = 0.0
        for out, indicator in zip(encoded[axis.first_indicator :], axis.indicators, strict=True):
            codes, code = self._codes.get(indicator, (None, 0))
            out[:] = 0.0 if codes is None else codes[chunk] == code
        if sqrt_weight is not None:
            encoded *= sqrt_weight[chunk]
        return encoded


def _choose_origin(values: np.ndarray, mean: float, is_missing: np.ndarray | None) -> float:
    """Return `mean` or, for a constant, its exact value: rounding errors in means would count as variance."""
    first_value = float(values[0 if is_missing is None else is_missing.argmin()])
    if not isclose(first_value, mean):
        return mean
    present_values = values if is_missing is None else values[~is_missing]
    return first_value if (present_values == first_value).all() else mean


def _concatenate_axes(axes: Sequence[ProductAxis]) -> ProductAxis:
    return ProductAxis(
        tuple(index for axis in axes for index in axis.numeric_features),
        np.concatenate([axis.origin for axis in axes]),
        np.concatenate([axis.present_weight for axis in axes]),
        tuple(indicator for axis in axes for indicator in axis.indicators),
        frozenset().union(*(axis.high_cardinality for axis in axes)),
    )


def _add_products(tile: CrossProducts, left: np.ndarray, right: np.ndarray) -> None:
    """Add the products of `left` and `right`, the encoded chunks for `tile.rows` and `tile.columns`."""
    tile.sums += left @ right.T  # NumPy does half the work when they are the same array
    if tile.squares is None:
        return
    sides = ((left, tile.rows, right, tile.columns), (right, tile.columns, left, tile.rows))
    for squares, (encoded, axis, other_encoded, other_axis) in zip(tile.squares, sides, strict=True):
        if squares.size:
            numbers = encoded[1 : axis.first_indicator]
            indicators = other_encoded[other_axis.first_indicator :]
            squares += numbers**2 @ np.sign(indicators).T


class RankTransform:
    """Maps a value to the mid-rank, from 0 to 1, of its cell in a fine histogram. NaN stays NaN."""

    def __init__(self, lower_bounds: np.ndarray, weights: np.ndarray) -> None:
        # Narrow types, since every task holds a few copies of thousands of these.
        self._search = EdgeSearch(_downcast_exactly(lower_bounds[1:]))
        self._weights = _downcast_exactly(weights)

    def transform(self, values: np.ndarray) -> np.ndarray:
        cumulative_weights = np.cumsum(self._weights, dtype=float)
        cell_ranks = (cumulative_weights - self._weights / 2) / (cumulative_weights[-1] or 1.0)
        ranks = cell_ranks.take(self._search.find_bins(values))
        ranks[np.isnan(values)] = np.nan
        return ranks


def _downcast_exactly(values: np.ndarray) -> np.ndarray:
    """Cast `values` to the narrowest type that represents them all exactly."""
    with np.errstate(over="ignore", invalid="ignore"):
        for dtype in (np.uint8, np.uint16, np.float32):
            narrow_values = values.astype(dtype)
            if (narrow_values == values).all():
                return narrow_values
    return values


class RankMoments(CoMoments):
    """The co-moments of ranks, for Spearman's correlation."""

    def __init__(
        self,
        features: Sequence[Feature],
        transforms: Mapping[str, RankTransform],
        special: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        super().__init__(features, pairwise=True, special=special)
        self._transforms = transforms
        self.supports_large_batches = False

    def read_numbers(self, batch: Batch, features: Sequence[Feature]) -> list[np.ndarray]:
        columns = zip(features, super().read_numbers(batch, features), strict=True)
        return [self._transforms[feature.name].transform(values) for feature, values in columns]

    def split(self) -> dict[int, Aggregate]:
        without_transforms = copy(self)
        without_transforms._transforms = {}
        return CoMoments.split(without_transforms)
