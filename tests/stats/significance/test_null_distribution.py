from decimal import Decimal
from math import comb

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.cluster import expected_mutual_information as sklearn_expected_information

from sparkfs.stats.association.contingency import compute_table_scores
from sparkfs.stats.information import compute_mutual_information
from sparkfs.stats.significance.null_distribution import NullDistribution, compute_expected_mutual_information
from sparkfs.stats.tables import ContingencyTables
from tests.stats.examples import drop_empty, make_random_tables, tabulate_rows

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("classes", [2, 4])
def test_expectation_agrees_with_scikit_learn(classes):
    tables = [
        table for table in make_random_tables(5, class_count=classes) if min(drop_empty(table).shape) > 1
    ]
    nats = [sklearn_expected_information(drop_empty(table), table.sum()) for table in tables]
    assert_allclose(
        compute_expected_mutual_information(ContingencyTables.stack(tables)) * np.log(2), nats, rtol=1e-9
    )


@pytest.mark.parametrize(
    ("size", "successes", "total"),
    [
        (3, 100, 10**9),
        (398, 500, 1000),
        (400, 500, 1000),
        (402, 10**5, 2 * 10**5),
        (1, 200, 401),
        (2, 201, 403),
    ],
)
def test_expectation_agrees_with_exact_arithmetic(size, successes, total):
    nats = Decimal(0)
    for x in range(min(size, successes) + 1):
        probability = Decimal(comb(successes, x) * comb(total - successes, size - x)) / comb(total, size)
        cells = [x, size - x, successes - x, total - size - successes + x]
        margins = [row * column for row in (size, total - size) for column in (successes, total - successes)]
        terms = (n * (Decimal(n * total) / m).ln() for n, m in zip(cells, margins, strict=True) if n)
        nats += probability * sum(terms) / total
    tables = ContingencyTables.stack([[[0, size], [successes, total - size - successes]]])
    assert_allclose(compute_expected_mutual_information(tables) * np.log(2), float(nats), rtol=1e-10)


def test_a_billion_rows_reach_the_chi_square_limit():
    assert_allclose(NullDistribution(ContingencyTables.stack([np.full((10, 2), 5e7)])).mean, 9, rtol=1e-7)


@pytest.mark.parametrize("classes", [2, 50])
@pytest.mark.parametrize("skew", [None, 0.5, 4])
def test_an_id_scores_zero_under_any_weights(classes, skew):
    rng = np.random.default_rng(6)
    labels = rng.integers(0, classes, 2000)
    weights = skew and rng.lognormal(0, skew, 2000) * (1 + 9 * (labels == 0))
    scores = compute_table_scores(tabulate_rows(np.arange(2000), labels, weights))
    assert abs(scores["adjusted_mutual_info"][0]) < 1e-12
    assert scores["log10p"][0] > -0.5


@pytest.mark.parametrize("levels", [5, 300])
def test_weighted_expectation_is_near_the_permutation_mean_and_not_below(levels):
    rng = np.random.default_rng(7)
    tables = tabulate_rows(
        rng.integers(0, levels, 1000), rng.integers(0, 2, (400, 1000)), rng.exponential(1, 1000)
    )
    assert (
        0.95
        < compute_expected_mutual_information(tables).mean() / compute_mutual_information(tables).mean()
        < 1.15
    )


@pytest.mark.parametrize("shares", [[0.98, 0.02], [0.9, 0.07, 0.03]])
@pytest.mark.parametrize("levels", [3, 100, 800])
def test_noise_scores_zero_under_weights_that_balance_the_classes(levels, shares):
    rng = np.random.default_rng(22)
    labels = rng.permuted(np.tile(rng.choice(len(shares), 2000, p=shares), (300, 1)), axis=1)
    tables = tabulate_rows(rng.integers(0, levels, 2000), labels, 1 / np.array(shares)[labels])
    permuted_information = compute_mutual_information(tables)
    error = 4 * permuted_information.std() / np.sqrt(len(permuted_information))
    assert_allclose(
        compute_expected_mutual_information(tables), permuted_information.mean(), atol=error, rtol=0.005
    )
