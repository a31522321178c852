from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import mutual_info_score

from sparkfs.stats.association.contingency import compute_table_scores
from sparkfs.stats.information import compute_feature_entropy, compute_mutual_information
from sparkfs.stats.tables import ContingencyTables, divide_or_zero
from tests.stats.examples import apply_constant_weight, drop_empty, make_random_tables, tabulate_rows

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def compute_reference_scores(table):
    chi2, _, dof, _ = stats.chi2_contingency(table, correction=False)
    bits = mutual_info_score(None, None, contingency=table) / np.log(2)
    rows, classes = table.sum(axis=1), table.sum(axis=0)
    impurities = [1 - ((counts / counts.sum()) ** 2).sum() for counts in (classes, *table)]
    return {
        "chi2": chi2,
        "chi2_dof": dof,
        "cramers_v": stats.contingency.association(table),
        "mutual_info": bits,
        "symmetric_uncertainty": 2 * bits / (stats.entropy(rows, base=2) + stats.entropy(classes, base=2)),
        "gain_ratio": bits / stats.entropy(rows, base=2),
        "gini_gain": impurities[0] - np.average(impurities[1:], weights=rows),
    } | ({"chi2_log10p": np.log10(stats.chi2.sf(chi2, dof))} if chi2 < 1000 else {})


@pytest.mark.parametrize("classes", [2, 5])
def test_scores_agree_with_scipy_and_scikit_learn(classes):
    tables = make_random_tables(1, class_count=classes) * 2
    scores = compute_table_scores(ContingencyTables.stack(tables))
    for index, table in enumerate(map(drop_empty, tables)):
        expected = compute_reference_scores(table) if min(table.shape) > 1 else dict.fromkeys(scores, 0)
        assert {name: scores[name][index] for name in expected} == pytest.approx(expected, 1e-9, 1e-14)


def test_no_features_give_empty_scores():
    assert {len(values) for values in compute_table_scores(ContingencyTables.stack([])).values()} == {0}


def test_tiny_information_on_a_billion_rows_is_accurate():
    table = np.array([[300_000_400, 199_999_703], [299_999_511, 200_000_390]])
    cells = np.array([[Decimal(int(count)) for count in row] for row in table])
    expected = np.outer(cells.sum(axis=1), cells.sum(axis=0)) / cells.sum()
    nats = sum(x * (x / m).ln() for x, m in zip(cells.flat, expected.flat, strict=True)) / cells.sum()
    assert_allclose(
        compute_mutual_information(ContingencyTables.stack([table])), float(nats) / np.log(2), rtol=1e-9
    )


@pytest.mark.parametrize("weight", [1e-6, 0.1, 1.0, 7e5])
def test_scores_are_invariant_to_a_constant_weight(weight):
    tables = ContingencyTables.stack([*make_random_tables(2), np.zeros((2, 3))])
    weighted = compute_table_scores(apply_constant_weight(tables, weight))
    for name, values in compute_table_scores(tables).items():
        assert_allclose(weighted[name], values, rtol=1e-9, atol=1e-12, err_msg=name)


def test_weights_repeat_rows_for_effects_and_use_the_effective_size_for_tests():
    rng = np.random.default_rng(3)
    weights = rng.integers(1, 9, 500).astype(float)
    tables = tabulate_rows(rng.integers(0, 4, 500), rng.integers(0, 3, 500), weights)
    scores, repeated = compute_table_scores(tables), compute_reference_scores(tables.counts.astype(int))
    assert_allclose(scores["mutual_info"], repeated["mutual_info"], rtol=1e-9)
    assert_allclose(scores["cramers_v"], repeated["cramers_v"], rtol=1e-9)
    assert_allclose(scores["chi2"], repeated["chi2"] * weights.sum() / (weights**2).sum(), rtol=1e-9)


def test_scores_of_a_table_larger_than_a_block_are_independent_of_its_neighbors():
    large_table = np.random.default_rng(4).poisson(0.7, (3000, 40))
    single_scores, stacked_scores = (
        compute_table_scores(ContingencyTables.stack([large_table])),
        compute_table_scores(ContingencyTables.stack([large_table[:9], large_table, large_table[:2]])),
    )
    assert_allclose(single_scores["chi2"], compute_reference_scores(large_table)["chi2"], rtol=1e-9)
    for name, values in single_scores.items():
        assert_allclose(stacked_scores[name][1], values[0], rtol=1e-9, err_msg=name)


def test_information_matches_the_published_values_for_colon(shared_data):
    data = pd.read_csv(shared_data / "colon.csv")
    labels = pd.factorize(data.pop("class"))[0]
    bits = np.sort(compute_mutual_information(tabulate_rows(data.to_numpy().T + 2, labels)))[::-1]
    expected = [0.375, 0.337, 0.321, 0.309, 0.304, 0.304, 0.28, 0.269, 0.269, 0.269]
    assert bits[:10].round(3).tolist() == expected


@given(st.integers(0, 10**6), st.integers(1, 40), st.sampled_from([0.1, 2, 8]))
def test_weighted_scores_are_finite_and_ignore_the_scale_of_the_weights(seed, rows, skew):
    rng = np.random.default_rng(seed)
    levels, labels = rng.integers(0, rng.integers(1, 6, (30, 1)), (30, rows)), rng.integers(0, 3, rows)
    weights = rng.lognormal(0, skew, rows) * (rng.random(rows) > 0.1)
    tables = tabulate_rows(levels, labels, weights)
    scores = compute_table_scores(tables)
    scaled = compute_table_scores(tabulate_rows(levels, labels, weights * 1234.5))
    # An entropy has an absolute rounding error of about 1e-16, which a ratio divides by that entropy.
    ratio_error = divide_or_zero(1e-15, compute_feature_entropy(tables))
    for name, values in scores.items():
        assert np.isfinite(values).all(), name
        atol = 1e-7 + ratio_error if name in ("gain_ratio", "symmetric_uncertainty") else 1e-7
        assert np.isclose(scaled[name], values, rtol=1e-7, atol=atol).all(), name
