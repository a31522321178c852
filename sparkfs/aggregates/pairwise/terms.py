"""Transforms and products of features, which a scan evaluates in chunks of rows and never stores."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from math import isnan
from typing import NamedTuple

import numpy as np

from sparkfs.aggregates.batch import Batch, mask_special_values
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target import Target

#: With more classes than this, the rarest are pooled into one.
MAX_CLASSES = 10
_ORIGIN_SAMPLE_SIZE = 101


class Factor(NamedTuple):
    """A function of one feature, minus `center`. The feature's `special` values count as missing."""

    feature: Feature
    function: str = "raw"
    power: float = 1.0
    center: float = 0.0
    special: tuple[float, ...] = ()

    def evaluate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the values, and a mask of the rows in the function's domain, or None for all rows.

        Values outside the domain are arbitrary, since NumPy is slow to produce NaN.
        """
        values, is_defined = self._apply_function(x)
        if self.center:
            values = values - self.center
        return values, is_defined

    def _apply_function(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        match self.function:
            case "raw":
                return x, None
            case "power" if self.power == 2:
                return x * x, None
            case "power" if self.power == 3:
                return x * x * x, None
            case "power" if self.power % 1 == 0:
                return x**self.power, None
            case "power":
                return np.abs(x) ** self.power, x >= 0
            case "sqrt":
                return np.sqrt(np.abs(x)), x >= 0
            case "log":
                return np.log(np.abs(x)), x > 0
            case "log1p":
                return np.log(np.abs(1 + x)), x > -1
            case "exp":
                return np.exp(x), None
            case "abs":
                return np.abs(x), None
            case "reciprocal":
                return 1 / x, None
        raise ValueError(f"Unknown function {self.function!r}.")


ProductTerm = tuple[Factor, ...]  # the product of its factors
FeatureColumns = Mapping[Feature, np.ndarray]


def list_term_features(terms: Iterable[ProductTerm]) -> list[Feature]:
    return list(dict.fromkeys(factor.feature for term in terms for factor in term))


def get_special_values(terms: Iterable[ProductTerm]) -> dict[Feature, tuple[float, ...]]:
    return {factor.feature: factor.special for term in terms for factor in term if factor.special}


def read_finite_columns(
    batch: Batch, features: Iterable[Feature], special: Mapping[Feature, Sequence[float]] | None = None
) -> FeatureColumns:
    """Return the features' values, with NaN in place of infinities and `special` values."""
    special = special or {}
    columns = {}
    for feature in features:
        values = mask_special_values(batch.get_numbers(feature), special.get(feature, ()))
        is_infinite = np.isinf(values)
        columns[feature] = np.where(is_infinite, np.nan, values) if is_infinite.any() else values
    return columns


def write_centered_term(
    out: np.ndarray, term: ProductTerm, columns: FeatureColumns, rows: slice, origin: float
) -> tuple[np.ndarray | None, float]:
    """Write the term minus `origin` to `out`, with 0 where the term has no finite value.

    Return a mask of the rows that have one (None for all rows), and the origin, which is chosen here if
    `origin` is NaN.
    """
    with np.errstate(all="ignore"):
        values, is_defined = term[0].evaluate(columns[term[0].feature][rows])
        for factor in term[1:]:
            factor_values, is_in_domain = factor.evaluate(columns[factor.feature][rows])
            values = values * factor_values
            is_defined = _intersect_masks(is_defined, is_in_domain)
        if not np.isfinite(values.sum()):
            is_finite = np.isfinite(values)
            values = np.where(is_finite, values, 0)
            is_defined = _intersect_masks(is_defined, is_finite)
    if is_defined is not None and is_defined.all():
        is_defined = None
    if isnan(origin):
        # A sample median: sums about it avoid cancellation, and those of a constant are exactly 0.
        sample = np.sort((values if is_defined is None else values[is_defined])[:_ORIGIN_SAMPLE_SIZE])
        if not len(sample):
            out[:] = 0
            return is_defined, origin
        origin = sample[len(sample) // 2]
    np.subtract(values, origin, out=out)
    if is_defined is not None:
        out *= is_defined
    return is_defined, origin


def _intersect_masks(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    """Intersect two boolean masks, where None is all True."""
    if first is None:
        return second
    return first if second is None else first & second


class LabelAxes(NamedTuple):
    """An embedding of the label. k classes are points on k - 1 uncorrelated axes of variance 1."""

    center: float = 0.0
    points: np.ndarray | None = None  # (axes, classes); None for a continuous label

    @classmethod
    def from_target(cls, target: Target, class_weights: Sequence[float]) -> LabelAxes:
        if target.continuous:
            return cls(target.center)
        total_weight = np.sum(class_weights)
        ranks = np.argsort(np.argsort(-np.round(class_weights / total_weight, 12), kind="stable"))
        groups = np.minimum(ranks, MAX_CLASSES - 1)
        sqrt_priors = np.sqrt(np.bincount(groups, class_weights) / total_weight)
        if len(sqrt_priors) == 1:
            return cls(points=np.zeros((1, 1)))
        _, _, basis = np.linalg.svd(sqrt_priors[np.newaxis])
        return cls(points=(basis[1:] / sqrt_priors)[:, groups])

    @property
    def axis_count(self) -> int:
        return 1 if self.points is None else len(self.points)

    def project_labels(self, batch: Batch) -> np.ndarray:
        """Return the coordinates of each row's label, as an (axes, rows) array."""
        if self.points is None:
            return batch.outcome.y[np.newaxis] - self.center
        return self.points.take(batch.outcome.classes, axis=1)

    def compute_multipliers(self, batch: Batch) -> np.ndarray:
        """Compute the (axes + 2, rows) multipliers of sums: w, w y for each axis, and w |y|^2."""
        labels = self.project_labels(batch)
        multipliers = np.vstack([np.ones(batch.size), labels, np.einsum("ar,ar->r", labels, labels)])
        return multipliers if batch.outcome.weight is None else multipliers * batch.outcome.weight
