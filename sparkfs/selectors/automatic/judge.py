"""How well a subset of the features predicts the rows that its models did not see."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from sparkfs.selectors.automatic import learners
from sparkfs.selectors.automatic.encoding import FOREST, Encoded
from sparkfs.selectors.automatic.splits import RowSplit

METRIC = "variance explained"
#: How much the trees and the linear model count. The best blend on the held-out rows is a subset's score.
_BLENDS = ((1, 0), (0.75, 0.25), (0.5, 0.5), (0.25, 0.75), (0, 1), (0.5, 0), (0, 0.5))
_TREE_ROWS = (5_000, 20_000)
_TREE_VALUES = 2_000_000
_ONE_SPLIT_ROWS = 12_000
# A fit costs about as much as so many more rows and features would.
_FIXED_ROWS, _FIXED_FEATURES = 3_000, 15


@dataclass(frozen=True)
class Verdict:
    """Rows are those that were tested, split after split."""

    merits: np.ndarray  # the share of the label's variance explained, on each split
    residuals: np.ndarray
    losses: np.ndarray  # on the scale of the merits

    @property
    def score(self) -> float:
        return float(self.merits.mean())


class Judge:
    """Blends trees, which see thresholds and interactions, with a linear model, which sees many weak effects.

    `work` counts what it has done, so that a search can stop at the same point on every machine.
    """

    def __init__(self, data: Encoded, seed: int, splits: Sequence[RowSplit] | None = None) -> None:
        self.data, self.seed, self.work = data, seed, 0.0
        self.splits = data.splits if splits is None else splits
        self._tested = np.concatenate([split.test for split in self.splits])
        self._tree_rows = int(np.clip(_TREE_VALUES // max(len(data.names), 1), *_TREE_ROWS))
        self._means = [np.average(data.targets[t], axis=0, weights=data.weight[t]) for t, _ in self.splits]
        self._truth = np.concatenate(
            [data.targets[split.test] - mean for split, mean in zip(self.splits, self._means, strict=True)]
        )
        sizes = [len(split.test) for split in self.splits]
        self._split = np.repeat(np.arange(len(sizes)), sizes)
        weight = data.weight[self._tested]
        self._weight = weight * len(weight) / max(weight @ (self._truth**2).sum(axis=1), 1e-300)
        self._known: dict[tuple[frozenset[int], ...], np.ndarray] = {}

    def hasty(self) -> Judge:
        """A new judge of one split, where that has rows enough. Otherwise this one."""
        enough = len(self.data.weight) >= _ONE_SPLIT_ROWS
        return Judge(self.data, self.seed, self.splits[-1:]) if enough else self

    def merits(self, subsets: Sequence[Iterable[int]]) -> np.ndarray:
        """The score on each split of the subset that is given for it, or of the one subset that is given."""
        key = tuple(map(frozenset, subsets)) * (len(self.splits) // len(subsets))
        return self._known[key] if key in self._known else self.verdict(key).merits

    def score(self, subset: Iterable[int]) -> float:
        return float(self.merits([subset]).mean())

    def cost(self, features: int) -> float:
        rows = sum(min(len(split.train), self._tree_rows) + _FIXED_ROWS for split in self.splits)
        return rows * (features + _FIXED_FEATURES) * (len(self.data.trees) + (FOREST in self.data.trees) / 2)

    def verdict(self, subsets: Sequence[Iterable[int]]) -> Verdict:
        key = tuple(map(frozenset, subsets)) * (len(self.splits) // len(subsets))
        self.work += self.cost(len(key[0]))
        parts = map(self._effects, map(sorted, key), self.splits, self._means)
        trees, linear, jitter = map(np.concatenate, zip(*parts, strict=True))
        blends = []
        for a, b in _BLENDS:
            residuals = self._truth - a * trees - b * linear
            blends.append((self._weight * ((residuals**2).sum(axis=1) - a * a * jitter), residuals))
        losses, residuals = min(blends, key=lambda blend: blend[0].sum())
        gains = self._weight * (self._truth**2).sum(axis=1) - losses
        self._known[key] = np.bincount(self._split, gains) * len(self.splits) / len(gains)
        return Verdict(self._known[key], residuals, losses)

    def by_row(self, tested: np.ndarray) -> np.ndarray:
        """Of columns in a verdict's order, the mean over the splits that tested each row, or else 0."""
        rows = len(self.data.weight)
        sums = np.array([np.bincount(self._tested, column, rows) for column in tested.T]).T
        return sums / np.maximum(np.bincount(self._tested, minlength=rows), 1)[:, None]

    def _effects(self, features: list[int], split: RowSplit, mean: np.ndarray) -> tuple[np.ndarray, ...]:
        data, (train, test) = self.data, split
        if not features:
            nothing = np.zeros((len(test), len(mean)))
            return nothing, nothing, nothing[:, 0]
        trees, jitter = learners.tree_predictions(data, features, train[: self._tree_rows], test, self.seed)
        linear = learners.linear_effects(data, features, train, test) + mean
        if not data.continuous:
            trees, linear = np.clip(trees, 0, 1), np.clip(linear, 0, 1)
        return trees - mean, linear - mean, jitter
