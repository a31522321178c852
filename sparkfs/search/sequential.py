"""Sequential search: forward or backward, with or without floating (Pudil, Novovicova and Kittler, 1994)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from sparkfs.search.ranking import find_best_index, rank_descending
from sparkfs.search.score_cache import ScoreCache
from sparkfs.search.tolerance import ScoredSubset, Tolerance

#: Without a `size`, the search stops once this many of the best steps fail. Each test may cost a pass.
MAX_TESTED_STEPS = 25


class SearchStep(NamedTuple):
    action: str  # "start", "add", "remove", or "return" to a better subset of the same size, found earlier
    feature: int | None
    members: tuple[int, ...]  # after the step, in order of entry
    signed_scores: np.ndarray  # on each split

    @property
    def subset(self) -> ScoredSubset:
        return ScoredSubset(self.members, self.signed_scores)


@dataclass
class SearchResult:
    """The steps of a search. `gains` holds each feature's last measured gain in signed score, or NaN."""

    steps: list[SearchStep]
    gains: np.ndarray

    @property
    def members(self) -> tuple[int, ...]:
        return self.steps[-1].members


def run_sequential_search(
    cache: ScoreCache,
    feature_count: int,
    forced: Sequence[int],
    *,
    forward: bool,
    size: int | None,
    tolerance: Tolerance,
    floating: bool = False,
) -> SearchResult:
    """Add or remove one feature at a time, until `size` are selected, or else until `tolerance` stops it.

    >>> from sparkfs.search.tolerance import FixedTolerance
    >>> cache = ScoreCache(lambda subsets: subsets.sum(axis=1, keepdims=True) * 1.0, 100, True)
    >>> run_sequential_search(cache, 5, [], forward=True, size=2, tolerance=FixedTolerance(0)).members
    (4, 3)
    """
    state = _SearchState(cache, feature_count, forced, forward)
    final_size = feature_count if forward else len(forced)
    if size is not None:
        final_size = min(size, feature_count)

    def is_acceptable(step: SearchStep) -> bool:
        if size is not None:
            return True
        if forward:
            return tolerance.is_exceeded(state.last_step.subset, step.subset)
        return not tolerance.is_exceeded(step.subset, state.last_step.subset)

    while len(state.last_step.members) != final_size:
        # Noise differs between features, so a smaller gain may be significant where the largest is not.
        best_steps = islice(state.rank_steps(adding=forward), MAX_TESTED_STEPS)
        step = next(filter(is_acceptable, best_steps), None)
        if step is None:
            break
        state.apply_step(step)
        while floating:
            reverse_step = next(state.rank_steps(adding=not forward, excluded_feature=step.feature), None)
            if reverse_step is None or not state.is_best_of_size(reverse_step):
                break
            state.apply_step(reverse_step)
    return SearchResult(state.steps, state.gains)


class _SearchState:
    def __init__(self, cache: ScoreCache, feature_count: int, forced: Sequence[int], forward: bool) -> None:
        self._cache = cache
        self._free_features = sorted(set(range(feature_count)).difference(forced))
        members = tuple(forced) if forward else (*forced, *self._free_features)
        signed_scores = cache.get_signed_scores(np.array([sorted(members)], np.int32))[0]
        self.steps = [SearchStep("start", None, members, signed_scores)]
        self.gains = np.full(feature_count, np.nan)
        self._best_step_by_size = {len(members): self.last_step}

    @property
    def last_step(self) -> SearchStep:
        return self.steps[-1]

    def rank_steps(self, adding: bool, excluded_feature: int | None = None) -> Iterator[SearchStep]:
        """Yield each addition or each removal, best first, except that of `excluded_feature`."""
        members = self.last_step.members
        candidates = np.array(self._free_features, np.int32)
        is_member = np.isin(candidates, members)
        # Removals are listed in reverse, so that the earlier column stays in a tie.
        candidates = candidates[~is_member] if adding else candidates[is_member][::-1]
        if excluded_feature is not None:
            candidates = candidates[candidates != excluded_feature]
        if not len(candidates):
            return
        subsets = np.tile(np.array(sorted(members), np.int32), (len(candidates), 1))
        if adding:
            subsets = np.sort(np.column_stack([subsets, candidates]), axis=1)
        else:
            subsets = subsets[subsets != candidates[:, None]].reshape(len(candidates), len(members) - 1)
        signed_scores = self._cache.get_signed_scores(subsets)
        mean_scores = signed_scores.mean(axis=1)
        score_changes = mean_scores - self.last_step.signed_scores.mean()
        self.gains[candidates] = score_changes if adding else -score_changes
        for index in rank_descending(mean_scores):
            feature = int(candidates[index])
            if adding:
                yield SearchStep("add", feature, (*members, feature), signed_scores[index])
            else:
                remaining = tuple(member for member in members if member != feature)
                yield SearchStep("remove", feature, remaining, signed_scores[index])

    def is_best_of_size(self, step: SearchStep) -> bool:
        """Return whether `step` scores higher than every earlier step to a subset of its size."""
        best_step = self._best_step_by_size.get(len(step.members))
        return best_step is None or _has_higher_score(step, best_step)

    def apply_step(self, step: SearchStep) -> None:
        """Append `step`, followed by a return to the best subset of its size if that scores higher."""
        self.steps.append(step)
        if self.is_best_of_size(step):
            self._best_step_by_size[len(step.members)] = step
            return
        best_step = self._best_step_by_size[len(step.members)]
        if _has_higher_score(best_step, step):
            self.steps.append(best_step._replace(action="return", feature=None))


def _has_higher_score(step: SearchStep, other: SearchStep) -> bool:
    return find_best_index(np.array([other.signed_scores.mean(), step.signed_scores.mean()])) == 1
