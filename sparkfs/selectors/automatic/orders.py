"""Ways to put all the features in order, best first. The first `forced` of them stay in front."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from sparkfs.search.importance import eliminate_recursively
from sparkfs.search.pruning import drop_derived_features
from sparkfs.search.ranking import rank_descending
from sparkfs.selectors.automatic import learners
from sparkfs.selectors.automatic.encoding import Encoded
from sparkfs.stats.linear.collinearity import RidgeVifs

#: From the rows to learn on, an order.
Ranker = Callable[[np.ndarray], list[int]]

# The ridge's penalty, in rows. With less, few rows would pick features for their chance differences.
_PENALTY_ROWS, _PENALTY_SHARE = 40, 0.02
_PAIRED_STEPS = 30


def rankers(data: Encoded, forced: int, seed: int) -> list[Ranker]:
    """The linear one, which few rows upset least, and then the forests."""
    everything = range(len(data.names))
    groups: list[Sequence[int]] = [everything]
    if data.ample:
        # A sum of features outranks its terms, but trees can't get them back from it.
        sources = drop_derived_features(RidgeVifs(data.values @ data.values.T / len(data.weight)), forced)
        groups += [sources] * (len(sources) < len(everything))
    forests = (partial(_forest_order, data, group, forced=forced, seed=seed) for group in groups)
    return [partial(linear_order, data, forced=forced), *forests]


def linear_order(data: Encoded, rows: np.ndarray, forced: int) -> list[int]:
    """Forward selection for a ridge regression, as a pivoted Cholesky factorization."""
    count = len(data.names)
    penalty = _PENALTY_ROWS + _PENALTY_SHARE * len(rows)
    _, gram, moments = learners.ridge_sums(data, range(count), rows, penalty)
    factor, left = np.zeros((count, count)), gram.diagonal().copy()
    order: list[int] = []
    twins = np.flatnonzero(data.contrasting)
    for step in range(count):
        gains = (moments**2).sum(axis=1) / np.maximum(left, 1e-9)
        if step < _PAIRED_STEPS and len(twins := np.setdiff1d(twins, order)) > 1:
            unexplained = gram[np.ix_(twins, twins)] - factor[:step, twins].T @ factor[:step, twins]
            gains[twins] = np.maximum(gains[twins], _best_pair_gains(unexplained, moments[twins]) / 2)
        gains[order] = -1
        order.append(pick := step if step < forced else int(gains.argmax()))
        scale = np.sqrt(max(left[pick], 1e-9))
        factor[step] = (gram[pick] - factor[:step, pick] @ factor[:step]) / scale
        moments = moments - np.outer(factor[step], moments[pick] / scale)
        left -= factor[step] ** 2
    return order


def _best_pair_gains(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """What each feature gains with its best partner: of two near copies, neither may gain alone."""
    left, products = gram.diagonal(), moments @ moments.T
    own = np.outer(products.diagonal(), left)
    gains = (own + own.T - 2 * gram * products) / np.maximum(np.outer(left, left) - gram**2, 1e-9)
    np.fill_diagonal(gains, 0)
    return gains.max(axis=1)


def _forest_order(data: Encoded, group: Sequence[int], rows: np.ndarray, forced: int, seed: int) -> list[int]:
    """Recursive elimination in the group: a feature gains the importance of stand-ins as they leave."""

    def importances(kept: list[int]) -> np.ndarray:
        return learners.importances(data, [group[place] for place in kept], rows, seed)

    order: list[int] = []
    share = 0.3 if data.ample else 0.5
    for kept, found in eliminate_recursively(importances, len(group), range(forced), max(forced, 4), share):
        order = [*(group[kept[place]] for place in rank_descending(found)), *order]
    return list(dict.fromkeys([*range(forced), *order, *range(len(data.names))]))
