from itertools import combinations
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkfs.search.score_cache import ScoreCache
from sparkfs.search.subsets import drop_insignificant, enumerate_subsets, find_best_subset, sample_subsets
from sparkfs.search.tolerance import FixedTolerance, ScoredSubset

FEATURE_GAINS = np.array([0.5, 3.0, 0.01, 2.0, -1.0])


def make_additive_cache():
    return ScoreCache(lambda subsets: FEATURE_GAINS[subsets].sum(axis=1, keepdims=True), 3, True)


@pytest.mark.parametrize("size", range(8))
def test_all_subsets_are_listed_in_order(size):
    assert enumerate_subsets(7, size).tolist() == [list(subset) for subset in combinations(range(7), size)]


@given(st.integers(4, 40), st.integers(0, 4), st.integers(1, 60), st.integers(0, 9))
def test_random_subsets_are_distinct_and_repeat_with_the_seed(count, size, trials, seed):
    subsets = sample_subsets(count, size, trials, seed)
    assert subsets.shape == (min(trials, comb(count, size)), size)
    assert len(set(map(tuple, subsets.tolist()))) == len(subsets)
    assert (np.diff(subsets, axis=1) > 0).all()
    assert np.array_equal(subsets, sample_subsets(count, size, trials, seed))


def test_a_gain_compares_the_best_subsets_with_and_without_the_feature():
    result = find_best_subset(make_additive_cache(), 5, [], [enumerate_subsets(5, 2)], FixedTolerance(0))
    assert result.members == (1, 3)
    assert result.gains == pytest.approx([-1.5, 2.5, -1.99, 1.5, -3.0])


def test_forced_features_are_in_every_subset():
    cache = make_additive_cache()
    assert find_best_subset(cache, 5, [4], [enumerate_subsets(4, 1)], FixedTolerance(0)).members == (1, 4)
    assert cache.blocks[0][0].tolist() == [[0, 4], [1, 4], [2, 4], [3, 4]]


@pytest.mark.parametrize(("tolerance", "members"), [(0, (0, 1, 2, 3)), (0.1, (0, 1, 3)), (9, ())])
def test_the_smallest_subset_within_the_tolerance_wins(tolerance, members):
    subsets_by_size = [enumerate_subsets(5, size) for size in range(6)]
    assert (
        find_best_subset(make_additive_cache(), 5, [], subsets_by_size, FixedTolerance(tolerance)).members
        == members
    )


def test_one_of_two_redundant_features_is_needed_and_no_subset_is_scored_twice():
    requested = []

    def score_subsets(subsets):
        requested.extend(map(tuple, subsets.tolist()))
        return np.array([[float(bool({0, 1} & set(row))) + (2 in row)] for row in subsets.tolist()])

    cache = ScoreCache(score_subsets, 10, True)
    cache.compute_signed_scores(enumerate_subsets(5, 4))
    subset = ScoredSubset([0, 1, 2, 3, 4], np.array([2.0]))
    assert sorted(drop_insignificant(cache, subset, [4], FixedTolerance(0)).members) == [0, 2, 4]
    assert len(requested) == len(set(requested))
    assert len(cache.blocks) == 1
