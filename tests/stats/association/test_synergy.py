import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import entropy

from sparkfs.stats.association.synergy import compute_adjusted_joint_information, compute_synergy_log10p

SAMPLE_COUNT = 1500


def make_distribution(levels, dependence=0.0, a=0.0, b=0.0, xor=0.0, base=0.0):
    """Return the distribution of (A, B, Y), with `dependence` between A and B and a logistic label."""
    values = np.linspace(-1, 1, levels)
    pair = np.exp(dependence * np.outer(values, values))
    rate = expit(base + a * values[:, None] + b * values + xor * np.sign(np.outer(values, values)))
    return np.stack([pair * (1 - rate), pair * rate], axis=2) / pair.sum()


def compute_true_gain(probabilities):
    def compute_marginal_entropy(*summed_axes):
        return entropy(probabilities.sum(axis=summed_axes).ravel(), base=2)

    two_way = sum(compute_marginal_entropy(axis) for axis in range(3))
    one_way = sum(compute_marginal_entropy(*axes) for axes in ((0, 1), (0, 2), (1, 2)))
    return two_way - one_way - compute_marginal_entropy()


def make_zero_gain_distribution(levels, a, b):
    """Return a distribution with two relevant features, whose correlation makes the gain exactly 0."""
    root = brentq(lambda dependence: compute_true_gain(make_distribution(levels, dependence, a, b)), 0, 3)
    return make_distribution(levels, root, a, b)


def compute_gain_and_log10p(counts, squared_weights=None):
    def compute_marginal_information(axis):
        return compute_adjusted_joint_information(
            *(None if sums is None else sums.sum(axis, keepdims=True) for sums in (counts, squared_weights))
        )

    gain = (
        compute_adjusted_joint_information(counts, squared_weights)
        - compute_marginal_information(0)
        - compute_marginal_information(1)
    )
    return gain, compute_synergy_log10p(counts, squared_weights, gain)


def sample_tables(probabilities, rows, sample_count=SAMPLE_COUNT):
    counts = np.random.default_rng(0).multinomial(rows, probabilities.ravel(), sample_count)
    return counts.T.reshape(*probabilities.shape, sample_count).astype(float)


@pytest.mark.parametrize("rows", [40, 3000, 100_000])
@pytest.mark.parametrize(
    "probabilities",
    [
        make_distribution(2),
        make_distribution(4),
        make_distribution(4, a=4),
        make_distribution(4, dependence=5),
        make_distribution(2, 3, 2, 2),
        make_distribution(4, 1, 2, base=-6),
    ]
    + [make_zero_gain_distribution(*case) for case in ((2, 1, 1), (2, 0.3, 0.3), (4, 4, 1))],
)
def test_the_test_holds_its_level_where_there_is_no_gain(probabilities, rows):
    assert compute_true_gain(probabilities) < 1e-9
    log10p = compute_gain_and_log10p(sample_tables(probabilities, rows))[1]
    for level in (0.05, 0.005):
        assert np.mean(log10p < np.log10(level)) <= level + 3.5 * np.sqrt(level / SAMPLE_COUNT)


@pytest.mark.parametrize(("levels", "xor", "rows"), [(2, 6, 40), (4, 2, 200), (4, 0.1, 40_000)])
def test_xor_is_significant(levels, xor, rows):
    _, log10p = compute_gain_and_log10p(sample_tables(make_distribution(levels, xor=xor), rows, 50))
    assert np.median(log10p) < -7


@pytest.mark.parametrize(
    "probabilities", [make_distribution(4), make_distribution(4, xor=0.5), make_distribution(4, 2, 1, 1)]
)
def test_the_gain_is_unbiased(probabilities):
    assert compute_gain_and_log10p(sample_tables(probabilities, 1000))[0].mean() == pytest.approx(
        compute_true_gain(probabilities), abs=0.001
    )


def test_results_are_invariant_to_weight_scale():
    counts = sample_tables(make_distribution(4, xor=0.5), 1000, 20)
    np.testing.assert_allclose(
        compute_gain_and_log10p(counts * 50, counts * 2500), compute_gain_and_log10p(counts), rtol=1e-6
    )


def test_p_values_are_multiplied_by_the_test_count():
    counts = sample_tables(make_distribution(2, xor=0.2), 1000, 50)
    gain, log10p = compute_gain_and_log10p(counts)
    np.testing.assert_allclose(compute_synergy_log10p(counts, None, gain, 100), np.minimum(log10p + 2, 0))
