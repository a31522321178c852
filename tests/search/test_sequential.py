from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_diabetes
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold

from sparkfs.search.score_cache import ScoreCache
from sparkfs.search.sequential import run_sequential_search
from sparkfs.search.tolerance import FixedTolerance, LikelihoodRatioTest, NoiseTolerance


def make_cache(score_subset, requested=None, **options):
    def score_subsets(subsets):
        if requested is not None:
            requested.extend(map(tuple, subsets.tolist()))
        return np.array([np.atleast_1d(score_subset(tuple(subset))) for subset in subsets.tolist()], float)

    return ScoreCache(score_subsets, 4, True, **options)


def make_cross_validated_scorer(x, y):
    def score_subset(subset):
        design = np.column_stack([np.ones(len(y)), x[:, list(subset)]])
        errors = [
            y[test] - design[test] @ np.linalg.lstsq(design[train], y[train], rcond=None)[0]
            for train, test in KFold(3).split(x)
        ]
        return [-np.sqrt(np.mean(error**2)) for error in errors]

    return score_subset


def build_noise_tolerance(cache, candidate_count, row_count):
    null_scores = cache.get_unrecorded_signed_scores([[]])[0]
    test = LikelihoodRatioTest("rmse", null_scores, row_count, 0.01 / candidate_count)
    return NoiseTolerance(null_scores.mean(), [test])


def make_random_scores(feature_count, seed):
    rng = np.random.default_rng(seed)
    subsets = (
        subset for size in range(feature_count + 1) for subset in combinations(range(feature_count), size)
    )
    return {subset: rng.random() + 0.2 * len(subset) for subset in subsets}


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_selection_agrees_with_scikit_learn(direction):
    x, y = load_diabetes(return_X_y=True)
    reference = SequentialFeatureSelector(
        LinearRegression(),
        n_features_to_select=4,
        direction=direction,
        cv=3,
        scoring="neg_root_mean_squared_error",
    )
    cache = make_cache(make_cross_validated_scorer(x, y))
    result = run_sequential_search(
        cache, 10, [], forward=direction == "forward", size=4, tolerance=FixedTolerance(0)
    )
    assert sorted(result.members) == reference.fit(x, y).get_support(indices=True).tolist()


def test_floating_removes_a_feature_that_later_ones_make_redundant():
    rng = np.random.default_rng(0)
    a, b, c, noise = rng.normal(size=(4, 500))
    score_subset = make_cross_validated_scorer(
        np.column_stack([a + b + 0.7 * noise, a, b, c]), a + b + 0.3 * c
    )
    plain, floating = (
        run_sequential_search(
            make_cache(score_subset),
            4,
            [],
            forward=True,
            size=None,
            tolerance=FixedTolerance(1e-6),
            floating=is_floating,
        )
        for is_floating in (False, True)
    )
    assert sorted(plain.members) == [0, 1, 2, 3]
    assert sorted(floating.members) == [1, 2, 3]


@given(st.integers(0, 10_000), st.booleans(), st.integers(1, 8), st.sampled_from([[], [3]]))
def test_floating_ends_on_the_best_visited_subset_and_scores_none_twice(seed, forward, size, forced):
    scores, requested = make_random_scores(8, seed), []
    cache = make_cache(scores.get, requested)
    result = run_sequential_search(
        cache, 8, forced, forward=forward, size=size, tolerance=FixedTolerance(0), floating=True
    )
    assert len(requested) == len(set(requested))
    assert all(set(forced) <= set(subset) for subset in requested)
    visited_scores = [step.signed_scores[0] for step in result.steps if len(step.members) == size]
    assert scores[tuple(sorted(result.members))] == max(visited_scores)
    for before, step in pairwise(result.steps):
        assert step.action == "return" or set(before.members) ^ set(step.members) == {step.feature}


@pytest.mark.parametrize("forward", [True, False])
def test_of_two_identical_columns_the_earlier_stays(forward):
    cache = make_cache(lambda subset: float(bool({1, 2} & set(subset))))
    assert run_sequential_search(
        cache, 4, [], forward=forward, size=1, tolerance=FixedTolerance(0)
    ).members == (1,)


def test_the_first_step_is_measured_from_the_model_with_no_features():
    cache = make_cache(lambda subset: 0.9 - 0.01 * len(subset))
    assert (
        run_sequential_search(cache, 3, [], forward=True, size=None, tolerance=FixedTolerance(0)).members
        == ()
    )


@pytest.mark.parametrize("forward", [True, False])
def test_irrelevant_features_are_excluded_without_a_size(forward):
    correct_count = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(1500, 10))
        cache = make_cache(make_cross_validated_scorer(x, x[:, 3] + 0.5 * x[:, 7] + rng.normal(size=1500)))
        tolerance = build_noise_tolerance(cache, 10, 1500)
        correct_count += sorted(
            run_sequential_search(cache, 10, [], forward=forward, size=None, tolerance=tolerance).members
        ) == [3, 7]
    assert correct_count >= 19


def test_a_weak_feature_is_selected_given_enough_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 4))
    cache = make_cache(make_cross_validated_scorer(x, x[:, 0] + 0.06 * x[:, 1] + rng.normal(size=len(x))))
    tolerance = build_noise_tolerance(cache, 4, len(x))
    assert run_sequential_search(cache, 4, [], forward=True, size=None, tolerance=tolerance).members == (0, 1)


def test_a_resumed_search_scores_only_the_remaining_subsets():
    scores, uninterrupted, resumed = make_random_scores(8, 1), [], []
    first = make_cache(scores.get, uninterrupted)
    result = run_sequential_search(
        first, 8, [], forward=True, size=5, tolerance=FixedTolerance(0), floating=True
    )
    second = make_cache(scores.get, resumed, restored_blocks=first.blocks[:3])
    resumed_result = run_sequential_search(
        second, 8, [], forward=True, size=5, tolerance=FixedTolerance(0), floating=True
    )
    assert resumed_result.members == result.members
    assert resumed == uninterrupted[1 + 8 + 7 :]
    assert [block[0].tolist() for block in second.blocks] == [block[0].tolist() for block in first.blocks]


@pytest.mark.parametrize("forward", [True, False])
def test_a_gain_at_rounding_level_selects_nothing(forward):
    cache = make_cache(lambda subset: -0.69 + 1e-15 * len(subset))
    assert (
        run_sequential_search(cache, 3, [], forward=forward, size=None, tolerance=FixedTolerance(0)).members
        == ()
    )
