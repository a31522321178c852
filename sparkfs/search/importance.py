"""Searches driven by a model's feature importances: recursive elimination and Boruta."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from sparkfs.search.ranking import rank_descending

ROUNDS_PER_BATCH = 4


def eliminate_recursively(
    compute_importances: Callable[[list[int]], np.ndarray],
    feature_count: int,
    forced: Sequence[int],
    target_size: int,
    drop_share: float,
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield each round's features and their importances, until `target_size` features remain.

    A round drops the least important `drop_share` of the features, and at least one.

    >>> rounds = eliminate_recursively(lambda features: np.array(features) * 1.0, 3, [], 1, 0.1)
    >>> [features for features, _ in rounds]
    [[0, 1, 2], [1, 2], [2]]
    """
    features = list(range(feature_count))
    while features:
        importances = compute_importances(features)
        yield features, importances
        if len(features) <= target_size:
            return
        drop_count = max(int(drop_share * len(features)), 1)
        next_size = max(len(features) - drop_count, target_size)
        ranked = [features[index] for index in rank_descending(importances) if features[index] not in forced]
        features = sorted([*forced, *ranked[: next_size - len(forced)]])


class BorutaResult(NamedTuple):
    """Each field has an entry per feature."""

    confirmed: np.ndarray
    rejected: np.ndarray  # a feature that is neither confirmed nor rejected is undecided
    hit_counts: np.ndarray  # the rounds in which its importance exceeded that of every shadow
    round_counts: np.ndarray  # the rounds that included it
    importance: np.ndarray  # its mean over those rounds


def run_boruta(
    run_rounds: Callable[[list[int], range], list[tuple[np.ndarray, float]]],
    feature_count: int,
    forced: Sequence[int],
    alpha: float,
    max_rounds: int,
) -> BorutaResult:
    """Run Boruta (Kursa and Rudnicki, 2010): a Bonferroni-corrected binomial test against shadow features.

    Shadows are permuted copies of the features. `run_rounds(features, rounds)` returns, for each round, the
    features' importances and the maximum importance of a shadow.
    """
    confirmed = np.isin(np.arange(feature_count), forced)
    rejected = np.zeros(feature_count, bool)
    hit_counts = np.zeros(feature_count, int)
    round_counts = np.zeros(feature_count, int)
    importance_sums = np.zeros(feature_count)
    for first_round in range(0, max_rounds, ROUNDS_PER_BATCH):
        active = np.flatnonzero(~rejected)
        rounds = range(first_round, min(first_round + ROUNDS_PER_BATCH, max_rounds))
        for importances, shadow_importance in run_rounds(active.tolist(), rounds):
            hit_counts[active] += importances > shadow_importance
            round_counts[active] += 1
            importance_sums[active] += importances
        undecided = ~confirmed & ~rejected
        threshold = alpha / feature_count
        confirmed |= undecided & (special.bdtr(round_counts - hit_counts, round_counts, 0.5) < threshold)
        rejected |= undecided & ~confirmed & (special.bdtr(hit_counts, round_counts, 0.5) < threshold)
        if (confirmed | rejected).all():
            break
    return BorutaResult(confirmed, rejected, hit_counts, round_counts, importance_sums / round_counts)
