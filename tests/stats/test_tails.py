import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from sparkfs.stats.tails import compute_chi2_log10p, compute_f_log10p, compute_t_log10p

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
LN10 = np.log(10)


@pytest.mark.parametrize("dof", [1, 2, 3.5, 9, 1000, 2e6])
def test_tails_agree_with_scipy_until_it_underflows(dof):
    p = np.array([0.999, 0.5, 0.05, 1e-10, 1e-100, 1e-249, 1e-251, 1e-290])
    x = stats.chi2.isf(p, dof)
    assert_allclose(compute_chi2_log10p(x, dof), np.log10(stats.chi2.sf(x, dof)), rtol=1e-9)
    f = np.geomspace(0.9, 2000, 400)
    for df2 in (3, 200.5, 1e5):
        p = stats.f.sf(f, dof, df2)
        assert_allclose(
            compute_f_log10p(f, dof, df2)[p > 1e-270], np.log10(p[p > 1e-270]), rtol=1e-8, atol=1e-13
        )
    t = np.array([-30, -2, 0, 0.1, 5])
    assert_allclose(compute_t_log10p(t, dof), np.log10(2 * stats.t.sf(np.abs(t), dof)), rtol=1e-9)


def test_far_tails_agree_with_closed_forms():
    x = np.geomspace(10, 1e9, 50)
    k = np.arange(50)[:, None]
    poisson = special.logsumexp(k * np.log(x / 2) - special.gammaln(k + 1), axis=0) - x / 2
    assert_allclose(compute_chi2_log10p(x, 100), poisson / LN10, rtol=1e-10, atol=1e-13)
    for df2 in (10, 1e4, 1e9):
        # With 4 numerator degrees of freedom, the incomplete beta function has two terms.
        odds = 4 * x / df2
        exact = -df2 / 2 * np.log1p(odds) + np.log1p(df2 / 2 * odds / (1 + odds))
        assert_allclose(compute_f_log10p(x, 4, df2), exact / LN10, rtol=1e-8)


def test_edge_values():
    assert compute_chi2_log10p([0, 0, np.inf, np.inf], [0, 1, 1, 4]).tolist() == [0, 0, -np.inf, -np.inf]
    assert compute_f_log10p([0, np.inf], 2, 5).tolist() == [0, -np.inf]
    assert np.isnan(
        [compute_chi2_log10p(np.nan, 3), compute_f_log10p(np.nan, 1, 2), compute_f_log10p(2, 1, 0)]
    ).all()
