import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.outliers_influence import variance_inflation_factor

from sparkfs.search.pruning import PairwiseRedundancy, drop_derived_features, prune_redundant
from sparkfs.stats.linear.collinearity import RidgeVifs, VifTracker


def compute_reference_vifs(x):
    design = np.column_stack([x, np.ones(len(x))])
    return [variance_inflation_factor(design, column) for column in range(x.shape[1])]


def prune_by_vif(x, max_vif, forced_count=0):
    order = np.arange(x.shape[1])
    tracker = VifTracker(np.cov(x.T), order, max_vif)
    return prune_redundant(order, forced_count, np.eye(len(order)), None, tracker)


def test_a_dropped_feature_makes_no_other_redundant():
    chain = np.array([[1, 0.95, 0.8], [0.95, 1, 0.95], [0.8, 0.95, 1]])
    assert prune_redundant(np.arange(3), 0, chain, 0.9, None) == ([0, 2], {1: PairwiseRedundancy(0)})


def test_only_duplicates_are_redundant_at_a_threshold_of_one():
    similarity = np.array([[1, 1 - 1e-15, 0.9999], [1 - 1e-15, 1, 0.9999], [0.9999, 0.9999, 1]])
    assert prune_redundant(np.arange(3), 0, similarity, 1.0, None)[0] == [0, 2]


@given(st.integers(0, 1000), st.sampled_from([1.5, 5, 10]))
def test_kept_features_are_within_max_vif_and_each_dropped_feature_exceeds_it(seed, max_vif):
    random = np.random.default_rng(seed)
    x = random.normal(size=(60, 3)) @ random.normal(size=(3, 6)) + 0.4 * random.normal(size=(60, 6))
    kept, dropped = prune_by_vif(x, max_vif)
    assert max(compute_reference_vifs(x[:, kept])) <= max_vif
    for feature, redundancy in dropped.items():
        earlier = [other for other in kept if other < feature]
        assert redundancy.vif > max_vif
        assert redundancy.vif == pytest.approx(max(compute_reference_vifs(x[:, [*earlier, feature]])))


def test_exactly_collinear_features_are_dropped_unless_forced():
    a, b, c = np.random.default_rng(0).normal(size=(3, 50))
    x = np.column_stack([a, b, a + 2 * b, c, a - b])
    kept, dropped = prune_by_vif(x, 10)
    assert (kept, dropped[2]) == ([0, 1, 3], (np.inf, [1, 0]))
    assert prune_by_vif(x, 10, forced_count=3)[0] == [0, 1, 2, 3]


def test_a_sum_is_dropped_and_its_terms_are_kept():
    a, b = np.array([[1, 1, -1, -1], [1, -1, 1, -1]])
    assert drop_derived_features(RidgeVifs(np.corrcoef([a + b, a, b])), 0) == [1, 2]
