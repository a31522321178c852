import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.feature_selection import RFE
from sklearn.linear_model import LinearRegression
from statsmodels.stats.outliers_influence import variance_inflation_factor

from sparkfs.search.importance import eliminate_recursively, run_boruta
from sparkfs.search.pruning import drop_derived_features
from sparkfs.stats.linear.collinearity import RidgeVifs


def test_elimination_agrees_with_scikit_learn():
    x, y = load_diabetes(return_X_y=True)
    path = list(
        eliminate_recursively(lambda kept: np.abs(LinearRegression().fit(x[:, kept], y).coef_), 10, [], 3, 0)
    )
    reference = RFE(LinearRegression(), n_features_to_select=3).fit(x, y)
    assert path[-1][0] == reference.get_support(indices=True).tolist()


def test_a_round_drops_a_share_but_never_a_forced_feature():
    path = [kept for kept, _ in eliminate_recursively(lambda kept: np.array(kept, float), 10, [0], 2, 0.5)]
    assert path == [list(range(10)), [0, 6, 7, 8, 9], [0, 8, 9], [0, 9]]


def test_linear_combinations_are_dropped_and_their_terms_kept():
    rng = np.random.default_rng(0)
    terms = rng.normal(size=(500, 5))
    x = np.hstack([terms @ rng.uniform(0.5, 1, (5, 4)), terms])
    assert drop_derived_features(RidgeVifs(np.corrcoef(x.T)), 0) == [4, 5, 6, 7, 8]
    kept = drop_derived_features(RidgeVifs(np.corrcoef(x.T)), 1)
    assert (kept[0], len(kept)) == (0, 5)
    assert max(variance_inflation_factor(x[:, kept] - x[:, kept].mean(0), index) for index in range(5)) < 11


def test_boruta_confirms_rejects_or_leaves_undecided():
    def run_rounds(features, rounds):
        return [(np.array([1.0, 0.0, round_index % 2, 0.0])[features], 0.5) for round_index in rounds]

    result = run_boruta(run_rounds, 4, [3], alpha=0.05, max_rounds=22)
    assert result.confirmed.tolist() == [True, False, False, True]
    assert result.rejected.tolist() == [False, True, False, False]
    # Rounds run in batches of four, and 0.5 ** 8 is the first such p-value below 0.05 / 4.
    assert result.round_counts.tolist() == [22, 8, 22, 22]
    assert result.hit_counts.tolist() == [22, 0, 11, 0]
