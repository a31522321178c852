from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from sparkfs.search.error_rates import passes_fdr
from sparkfs.stats.information import compute_mutual_information
from sparkfs.stats.significance.independence import compute_independence_log10p
from sparkfs.stats.tables import ContingencyTables
from sparkfs.stats.tails import compute_chi2_log10p
from tests.stats.examples import drop_empty, make_random_tables, tabulate_rows

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def stack_tables(counts):
    features, rows, classes = counts.shape
    return ContingencyTables(np.arange(features + 1) * rows, counts.reshape(-1, classes).astype(float))


def compute_max_size_ratio(sizes, positives):
    """Return the largest P(p <= alpha) / alpha, for alpha up to 0.1, over all tables with these margins."""
    small_level_hits = np.array(list(product(*(range(min(size, positives, 30) + 1) for size in sizes[1:]))))
    hits = np.column_stack([positives - small_level_hits.sum(axis=1), small_level_hits])
    hits = hits[(hits[:, 0] >= 0) & (hits[:, 0] <= sizes[0])]
    counts = np.stack([np.array(sizes) - hits, hits], axis=2)
    return compute_size_ratio(counts, 0)


def compute_max_size_ratio_of_many_levels(large_level_size, singleton_count, pair_count, positives):
    """Return that ratio for one large level and many of one or two rows, enumerating patterns by count."""
    counts, log_multiplicities = [], []
    for positive_singletons, mixed_pairs, positive_pairs in product(
        *(range(min(n, positives) + 1) for n in (singleton_count, pair_count, pair_count))
    ):
        remaining_positives = positives - positive_singletons - mixed_pairs - 2 * positive_pairs
        if 0 <= remaining_positives <= large_level_size and mixed_pairs + positive_pairs <= pair_count:
            pattern_counts = np.array(
                [
                    1,
                    singleton_count - positive_singletons,
                    positive_singletons,
                    pair_count - mixed_pairs - positive_pairs,
                    mixed_pairs,
                    positive_pairs,
                ]
            )
            large_level = [large_level_size - remaining_positives, remaining_positives]
            patterns = [large_level, [1, 0], [0, 1], [2, 0], [1, 1], [0, 2]]
            counts.append(np.repeat(patterns, pattern_counts, axis=0))
            log_multiplicities.append(-special.gammaln(pattern_counts + 1).sum())
    return compute_size_ratio(np.array(counts), np.array(log_multiplicities))


def compute_size_ratio(counts, log_multiplicities):
    log_mass = log_multiplicities - special.gammaln(counts + 1).sum(axis=(1, 2))
    log10p = compute_independence_log10p(stack_tables(counts))
    order = np.argsort(log10p)
    exact_log10p = (np.logaddexp.accumulate(log_mass[order]) - special.logsumexp(log_mass)) / np.log(10)
    return 10 ** (exact_log10p - log10p[order])[log10p[order] <= -1].max(initial=-np.inf)


def assert_valid_p_values(log10p):
    for alpha in (0.05, 0.01, 0.001, 1e-5):
        assert (log10p <= np.log10(alpha)).sum() <= stats.binom.isf(0.001, len(log10p), alpha), alpha


def test_two_by_two_is_fishers_test():
    tables = [table for table in make_random_tables(8, 300, max_rows=3) if drop_empty(table).shape == (2, 2)]
    tables += [np.array([[a, 0, 6 - a], [6 - a, 0, a]]) for a in range(7)]
    tables += [np.array([[2_500_000, 0, 1_503_000], [2_500_000, 0, 1_500_000]])]
    expected = [stats.fisher_exact(drop_empty(table))[1] for table in tables]
    assert_allclose(
        10 ** compute_independence_log10p(ContingencyTables.stack(tables)), expected, rtol=1e-7, atol=1e-300
    )


def test_fishers_test_does_not_underflow():
    exact = (np.log(2) + 2 * special.gammaln(5e8 + 1) - special.gammaln(1e9 + 1)) / np.log(10)
    assert_allclose(
        compute_independence_log10p(ContingencyTables.stack([np.eye(2) * 5e8])), exact, rtol=1e-12
    )


