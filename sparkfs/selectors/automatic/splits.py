"""Which rows of a sample train the quick models, and which test them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sparkfs.engine.folds import Folds

_MAX_IMBALANCE = 6
_COMMON_ROWS = 3_000
_REPEATED_ROWS = 1_000  # smaller tables are dealt into folds more than once
_MAX_DEALS = 2


class RowSplit(NamedTuple):
    train: np.ndarray
    test: np.ndarray


def less_imbalanced(classes: np.ndarray) -> np.ndarray:
    """The rows, but for those of a class so common that more of them teach nothing."""
    counts = np.bincount(classes)
    common = np.flatnonzero(classes == counts.argmax())
    surplus = common[max(_COMMON_ROWS, _MAX_IMBALANCE * (len(classes) - len(common))) :]
    return np.delete(np.arange(len(classes)), surplus)


def deal(classes: np.ndarray, folds: int, random: np.random.Generator) -> list[np.ndarray]:
    """Each row's fold in one deal or more, with every class spread evenly."""
    count = len(classes)
    return [
        np.lexsort((random.random(count), classes)).argsort() % folds
        for _ in range(int(np.clip(3 * _REPEATED_ROWS // (count * folds), 1, _MAX_DEALS)))
    ]


def row_splits(deals: list[np.ndarray], folds: Folds) -> list[RowSplit]:
    """Those that have rows on both sides."""
    splits = (
        RowSplit(np.flatnonzero(np.isin(fold, train)), np.flatnonzero(fold == test))
        for fold in deals
        for train, test in folds.splits
    )
    return [split for split in splits if len(split.train) and len(split.test)]
