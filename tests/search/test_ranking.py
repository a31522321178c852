import numpy as np
import pytest
from statsmodels.stats.multitest import multipletests

from sparkfs.errors import SparkfsError
from sparkfs.search.error_rates import passes_fdr, passes_fpr, passes_fwe
from sparkfs.search.ranking import find_best_index, rank_descending, to_signed_scores

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize(
    ("name", "order"),
    [("t", [3, 2, 1, 0]), ("auc", [3, 1, 2, 0]), ("f_log10p", [3, 1, 2, 0]), ("iv", [2, 1, 3, 0])],
)
def test_each_score_ranks_in_its_direction_with_nan_last(name, order):
    assert rank_descending(to_signed_scores(name, np.array([np.nan, 0.1, 0.6, -0.9]))).tolist() == order


def test_the_earlier_of_tied_scores_wins():
    values = np.array([-1e-16, 5, np.inf, 1e-16, 5 + 1e-10, np.nan, np.inf, 5 + 1e-7, -np.inf])
    assert rank_descending(values).tolist() == [2, 6, 7, 1, 4, 0, 3, 5, 8]
    assert [
        find_best_index(values),
        find_best_index(values[[0, 3]]),
        find_best_index(values[[5, 0]]),
        find_best_index(values[[5, 8]]),
    ] == [2, 0, 1, 0]
    assert rank_descending(np.array([])).tolist() == []


def test_a_chain_of_near_ties_is_not_one_tie():
    values = 1 + np.arange(9) * 0.4e-9
    assert rank_descending(values).tolist() == [6, 7, 8, 3, 4, 5, 0, 1, 2]
    assert find_best_index(values) == 6


@pytest.mark.parametrize("seed", range(5))
def test_error_rate_thresholds_agree_with_statsmodels(seed):
    p = np.random.default_rng(seed).random(200) ** (1 + seed)
    log10p = np.append(np.log10(p), np.nan)
    assert passes_fpr(log10p, 0.05).tolist() == [*(p <= 0.05), False]
    assert passes_fdr(log10p, 0.05).tolist() == [*multipletests(p, 0.05, "fdr_bh")[0], False]
    assert passes_fwe(log10p, 0.05).tolist() == [*multipletests(p, 0.05, "bonferroni")[0], False]


@pytest.mark.parametrize("passes", [passes_fpr, passes_fdr, passes_fwe])
def test_error_rate_thresholds_handle_extreme_inputs(passes):
    assert passes(np.array([-np.inf, -5000, 0]), 1e-300).tolist() == [True, True, False]
    assert passes(np.array([]), 0.05).tolist() == []
    with pytest.raises(SparkfsError, match="between 0 and 1"):
        passes(np.zeros(1), 5)
