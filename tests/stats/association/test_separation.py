import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import roc_auc_score

from sparkfs.stats.association.separation import (
    compute_auc_and_ks,
    compute_bi_normal_separation,
    compute_information_value,
    compute_population_stability,
    compute_spearman,
    compute_weight_of_evidence,
)
from sparkfs.stats.tables import ContingencyTables
from tests.stats.examples import (
    apply_constant_weight,
    drop_empty,
    expand_to_rows,
    make_random_tables,
    tabulate_rows,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_information_value_is_the_symmetric_divergence():
    tables = [table + 1 for table in make_random_tables(14, class_count=2)]
    expected = [stats.entropy(*table.T) + stats.entropy(*table.T[::-1]) for table in tables]
    stack = ContingencyTables.stack(tables)
    assert_allclose(compute_information_value(stack, 1), expected, rtol=1e-9, atol=1e-15)
    assert_allclose(
        compute_population_stability(*stack.counts.T, stack.starts), expected, rtol=1e-9, atol=1e-15
    )


def test_smoothing_touches_only_bins_with_one_class_and_keeps_their_sign():
    tables = ContingencyTables.stack([[[899, 4], [100, 0], [1, 0], [0, 0], [0, 6]]])
    expected = np.log([0.4 / 0.899, 1 / 3, 1 / 1.02, 1, 1201])
    assert_allclose(compute_weight_of_evidence(tables, 1), expected, rtol=1e-12)
    assert_allclose(compute_weight_of_evidence(apply_constant_weight(tables, 1e-3), 0), -expected, rtol=1e-12)


def test_an_absent_class_scores_zero():
    tables = ContingencyTables.stack([[[5, 0], [3, 0], [0, 0]], [[0, 0]]])
    assert compute_information_value(tables, 1).tolist() == [0, 0]
    assert compute_bi_normal_separation(tables, 1, np.array([True, False])).tolist() == [0, 0]


@pytest.mark.parametrize("ordered", [True, False])
def test_bns_is_that_of_the_best_split(ordered):
    tables = [table for table in make_random_tables(15, class_count=2) if table.sum(axis=0).all()]
    expected = []
    for table in tables:
        cumulative_counts = [table[:stop].sum(axis=0) for stop in range(len(table))]
        splits = (
            np.array(cumulative_counts + [counts + table[-1] for counts in cumulative_counts])
            if ordered
            else table
        )
        expected.append(
            np.abs(np.diff(stats.norm.ppf((splits / table.sum(axis=0)).clip(0.0005, 0.9995)))).max()
        )
    result = compute_bi_normal_separation(ContingencyTables.stack(tables), 1, np.full(len(tables), ordered))
    assert_allclose(result, expected, rtol=1e-9, atol=1e-12)


def compute_quantile_codes(values, bins):
    return values.argsort().argsort() * bins // len(values)


def test_auc_and_ks_are_exact_with_a_value_per_cell():
    tables = make_random_tables(16, class_count=2)
    scores = compute_auc_and_ks(ContingencyTables.stack(tables), 0)
    for table, auc, ks in zip(tables, scores["auc"], scores["ks"], strict=True):
        x, y = expand_to_rows(table)
        if table.sum(axis=0).all():
            assert auc == pytest.approx(roc_auc_score(y == 0, x), abs=1e-12)
            cdf_differences = [(x[y == 0] <= value).mean() - (x[y == 1] <= value).mean() for value in set(x)]
            assert ks == pytest.approx(np.abs(cdf_differences).max(), abs=1e-12)
        else:
            assert np.isnan([auc, ks]).all()


@pytest.mark.parametrize("classes", [2, 10])
def test_spearman_is_exact_with_a_value_per_cell(classes):
    tables = make_random_tables(17, class_count=classes)
    for table, rho in zip(tables, compute_spearman(ContingencyTables.stack(tables)), strict=True):
        expected = stats.spearmanr(*expand_to_rows(table))[0] if min(drop_empty(table).shape) > 1 else np.nan
        assert rho == pytest.approx(expected, abs=1e-12, nan_ok=True)


@pytest.mark.parametrize("strength", [0.1, 1, 100])
def test_rank_statistics_have_the_stated_accuracy_on_cells_of_half_a_percent(strength):
    rng = np.random.default_rng(18)
    x = rng.normal(size=50_000)
    y = strength * x + rng.normal(size=len(x))
    codes, positive = compute_quantile_codes(x, 200), y > 0.3
    cells = tabulate_rows(codes, positive.astype(int))
    scores = compute_auc_and_ks(cells, 1)
    assert scores["auc"][0] == pytest.approx(roc_auc_score(positive, x), abs=1e-4)
    assert scores["ks"][0] == pytest.approx(stats.ks_2samp(x[positive], x[~positive])[0], abs=0.005)
    assert compute_spearman(cells)[0] == pytest.approx(stats.spearmanr(x, positive)[0], abs=1e-4)
    deciles = tabulate_rows(codes, compute_quantile_codes(y, 10))
    assert compute_spearman(deciles)[0] == pytest.approx(stats.spearmanr(x, y)[0], abs=0.01)
