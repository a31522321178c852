import numpy as np
import pytest
import statsmodels.api as sm

from sparkfs.stats.significance.score_tests import (
    compute_joint_score_test_log10p,
    compute_score_test_log10p,
    is_global_null_rejected,
)


def test_score_test_agrees_with_the_t_test_of_an_added_term():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(4, 5000)) + rng.normal(size=5000)).astype(np.float32)
    y = x[0] + 0.04 * x[1] + rng.normal(size=5000)
    residuals = sm.OLS(y, sm.add_constant(x[0])).fit().resid
    log10p = compute_score_test_log10p(x[:1], x[1:], residuals[:, None], np.ones(5000), np.ones(3))
    expected = [sm.OLS(y, sm.add_constant(x[[0, added]].T)).fit().pvalues[-1] for added in (1, 2, 3)]
    np.testing.assert_allclose(log10p, np.log10(expected), rtol=0.08)


def run_joint_test(covariates, candidates, y):
    residuals = sm.OLS(y, sm.add_constant(covariates.T)).fit().resid
    return compute_joint_score_test_log10p(covariates, candidates, residuals[:, None], np.ones(len(y)), 1.0)


def test_the_joint_test_of_one_feature_is_the_robust_score_test():
    x = np.random.default_rng(0).normal(size=(3, 2000))
    covariates, candidate, y = x[:1], x[1] + x[0], x[0] + 0.1 * x[1] + x[2]
    restricted, full = (
        sm.add_constant(columns) for columns in (covariates.T, np.c_[covariates.T, candidate])
    )
    expected = sm.OLS(y, full).fit(cov_type="HC0").compare_lm_test(sm.OLS(y, restricted).fit())[1]
    assert run_joint_test(covariates, candidate[None], y) == pytest.approx(np.log10(expected), rel=0.01)


@pytest.mark.parametrize("shared", [0, 1])
def test_the_joint_test_holds_its_level_on_correlated_features_and_a_rare_label(shared):
    rng, rejections = np.random.default_rng(shared), []
    for _ in range(400):
        x = rng.normal(size=(31, 1000)) + shared * rng.normal(size=1000)
        rejections.append(run_joint_test(x[:1], x[1:], 1.0 * (rng.random(1000) < 0.05)) < np.log10(0.05))
    assert 0.01 < np.mean(rejections) < 0.075


def test_global_test_holds_its_level_on_correlated_sparse_and_missing_values():
    rejection_count = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(30, 1)) + rng.normal(size=(30, 12))
        x[:, :4] = x[:, :4] > 2
        x[rng.random(30) < 0.3, 5] = np.nan
        rejection_count += is_global_null_rejected(
            x, np.eye(3)[rng.choice(3, 30, p=[0.7, 0.2, 0.1])], 0.2, seed
        )
    assert 22 <= rejection_count <= 55  # the mean is 40 and the standard deviation 6


def test_global_test_detects_weak_associations_under_a_shared_factor():
    rng = np.random.default_rng(0)
    y = np.arange(40.0)[:, None] % 2
    x = 2 * rng.normal(size=(40, 1)) + rng.normal(size=(40, 500)) + 0.8 * y * (np.arange(500) < 50)
    assert is_global_null_rejected(x, y, 0.005, 0)


def test_global_null_is_not_rejected_for_constants():
    y = np.arange(20.0)[:, None] % 2
    assert not is_global_null_rejected(np.ones((20, 3)), y, 0.5, 0)
    assert not is_global_null_rejected(y, np.ones((20, 1)), 0.5, 0)
