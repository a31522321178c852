"""Contingency tables, cross moments and rank moments of pairs of features."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.ml.linalg import Vectors

from sparkfs.aggregates.covariance.comoments import RankMoments, RankTransform
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.pairwise.coders import LevelCoder, NumberCoder, SlotCoder
from sparkfs.aggregates.pairwise.counts import PairCounts, PairCountSpec
from sparkfs.aggregates.pairwise.pair_moments import CrossMoments
from sparkfs.aggregates.target import Target
from sparkfs.stats.association.pairwise import compute_cross_pearson, compute_pairwise_pearson
from tests.aggregates.laws import check_laws, compute_state, make_batch, split_batch

ROW_COUNT = 120
UNWEIGHTED = Target(Feature("y", "y"), task="classification", classes=(0.0, 1.0))
WEIGHTED = Target(Feature("y", "y"), Feature("w", "w"), task="classification", classes=(0.0, 1.0))
X, Z = Feature("x", "x"), Feature("z", "z")
SLOTS = [Feature(f"v[{slot}]", "v", slot=slot) for slot in range(3)]
CODERS = {
    0: NumberCoder([X, Z], 4, np.array([[-0.5, 0.5], [0.0, np.nan]]), np.array([3, 2]), [(), ()]),
    1: LevelCoder([Feature("t", "t", "categorical", "string")], 3, [pa.array(["a", None])]),
    2: SlotCoder("v", np.arange(3), 4, np.tile([0.0, 1.0], (3, 1)), np.full(3, 3)),
}


def make_batches(target):
    """Return one batch of all the rows, and the same rows in four parts."""
    rng = np.random.default_rng(0)
    dense = rng.choice([0, 0, 0, 0, -1, 1, 2, np.nan], (ROW_COUNT, 3))
    vectors = [Vectors.sparse(3, np.flatnonzero(row), row[row != 0]) for row in dense]
    columns = {
        "y": rng.integers(2, size=ROW_COUNT),
        "w": rng.random(ROW_COUNT),
        "x": np.where(rng.random(ROW_COUNT) < 0.2, np.nan, rng.normal(size=ROW_COUNT)),
        "z": rng.normal(size=ROW_COUNT),
        "t": list(rng.choice(["a", "b", "c", None], ROW_COUNT)),
        "v": [None if row % 17 == 3 else vector for row, vector in enumerate(vectors)],
    }
    full_batch = make_batch(columns, target)
    return full_batch, split_batch(full_batch, target, [1, 40, 30])


@pytest.mark.parametrize(("target", "powers"), [(UNWEIGHTED, (0,)), (WEIGHTED, (1, 2))])
def test_pair_counts_merge(target, powers):
    tiles = [(0, 0), (0, 1), (0, 2), (1, 2), (2, 2)]
    check_laws(
        lambda: PairCounts(CODERS, tiles, PairCountSpec(2, powers, ROW_COUNT)),
        make_batches(target)[1],
        lambda state: state.counts,
    )


@pytest.mark.parametrize("edges", [[-1.0, 0.0, 2.0], list(np.arange(-150.0, 150))])
def test_numbers_fall_in_half_open_bins_then_special_then_missing(edges):
    values = [-np.inf, -1.0, -0.0, 1.9, 2.0, np.inf, -999.0, np.nan]
    coder = NumberCoder([X], len(edges) + 3, np.array([edges]), np.array([len(edges) + 2]), [(-999.0,)])
    expected = [*np.digitize(values[:6], edges), len(edges) + 1, len(edges) + 2]
    assert coder.encode(make_batch({"x": values}, Target())).tolist() == [expected]


def test_cross_moments_give_the_pairwise_correlations_of_dense_and_sparse_numbers():
    features = [X, Z, *SLOTS]
    full_batch, batches = make_batches(UNWEIGHTED)

    def make_state():
        return CrossMoments(features, np.array([0.1, 0.0, 0.3, 0.0, 0.0]), [0, 1, 4])

    expected = pd.DataFrame(full_batch.build_matrix(features)).corr().to_numpy()[[0, 1, 4]]
    np.testing.assert_allclose(
        compute_cross_pearson(compute_state(make_state, batches).get_sums()), expected, atol=1e-12
    )
    check_laws(make_state, make_batches(WEIGHTED)[1], CrossMoments.get_sums)


def test_rank_moments_merge():
    transforms = dict.fromkeys("xz", RankTransform(np.linspace(-3, 3, 40), np.ones(40)))
    check_laws(
        lambda: RankMoments([X, Z], transforms),
        make_batches(WEIGHTED)[1],
        lambda state: compute_pairwise_pearson(state.pool_folds()),
    )
