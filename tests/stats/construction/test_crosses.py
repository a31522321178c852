import numpy as np
import pandas as pd
import pytest
from scipy.stats.contingency import association
from statsmodels.formula.api import ols

from sparkfs.stats.construction.crosses import compute_cross_score
from sparkfs.stats.tails import compute_chi2_log10p


def score_cross(a, b, y):
    table = np.zeros((3, a.max() + 1, b.max() + 1))
    for power in range(3):
        np.add.at(table[power], (a, b), y**power)
    return compute_cross_score(table, len(y))


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")  # some cells are empty
def test_gain_agrees_with_two_way_anova():
    rng = np.random.default_rng(0)
    a = rng.integers(0, 4, 500)
    b = np.minimum(a + rng.integers(0, 3, 500), 4)
    table = pd.DataFrame({"a": a, "b": b, "y": a + (a == b) * (a % 2) + rng.normal(size=500)})
    additive, crossed = (ols(f"y ~ C(a) {sign} C(b)", table).fit() for sign in "+*")
    score = score_cross(a, b, table["y"].to_numpy())
    assert score.dof == additive.df_resid - crossed.df_resid
    assert score.gain == pytest.approx(crossed.rsquared - additive.rsquared - score.dof / 500)
    assert score.cramers_v == pytest.approx(association(pd.crosstab(a, b).to_numpy()))


@pytest.mark.parametrize("rate", [0.003, 0.5])
def test_sparse_cells_do_not_inflate_the_false_positive_rate(rate):
    rng = np.random.default_rng(1)
    scores = [
        score_cross(*rng.geometric(0.3, (2, 3000)), (rng.random(3000) < rate) * 1.0) for _ in range(100)
    ]
    assert sum(compute_chi2_log10p(score.chi2, score.dof) < -2 for score in scores) <= 2
