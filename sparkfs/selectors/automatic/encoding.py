"""A sample as the arrays that quick models train on: one column for each feature, whatever its kind."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target_encoding import sum_by_index, weight_outputs
from sparkfs.selectors.automatic.sampling import Sample
from sparkfs.selectors.automatic.splits import RowSplit, deal, less_imbalanced, row_splits
from sparkfs.selectors.automatic.target_encoding import RowFolds, encode_levels, find_label_direction

BOOSTING, FOREST = "boosting", "forest"
_MAX_CODES = 254
_QUANTILES = {"classification": 63, "regression": 127}
_MAX_OUTPUTS = 12
_ROWS_PER_LEVEL = 100
RARE_LEVEL_ROWS = 30
_MAX_SPECIAL_CODES = 16
_FEW_LEVELS = 12
_TAIL = 0.002  # of a feature's values at each end
_AMPLE_ROWS = 500
_BOOSTED_ROWS = 1_000


@dataclass(frozen=True)
class Encoded:
    names: pd.Index
    codes: np.ndarray  # (features, rows) for trees: 0 for a missing number, special values, then bins
    values: np.ndarray  # (features, rows) for linear models: standardized
    missing: np.ndarray  # (features, rows): whether the value is missing or special
    categorical: np.ndarray
    contrasting: np.ndarray  # whether its difference from another such feature may tell of the label
    rows: np.ndarray  # their indices in the sample
    targets: np.ndarray  # (rows, outputs): the label, or indicators of its classes
    weight: np.ndarray
    splits: list[RowSplit]
    continuous: bool
    telling_rows: float  # the effective rows outside the commonest class, or half of them all
    trees: tuple[str, ...]  # the kinds whose predictions are averaged
    exchangeable: bool  # the rows weigh alike, and no group or time decides their folds

    @property
    def ample(self) -> bool:
        """Whether there are rows enough that choosing on them flatters the choice but little."""
        return self.telling_rows >= _AMPLE_ROWS

    def only(self, features: Sequence[int] | np.ndarray) -> Encoded:
        some = np.asarray(features, int)
        return replace(
            self,
            names=self.names[some],
            codes=self.codes[some],
            values=self.values[some],
            missing=self.missing[some],
            categorical=self.categorical[some],
            contrasting=self.contrasting[some],
        )


def encode(sample: Sample, names: Sequence[str], seed: int) -> Encoded:
    batch, target, random = sample.batch, sample.target, np.random.default_rng(seed)
    classes, weight = batch.outcome.classes, sample.weight
    rows = np.arange(batch.size) if target.continuous else less_imbalanced(classes)
    classes, weight = classes[rows], weight[rows]
    targets = label_outputs(sample, random)[rows]
    if target.continuous:
        telling = weight.sum() ** 2 / (weight @ weight) / 2
    else:
        if len(rows) < batch.size:
            weight = weight * np.bincount(classes)[classes] / np.bincount(classes, weight)[classes]
        rarer = weight[classes != np.bincount(classes).argmax()]
        telling = rarer.sum() ** 2 / (rarer @ rarer) if len(rarer) else 0.0
    weight = weight / weight.mean()
    deals = deal(classes, sample.folds.count, random) if sample.fold is None else [sample.fold[rows]]

    by_name = {feature.name: feature for feature in sample.features}
    codes, values = (np.empty((len(names), len(rows)), kind) for kind in (np.uint8, np.float32))
    missing = np.empty(codes.shape, bool)
    quantiles = _QUANTILES[str(target.task)]
    if sample.fold is None:
        folds = RowFolds(None, deals[0], False)
    else:
        random_fold = deal(classes, sample.folds.count, random)[0]
        folds = RowFolds(deals[0], random_fold, sample.folds.in_time_order)
    for place, feature in enumerate(map(by_name.__getitem__, names)):
        if feature.name in sample.table_encodings:
            numbers = sample.table_encodings[feature.name][rows]
            codes[place] = _codes(numbers, quantiles)
        elif feature.is_categorical:
            level = pd.factorize(batch.encode_levels(feature)[0][rows])[0]
            ordered, numbers = _level_numbers(level, targets, weight, folds)
            codes[place] = _codes(ordered, quantiles)
        else:
            numbers = sample.get_numbers(feature)[rows]
            codes[place] = _bin_numbers(sample, feature, rows, quantiles)
        # A rare level's mean label is no outlier.
        values[place] = standardize(numbers, weight, 0 if feature.is_categorical else _TAIL)
        missing[place] = sample.get_missing(feature)[rows]
    return Encoded(
        pd.Index(names, dtype=object),
        codes,
        values,
        missing,
        np.array([by_name[name].is_categorical for name in names], bool),
        np.zeros(len(names), bool),
        rows,
        targets,
        weight,
        row_splits(deals, sample.folds),
        target.continuous,
        float(telling),
        (BOOSTING if targets.shape[1] == 1 and len(rows) >= _BOOSTED_ROWS else FOREST,),
        sample.fold is None and bool(np.allclose(weight, 1)),
    )


def label_outputs(sample: Sample, random: np.random.Generator) -> np.ndarray:
    """By row, the label or indicators of its class. Many are projected, which about keeps squared errors."""
    classes, y, *_ = sample.batch.outcome
    if sample.target.continuous:
        return standardize(y, sample.weight, tail=0)[:, None].astype(float)
    return make_class_outputs(sample.target.class_count, random)[classes]


def make_class_outputs(class_count: int, random: np.random.Generator) -> np.ndarray:
    """(classes, outputs): the outputs that represent each class."""
    if class_count <= 2:
        return np.array([[0.0], [1.0]])
    if class_count <= _MAX_OUTPUTS:
        return np.eye(class_count)
    return random.integers(2, size=(class_count, _MAX_OUTPUTS)) * 1.0


def with_indicators(sample: Sample) -> np.ndarray:
    """(rows, columns): the numbers as they are, then an indicator for each categorical's commonest levels."""
    columns = [
        sample.get_numbers(feature)[:, None] for feature in sample.features if not feature.is_categorical
    ]
    for feature in sample.features:
        if feature.is_categorical:
            level = pd.factorize(sample.batch.encode_levels(feature)[0])[0]
            commonest = np.argsort(-np.bincount(level), kind="stable")
            columns.append(level[:, None] == commonest[: _FEW_LEVELS if len(commonest) > 2 else 1])
    return np.hstack(columns)


