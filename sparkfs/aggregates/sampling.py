"""Weighted row samples that are small enough to collect on the driver."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkfs.aggregates.base import Aggregate
from sparkfs.aggregates.batch import Batch, BatchOutcome
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.hashing import hash_rows
from sparkfs.aggregates.rows import YY, CountLayout, StratifiedRows


def flatten_feature(feature: Feature) -> Feature:
    """Return the feature as a sample stores it: a vector slot becomes a column of its own."""
    return feature if feature.slot is None else feature._replace(column=feature.name, slot=None)


class RowSample(Aggregate):
    """A sample that includes a row with probability `rates[class] * weight`, and divides its weight by that.

    If `rates` is None, every row is included. Otherwise the sample depends on the seed and on how the rows
    were batched, so it may only warm-start a fit that then uses all the rows.
    """

    def __init__(self, features: Sequence[Feature], rates: Sequence[float] | None, seed: int = 0) -> None:
        self.features = list(features)
        self.rates = rates
        self.seed = seed
        self._numeric_features = [
            feature for feature in features if flatten_feature(feature).storage_type == "number"
        ]
        self._text_features = [feature for feature in features if feature.storage_type == "text"]
        # For each batch: a matrix of the numeric features, class, y and weight; and the text columns.
        self._chunks: list[tuple[np.ndarray, list[pa.Array]]] = []

    def update(self, batch: Batch) -> None:
        classes, y, weight, *_ = batch.outcome
        if weight is None:
            weight = np.ones(batch.size)
        if self.rates is not None:
            probabilities = np.minimum(np.take(self.rates, classes) * weight, 1.0)
            rows = np.flatnonzero(self._draw_uniform(batch) < probabilities)
            if not len(rows):
                return
            batch = batch.take(rows)
            classes, y = classes[rows], y[rows]
            weight = weight[rows] / probabilities[rows]
        numbers = np.vstack([batch.build_matrix(self._numeric_features).T, classes, y, weight])
        encoded_texts = [batch.encode_levels(feature) for feature in self._text_features]
        self._chunks.append((numbers, [levels.take(indices) for indices, levels in encoded_texts]))

    def merge(self, other: RowSample) -> None:
        self._chunks += other._chunks

    def to_batch(self) -> Batch:
        """Return the sampled rows, in the columns that `flatten_feature` names."""
        number_chunks = [numbers for numbers, _ in self._chunks]
        text_chunks = [texts for _, texts in self._chunks]
        *numbers, classes, y, weight = np.hstack(number_chunks)
        batch = Batch(len(y))
        for feature, values in zip(self._numeric_features, numbers, strict=True):
            batch.number_columns[flatten_feature(feature).column] = values
        for index, feature in enumerate(self._text_features):
            batch.text_columns[feature.column] = pa.concat_arrays([texts[index] for texts in text_chunks])
        rows = StratifiedRows(CountLayout(), np.zeros(len(y), np.intp), {})
        batch.outcome = BatchOutcome(classes.astype(np.intp), y, weight, rows)
        return batch

    def _draw_uniform(self, batch: Batch) -> np.ndarray:
        """Draw a number in [0, 1) for each row. A row is sampled if its draw is below its probability."""
        label_hash = zlib.crc32(np.ascontiguousarray(batch.outcome.y).data)
        return np.random.default_rng([self.seed, batch.size, label_hash]).random(batch.size)


class ExtremeLabels(NamedTuple):
    """The labels that are more than `distance` from `center`."""

    center: float
    distance: float

    def get_rate_factors(self, y: np.ndarray) -> np.ndarray:
        """Return 1 for a typical label and, for an extreme one, a multiple of its squared deviation."""
        return np.maximum(((y - self.center) / self.distance) ** 2, 1.0)


class HashedSample(RowSample):
    """A sample that depends on the rows' contents, and not on their order or partitioning.

    A row's uniform draw is its hash. Duplicate rows would then all be included or all excluded, so
    duplicates within a batch get independent draws.

    The `unhashed` features are stored too, but do not affect the draw. Rows with `oversampled` labels are
    sampled at a higher rate, and get a lower weight.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        rates: Sequence[float] | None,
        seed: int = 0,
        unhashed: Sequence[Feature] = (),
        oversampled: ExtremeLabels | None = None,
    ) -> None:
        super().__init__([*features, *unhashed], rates, seed)
        self._hashed_features = list(features)
        self._oversampled = oversampled
        #: Over all the rows, the weighted sum of squares of a continuous label about `Target.center`.
        self.label_squares = 0.0

    def update(self, batch: Batch) -> None:
        outcome = batch.outcome
        if YY in outcome.rows.amounts:
            self.label_squares += float(outcome.rows.amounts[YY].sum())
        if self._oversampled is not None:
            factors = self._oversampled.get_rate_factors(outcome.y)
            weight = 1 if outcome.weight is None else outcome.weight
            batch = replace(batch)
            batch.outcome = outcome._replace(weight=factors * weight)
        super().update(batch)

    def merge(self, other: HashedSample) -> None:  # type: ignore[override]
        super().merge(other)
        self.label_squares += other.label_squares

    @property
    def is_empty(self) -> bool:
        return not self._chunks

    def to_shuffled_batch(self) -> tuple[Batch, np.ndarray]:
        """Return the sampled rows and their hashes, in a random order that depends only on their contents."""
        batch = self.to_batch()
        classes, y, weight, rows, _ = batch.outcome
        assert weight is not None
        if self._oversampled is not None:
            weight = weight / self._oversampled.get_rate_factors(y)
        # A different seed, so that a row's position is independent of its inclusion probability.
        hashes = hash_rows(batch, list(map(flatten_feature, self._hashed_features)), self.seed + 1)
        # Sorting alone would leave duplicate rows adjacent.
        order = np.random.default_rng(self.seed).permutation(np.lexsort((weight, hashes)))
        batch = batch.take(order)
        batch.outcome = BatchOutcome(classes[order], y[order], weight[order], rows)
        return batch, hashes[order]

    def _draw_uniform(self, batch: Batch) -> np.ndarray:
        hashes = hash_rows(batch, self._hashed_features, self.seed)
        draws = (hashes >> np.uint64(11)) * 2.0**-53
        _, inverse, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        duplicates = np.flatnonzero(counts[inverse] > 1)
        draws[duplicates] = np.random.default_rng(zlib.crc32(hashes.data)).random(len(duplicates))
        return draws


class BernoulliSample(HashedSample):
    """A sample with an independent draw for every row, for tables whose duplicates span batches."""

    def _draw_uniform(self, batch: Batch) -> np.ndarray:
        hashes = hash_rows(batch, self._hashed_features, self.seed)
        return np.random.default_rng(zlib.crc32(hashes.data)).random(batch.size)