@pytest.mark.parametrize(
    ("sizes", "positives"),
    [
        ((999_998, 1, 1), 100),
        ((999_900, 90, 9, 1), 100),
        ((999_985, 5, 5, 5), 100),
        ((970_000, 20_000, 9_000, 1_000), 100),
        ((999_990, *[1] * 10), 100),
        ((499_970, 20, 7, 3), 250_000),
        ((499_970, 20, 7, 3), 50_000),
        ((10, 5, 5), 10),
        ((7, 7, 6), 7),
        ((4, 4, 4, 4, 4), 10),
        ((2,) * 10, 10),
        ((3,) * 7, 9),
        ((30, 30, 30), 30),
        ((1000,) * 6, 3),
    ],
)
def test_exact_size_is_within_the_level_throughout_the_tail(sizes, positives):
    assert compute_max_size_ratio(sizes, positives) <= 1


@pytest.mark.parametrize(
    "margins",
    [(0, 40, 40, 60), (0, 0, 200, 200), (0, 300, 300, 10), (10**5, 200, 50, 10), (300, 100, 100, 15)],
)
def test_exact_size_is_within_the_level_with_many_small_levels(margins):
    assert compute_max_size_ratio_of_many_levels(*margins) <= 1


def test_sparse_noise_against_a_rare_label_is_not_significant():
    rng = np.random.default_rng(9)
    rows = rng.poisson(rng.pareto(1, (2**16, 1)).clip(0, 2000) * [5, 1, 0.2])
    hits = rng.binomial(rows, 1e-4)
    rows, hits = (np.column_stack([total - n.sum(axis=1), n]) for total, n in ((10**6, rows), (100, hits)))
    log10p = compute_independence_log10p(stack_tables(np.stack([rows - hits, hits], axis=2)))
    assert_valid_p_values(log10p)
    assert not passes_fdr(log10p, 0.05).any()


@pytest.mark.parametrize(
    ("levels", "rows", "shares", "skew", "trials"),
    [
        (300, 600, [0.5, 0.5], None, 1000),
        (300, 600, [0.98, 0.02], None, 1000),
        (100, 250, [0.2] * 5, None, 1000),
        (3, 1500, [0.001] * 1000, None, 200),
        (4, 20, [0.5, 0.3, 0.2], None, 5000),
        (2, 300, [0.9, 0.1], 2, 2000),
        (10, 500, [0.5, 0.5], 2, 1000),
        (150, 300, [0.7, 0.3], 1, 500),
    ],
)
def test_p_values_are_valid_on_simulated_noise(levels, rows, shares, skew, trials):
    rng = np.random.default_rng(10)
    labels = rng.choice(len(shares), (trials, rows), p=shares)
    weights = skew and rng.lognormal(0, skew, labels.shape)
    assert_valid_p_values(
        compute_independence_log10p(tabulate_rows(rng.integers(0, levels, rows), labels, weights))
    )


def test_p_values_are_invariant_to_class_weights():
    tables = ContingencyTables.stack(make_random_tables(11))
    weights = np.array([1, 100, 0.3])
    weighted = ContingencyTables(tables.starts, tables.counts * weights, tables.counts * weights**2)
    assert_allclose(
        compute_independence_log10p(weighted), compute_independence_log10p(tables), rtol=1e-9, atol=1e-12
    )


def test_one_heavy_row_counts_as_one_row():
    counts, squared_weights = np.array([[1e6, 99], [50, 1000]]), np.array([[1e6, 99], [50, 1e6]])
    # The probability that the one heavy row falls among 51 of a million.
    assert compute_independence_log10p(ContingencyTables.stack([counts], [squared_weights]))[
        0
    ] == pytest.approx(np.log10(51e-6), abs=0.1)


def test_power_is_near_the_g_tests_on_ordinary_tables():
    rng = np.random.default_rng(12)
    hits = rng.binomial(200, np.linspace(0.24, 0.36, 10), (2000, 10))
    tables = stack_tables(np.stack([200 - hits, hits], axis=2))
    g_test_log10p = compute_chi2_log10p(2 * np.log(2) * 2000 * compute_mutual_information(tables), 9)
    assert (compute_independence_log10p(tables) < -2).mean() > (g_test_log10p < -2).mean() - 0.03 > 0.3


@pytest.mark.parametrize("classes", [2, 200])
def test_a_mostly_empty_table_can_still_be_significant(classes):
    rng = np.random.default_rng(13)
    levels = rng.integers(0, 2000, 6000)
    labels = np.where(rng.random(6000) < 0.4, levels % classes, rng.integers(0, classes, 6000))
    assert compute_independence_log10p(tabulate_rows(levels, labels))[0] < -7
