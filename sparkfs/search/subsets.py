"""Searches that score a precomputed list of subsets: all of them, or a random sample."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import comb

import numpy as np

from sparkfs.search.ranking import find_best_index, rank_descending
from sparkfs.search.score_cache import ScoreCache
from sparkfs.search.sequential import SearchResult, SearchStep
from sparkfs.search.tolerance import ScoredSubset, Tolerance, find_smallest_within_tolerance


def enumerate_subsets(feature_count: int, size: int) -> np.ndarray:
    """Return every subset of `size` of `feature_count` indices, in lexicographic order.

    >>> enumerate_subsets(3, 2).tolist()
    [[0, 1], [0, 2], [1, 2]]
    """
    subsets = np.empty((1, 0), np.int32)
    last_indices = np.array([-1])
    for column in range(size):
        # Each choice must leave enough larger indices for the remaining columns.
        choice_counts = feature_count - (size - column) - last_indices
        offsets = np.repeat(last_indices + 1 + choice_counts - np.cumsum(choice_counts), choice_counts)
        last_indices = np.arange(choice_counts.sum()) + offsets
        subsets = np.column_stack([np.repeat(subsets, choice_counts, axis=0), last_indices.astype(np.int32)])
    return subsets


def sample_subsets(feature_count: int, size: int, trial_count: int, seed: int) -> np.ndarray:
    """Return `trial_count` distinct random subsets, or all if there are fewer, in lexicographic order."""
    rng = np.random.default_rng(seed)
    subset_count = comb(feature_count, size)
    if subset_count <= 2 * trial_count:  # rejection sampling would mostly draw duplicates
        return enumerate_subsets(feature_count, size)[np.sort(rng.permutation(subset_count)[:trial_count])]
    subsets: set[tuple[int, ...]] = set()
    while len(subsets) < trial_count:
        subsets.add(tuple(sorted(rng.choice(feature_count, size, replace=False).tolist())))
    return np.array(sorted(subsets), np.int32)


def find_best_subset(
    cache: ScoreCache,
    feature_count: int,
    forced: Sequence[int],
    subsets_by_size: Iterable[np.ndarray],
    tolerance: Tolerance,
) -> SearchResult:
    """Find the best subset of each size, and return the smallest of those within `tolerance` of the best.

    `subsets_by_size` is in ascending order of size, and holds indices into the features that are not forced.
    A feature's gain is the signed score of the best subset with it, minus that of the best without it.
    """
    free_features = np.setdiff1d(np.arange(feature_count), forced).astype(np.int32)
    best_steps = []
    best_with = np.full(feature_count, -np.inf)
    best_without = np.full(feature_count, -np.inf)
    for free_subsets in subsets_by_size:
        subsets = free_features[free_subsets]
        if forced:
            forced_columns = np.tile(np.array(forced, np.int32), (len(subsets), 1))
            subsets = np.sort(np.column_stack([subsets, forced_columns]), axis=1)
        scores = (
            cache.compute_signed_scores(subsets) if subsets.shape[1] else cache.get_signed_scores(subsets)
        )
        mean_scores = np.nan_to_num(scores.mean(axis=1), nan=-np.inf)
        best = find_best_index(mean_scores)
        best_steps.append(SearchStep("add", None, tuple(subsets[best].tolist()), scores[best]))
        scores_without = np.full(feature_count, mean_scores[best])
        for feature in subsets[best]:
            scores_without[feature] = mean_scores[(subsets != feature).all(axis=1)].max(initial=-np.inf)
        best_without = np.maximum(best_without, scores_without)
        for column in subsets.T:
            is_better = mean_scores > best_with[column]
            np.maximum.at(best_with, column[is_better], mean_scores[is_better])
    has_gain = np.isfinite(best_with) & np.isfinite(best_without)
    gains = np.subtract(best_with, best_without, out=np.full(feature_count, np.nan), where=has_gain)
    index = find_smallest_within_tolerance(
        [step.signed_scores for step in best_steps], tolerance, [step.members for step in best_steps]
    )
    return SearchResult([best_steps[index]], gains)


def drop_insignificant(
    cache: ScoreCache, subset: ScoredSubset, forced: Sequence[int], tolerance: Tolerance
) -> ScoredSubset:
    """Return `subset` without the features whose gain, given the others, is within `tolerance`."""

    def score_subsets(subsets: list[list[int]]) -> list[ScoredSubset]:
        return (
            list(map(ScoredSubset, subsets, cache.get_unrecorded_signed_scores(subsets))) if subsets else []
        )

    free_features = [feature for feature in subset.members if feature not in forced]
    reduced_subsets = score_subsets(
        [[member for member in subset.members if member != feature] for feature in free_features]
    )
    dropped = [
        feature
        for feature, reduced in zip(free_features, reduced_subsets, strict=True)
        if not tolerance.is_exceeded(reduced, subset)
    ]
    (current,) = score_subsets([[feature for feature in subset.members if feature not in dropped]])
    # Redundant features have no gain given each other, though one of them is needed.
    while dropped:
        extensions = score_subsets([[*current.members, feature] for feature in dropped])
        order = rank_descending(np.array([extension.signed_scores.mean() for extension in extensions]))
        index = next((index for index in order if tolerance.is_exceeded(current, extensions[index])), None)
        if index is None:
            break
        current = extensions[index]
        del dropped[index]
    return current
