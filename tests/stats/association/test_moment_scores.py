import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from sparkfs.stats.association.moment_scores import (
    compute_anova_f,
    compute_pearson,
    compute_regression_f,
    compute_welch_t,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def compute_group_moments(groups, weight=None):
    rows = [(len(g), np.mean(g), np.var(g) * len(g)) if len(g) else (0, np.nan, np.nan) for g in groups]
    count, mean, m2 = np.array(rows).T[:, None]
    return (
        (count, None, mean, m2) if weight is None else (count * weight, count * weight**2, mean, m2 * weight)
    )


@pytest.mark.parametrize("weight", [None, 1e-4, 300.0])
def test_f_and_t_agree_with_scipy_at_any_constant_weight(weight):
    rng = np.random.default_rng(19)
    groups = [rng.normal(0, 1, 30), rng.normal(1, 3, 8), rng.normal(0.5, 1, 50)]
    f, log10p = compute_anova_f(*compute_group_moments([[], *groups], weight))
    assert_allclose([f[0], 10 ** log10p[0]], stats.f_oneway(*groups), rtol=1e-10)
    expected = stats.ttest_ind(*groups[:2], equal_var=False)[0]
    assert_allclose(compute_welch_t(*compute_group_moments(groups[:2], weight), 0), expected, rtol=1e-10)


def test_correlation_and_its_f_agree_with_scipy():
    x, y = np.random.default_rng(20).normal(size=(2, 40))
    sums = np.cov(x, x + y)[:, :, None]
    r = compute_pearson(sums[0, 0], sums[1, 1], sums[0, 1])
    assert_allclose(
        [r[0], 10 ** compute_regression_f(r, np.array([40]))[1][0]], stats.pearsonr(x, x + y), rtol=1e-10
    )


@pytest.mark.parametrize("groups", [[[0.1] * 3, [0.1] * 7], [[1, 2], []], [[], []], [[1], [2]]])
def test_undefined_scores_are_nan(groups):
    assert np.isnan(
        [*compute_anova_f(*compute_group_moments(groups)), compute_welch_t(*compute_group_moments(groups), 1)]
    ).all()


def test_perfect_fits_rank_first_and_constants_have_no_correlation():
    assert np.ravel(compute_anova_f(*compute_group_moments([[1, 1], [2, 2]]))).tolist() == [np.inf, -np.inf]
    assert np.ravel(compute_regression_f(np.array([-1.0]), np.array([5]))).tolist() == [np.inf, -np.inf]
    assert np.isnan(compute_pearson(np.zeros(1), np.ones(1), np.zeros(1))).all()


@pytest.mark.parametrize("name", ["SiRstv", "AtmWtAg", "SmLs04", "SmLs07"])
def test_f_reaches_the_certified_digits(shared_data, name):
    answer = json.loads((shared_data / "answers.json").read_text())[f"nist_anova_{name}"]
    data = pd.read_csv(shared_data / answer["file"], float_precision="round_trip")
    groups = [group.to_numpy() for _, group in (data.y - data.y[0]).groupby(data.group)]
    digits = answer["digits_float64_can_reach"]
    assert_allclose(
        compute_anova_f(*compute_group_moments(groups))[0], answer["published"]["F"], rtol=10.0**-digits
    )