def _level_numbers(
    level: np.ndarray, targets: np.ndarray, weight: np.ndarray, folds: RowFolds
) -> tuple[np.ndarray, np.ndarray]:
    """For trees, a number that orders the levels. For linear models, their cross-fitted mean label."""
    count = level.max() + 1
    terms = weight_outputs(targets, weight)
    fold = np.zeros(len(level), int) if folds.fold is None else folds.fold
    fold_count = fold.max() + 1
    sums = sum_by_index(fold * count + level, terms, fold_count * count).reshape(fold_count, count, -1)
    held_out = encode_levels(level, terms, sums, folds)
    # An order by all the rows' labels tells of the test rows: little, if levels are large and span the folds.
    if folds.fold is None and count <= min(_MAX_CODES, len(level) // _ROWS_PER_LEVEL):
        label = targets @ find_label_direction(sums[0])
        # A rare level's place would give its few labels away, so the rare ones share a place.
        level = pd.factorize(np.where(np.bincount(level)[level] < RARE_LEVEL_ROWS, -1, level))[0]
        means = np.bincount(level, weight * label) / np.bincount(level, weight)
        return means.argsort().argsort()[level] * 1.0, held_out
    # Trees can single out a few levels in any order, and no one order suits many classes.
    if count <= (_FEW_LEVELS if targets.shape[1] == 1 else min(_MAX_CODES, len(level) // 5)):
        return level * 1.0, held_out
    return held_out, held_out


def _bin_numbers(sample: Sample, feature: Feature, rows: np.ndarray, quantiles: int) -> np.ndarray:
    """The codes of a numeric feature. Its special values come between missing values and the bins."""
    special = sample.special.get(feature.name, ())[:_MAX_SPECIAL_CODES]
    codes = _codes(sample.get_numbers(feature)[rows], quantiles, _MAX_CODES - len(special))
    codes[codes > 0] += len(special)
    for code, value in enumerate(special, start=1):
        codes[sample.batch.get_numbers(feature)[rows] == value] = code
    return codes


def _codes(numbers: np.ndarray, quantiles: int, max_codes: int = _MAX_CODES) -> np.ndarray:
    missing = np.isnan(numbers)
    distinct, index, counts = np.unique(numbers[~missing], return_inverse=True, return_counts=True)
    bins = np.arange(len(distinct))
    if len(distinct) > quantiles:
        # A common value, such as zero, takes one bin's share of the rows and no more.
        shares = np.minimum(counts, max((counts.sum() - counts.max()) // quantiles, 1))
        most = max_codes if counts.max() > counts.sum() / 2 else quantiles
        bins = np.unique((np.cumsum(shares) - shares) * most // shares.sum(), return_inverse=True)[1]
    codes = np.zeros(len(numbers), np.uint8)
    codes[~missing] = bins[index] + 1
    return codes


def standardize(numbers: np.ndarray, weight: np.ndarray, tail: float = _TAIL) -> np.ndarray:
    """Scale to weighted mean 0 and variance 1. NaN becomes 0.

    Outliers are clipped at one range's width outside the range from quantile `tail` to `1 - tail`.
    """
    finite = numbers[np.isfinite(numbers)]
    if not len(finite):
        return np.zeros(len(numbers), np.float32)
    low, high = np.quantile(finite, [tail, 1 - tail], method="nearest").tolist()
    width = (high - low) or np.inf
    low, high = max(low - width, finite.min()), min(high + width, finite.max())
    scaled = (np.clip(numbers, low, high) / 2 - low / 2) / ((high / 2 - low / 2) or 1.0)
    present = ~np.isnan(scaled)
    scaled = np.nan_to_num(scaled - np.average(scaled[present], weights=weight[present]))
    deviation = np.sqrt(np.average(scaled**2, weights=weight))
    return (scaled / (deviation or 1.0)).astype(np.float32)
