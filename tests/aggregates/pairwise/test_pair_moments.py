import numpy as np
import pandas as pd
import pytest

from sparkfs.aggregates.covariance.comoments import CoMoments
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.pairwise.pair_moments import PairMoments
from sparkfs.aggregates.target import Target
from sparkfs.stats.association.pairwise import compute_pairwise_pearson
from tests.aggregates.laws import check_laws, compute_state, make_batch, split_batch

FEATURES = [Feature(name, name) for name in "abc"]
TARGET = Target(weight=Feature("w", "w"))


def make_table(placeholder, placeholder_rows):
    """Build a table in which `a` holds `placeholder` where `b` is missing."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 3)) @ np.tri(3), columns=list("abc"))
    table.loc[: placeholder_rows - 1, ["a", "b"]] = placeholder, np.nan
    table.loc[::7, "c"] = np.nan
    return table.assign(w=rng.integers(1, 4, 300))


def make_batches(table):
    return split_batch(
        make_batch({name: table[name].tolist() for name in table}, TARGET), TARGET, [1, 99, 110]
    )


def compute_pearson(table):
    batches = make_batches(table)

    def collect_comoments(pairs):
        return compute_state(lambda: PairMoments(FEATURES, pairs, {}), batches).comoments

    with np.errstate(all="ignore"):
        moments = compute_state(lambda: CoMoments(FEATURES, pairwise=True), batches).pool_folds()
        return compute_pairwise_pearson(moments, collect_comoments)[0]


def test_pair_moments_obey_the_aggregate_laws():
    pairs = np.array([[0, 2, 1], [1, 1, 2]])
    batches = make_batches(make_table(1e9, 120))
    check_laws(
        lambda: PairMoments(FEATURES, pairs, {}), batches, lambda state: [state.weight, state.comoments]
    )


@pytest.mark.parametrize("placeholder", [-999, 999999, 999999999, 1e30, -1e300])
@pytest.mark.parametrize("placeholder_rows", [1, 10, 250])
def test_excluded_rows_do_not_affect_precision(placeholder, placeholder_rows):
    table = make_table(placeholder, placeholder_rows)
    repeated = table.loc[table.index.repeat(table.w)]
    pearson = compute_pearson(table)
    assert pearson[[0, 1], [1, 0]] == pytest.approx(repeated.a.corr(repeated.b), abs=1e-9)
    assert pearson[1, 2] == pytest.approx(repeated.b.corr(repeated.c), abs=1e-9)


def test_constant_on_shared_rows_has_no_correlation():
    table = make_table(5, 100)
    table.loc[100:, "a"] = 0.1
    assert np.isnan(compute_pearson(table)[0, 1])
