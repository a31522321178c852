"""Select among scored crosses of categorical features, skipping the redundant ones."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.pairwise.power_sums import FeaturePair
from sparkfs.stats.construction.crosses import CrossScore
from sparkfs.stats.construction.pair_selection import PairThresholds
from sparkfs.stats.tails import compute_chi2_log10p


def select_crosses(
    scores: Mapping[FeaturePair, CrossScore], ranking: Iterable[int], thresholds: PairThresholds
) -> Iterator[tuple[FeaturePair, float]]:
    """Yield each cross that passes `thresholds`, with its log10 p-value. `ranking` indexes `scores`.

    A cross is redundant if its parents equal, or are near duplicates of, those of an earlier one.
    """
    pairs = list(scores)
    _, chi2, dof, _ = np.array(list(scores.values())).T
    log10p = compute_chi2_log10p(chi2, dof)

    def is_near_duplicate(first: Feature, second: Feature) -> bool:
        if first == second:
            return True
        score = scores.get((first, second)) or scores[second, first]
        return score.cramers_v > thresholds.max_correlation

    selected_parents: list[FeaturePair] = []  # each selected pair, in both orders
    for index in ranking:
        first, second = pairs[index]
        score = scores[first, second]
        if score.gain < thresholds.min_gain or log10p[index] > thresholds.max_log10p or not score.dof:
            continue
        is_redundant = any(
            is_near_duplicate(first, left) and is_near_duplicate(second, right)
            for left, right in selected_parents
        )
        if not is_redundant:
            selected_parents += [(first, second), (second, first)]
            yield (first, second), log10p[index]
