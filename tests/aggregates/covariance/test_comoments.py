import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors

from sparkfs.aggregates.covariance import comoments
from sparkfs.aggregates.covariance.comoments import CoMoments
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target import Target
from sparkfs.errors import SparkfsError
from sparkfs.stats.association.pairwise import compute_imputed_covariance, compute_pairwise_pearson
from tests.aggregates.laws import check_laws, compute_state, make_batch, merge_task_states, split_batch

TARGET = Target(Feature("y", "y"), Feature("w", "w"), task="regression")
UNWEIGHTED = Target(TARGET.label, task="regression")
NUMERIC_FEATURES = [Feature(name, name) for name in "abcde"]
COLOR, ID = (Feature(name, name, "categorical", "string") for name in ("color", "id"))
FOLD = Feature("fold", "fold")


@pytest.fixture(autouse=True, params=[2, 512])
def block_width(request, monkeypatch):
    monkeypatch.setattr(comoments, "_BLOCK_WIDTH", request.param)
    monkeypatch.setattr(comoments, "_ESTIMATED_LEVEL_COUNT", 2)
    monkeypatch.setattr(comoments, "_MIN_CHUNK_ROWS", 32)
    monkeypatch.setattr(comoments, "_CHUNK_VALUES", 1)


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    row_count = 300
    table = pd.DataFrame(rng.normal(size=(row_count, 6)) @ rng.normal(size=(6, 6)) + 50, columns=[*"abcdey"])
    table.loc[:120, "b"] = np.nan  # missing throughout the first batches
    table.loc[rng.random(row_count) < 0.2, "d"] = np.nan
    table.loc[250, "e"] = np.inf
    table["color"] = [*rng.choice(["red", "blue", None], row_count - 1), "green"]
    return table.assign(
        id=np.arange(row_count).astype(str),
        w=rng.integers(1, 4, row_count),
        fold=rng.integers(0, 3, row_count),
    )


def make_batches(table, target=TARGET):
    return split_batch(
        make_batch({name: table[name].tolist() for name in table}, target), target, [1, 99, 110]
    )


def scan_table(make_state, table, target=TARGET):
    return merge_task_states(
        make_state, [compute_state(make_state, [batch]) for batch in make_batches(table, target)]
    )


def repeat_by_weight(table):
    return table.loc[table.index.repeat(table["w"])].replace(np.inf, np.nan)


def test_comoments_obey_the_aggregate_laws(table):
    def get_result(state):
        parts = [state.pool_folds(folds) for folds in ([0], [1, 2], None)]
        return [
            [
                part.sums,
                part.squares[0],
                part.rows.origin,
                str(part.rows.indicators),
                sorted(part.rows.high_cardinality),
            ]
            for part in parts
        ] + [state.totals]

    features = [COLOR, *NUMERIC_FEATURES, ID]
    check_laws(
        lambda: CoMoments(features, fold=FOLD, fold_count=3, pairwise=True), make_batches(table), get_result
    )


def test_pairwise_pearson_treats_weights_as_repeated_rows(table):
    pearson, weight = compute_pairwise_pearson(
        scan_table(lambda: CoMoments(NUMERIC_FEATURES, pairwise=True), table).pool_folds()
    )
    rows = repeat_by_weight(table)[[*"abcdey"]]
    np.testing.assert_allclose(pearson, rows.corr(), atol=1e-12)
    np.testing.assert_allclose(weight, rows.notna().T.astype(int) @ rows.notna().astype(int))


def test_training_folds_are_imputed_with_their_own_means(table):
    state = scan_table(lambda: CoMoments(NUMERIC_FEATURES, fold=FOLD, fold_count=3), table)
    rows = repeat_by_weight(table).query("fold != 1")[[*"abcdey"]]
    np.testing.assert_allclose(
        compute_imputed_covariance(state.pool_folds([0, 2])), rows.fillna(rows.mean()).cov(ddof=0)
    )


def test_levels_are_inferred_or_given_and_an_id_is_dropped(table):
    inferred = scan_table(lambda: CoMoments([COLOR, ID]), table).pool_folds()
    assert inferred.rows.indicators == ((0, "blue"), (0, "green"), (0, "red"), (0, None))
    assert inferred.rows.high_cardinality == {1}
    given = scan_table(lambda: CoMoments([COLOR, ID], {"color": ["red"], "id": ["7"]}), table).pool_folds()
    assert given.rows.indicators == ((0, "red"), (0, None), (1, "7"))
    assert given.sums[0, given.rows.indicator_positions[0, "red"]] == pytest.approx(
        table.w[table.color == "red"].sum()
    )


def test_large_offsets_keep_precision_and_constants_have_no_correlation(table):
    small = np.arange(len(table)) % 4
    table = table.assign(a=1e9 + small, b=small, c=0.1, d=np.nan)
    state = scan_table(lambda: CoMoments(NUMERIC_FEATURES, pairwise=True), table, UNWEIGHTED)
    pearson, _ = compute_pairwise_pearson(state.pool_folds())
    np.testing.assert_allclose(pearson[0, [1, 5]], [1, np.corrcoef(small, table.y)[0, 1]], atol=1e-13)
    assert np.isnan(pearson[2:4]).all()


def test_slots_of_sparse_vectors_match_dense_columns(table, monkeypatch):
    monkeypatch.setattr(comoments, "_MAX_DENSE_VALUES", 100)
    table["v"] = [Vectors.sparse(9, {2: a, 7: c}) for a, c in zip(table.a, table.c, strict=True)]
    state = scan_table(lambda: CoMoments([Feature(f"v[{i}]", "v", slot=i) for i in (2, 7)]), table)
    np.testing.assert_allclose(
        compute_imputed_covariance(state.pool_folds()), repeat_by_weight(table)[[*"acy"]].cov(ddof=0)
    )


def test_oversized_matrix_is_rejected_by_the_constructor():
    with pytest.raises(SparkfsError, match=r"20,000 encoded columns is too large.*FilterSelector"):
        CoMoments([Feature(f"x{i}", f"x{i}") for i in range(20_000)])


@pytest.mark.parametrize("target", [TARGET, UNWEIGHTED])
def test_a_constant_stays_constant_when_batches_round_its_mean_differently(table, target):
    rng = np.random.default_rng(1)
    for value in rng.random(20):
        table = table.assign(a=value, c=np.where(table["d"].isna(), np.nan, value), w=rng.random(len(table)))
        moments = scan_table(lambda: CoMoments(NUMERIC_FEATURES, pairwise=True), table, target).pool_folds()
        assert np.isnan(compute_pairwise_pearson(moments)[0][[0, 2]]).all()
