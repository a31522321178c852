import json
from itertools import product

import numpy as np
import pandas as pd
import pytest

from sparkfs.stats.association.separation import compute_information_value
from sparkfs.stats.binning.supervised import find_mdlp_bin_starts, find_monotone_bin_starts
from sparkfs.stats.information import compute_mutual_information
from sparkfs.stats.tables import ContingencyTables

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def fit_mdlp(values, labels):
    table = pd.crosstab(values, labels)
    is_bin_start = find_mdlp_bin_starts(table.to_numpy(float), None, np.ones(len(table), dtype=bool))
    midpoints = (table.index[:-1] + table.index[1:]) / 2
    return midpoints[is_bin_start[1:]].tolist(), ContingencyTables.stack([table.to_numpy()]).merge_rows(
        is_bin_start
    )


def load_published_case(shared_data, name):
    answer = json.loads((shared_data / "answers.json").read_text())[name]
    return pd.read_csv(shared_data / answer["file"], na_values="?"), answer["published"]


def test_mdlp_matches_the_published_cuts_and_information_for_iris(shared_data):
    data, answer = load_published_case(shared_data, "iris_mdlp_information_gain")
    for name, edges in answer["cuts_seen"].items():
        assert fit_mdlp(data[name], data.iristype)[0] == pytest.approx(edges)
    for name, nats in answer["mi_nats"].items():
        assert compute_mutual_information(fit_mdlp(data[name], data.iristype)[1])[0] * np.log(
            2
        ) == pytest.approx(nats, abs=1e-6)


def test_mdlp_matches_the_published_cuts_for_cars(shared_data):
    data, answer = load_published_case(shared_data, "mdlp_cars_origin")
    assert {name: np.round(fit_mdlp(data[name], data.origin)[0], 6).tolist() for name in answer} == answer


def test_mdlp_does_not_cut_noise_under_scaled_weights():
    counts = np.random.default_rng(21).poisson(5, (200, 2)) + 1.0
    assert find_mdlp_bin_starts(counts * 1e6, counts * 1e12, np.ones(200, dtype=bool)).sum() == 1


def test_mdlp_handles_forbidden_cuts_empty_features_and_a_thousand_classes():
    counts = np.array([[50.0, 0], [0, 50], [0, 50]])
    assert find_mdlp_bin_starts(counts, None, np.array([True, False, True])).tolist() == [True, False, True]
    assert find_mdlp_bin_starts(np.zeros((1, 2)), None, np.ones(1, dtype=bool)).tolist() == [True]
    assert find_mdlp_bin_starts(np.repeat(np.eye(2), 500, axis=1) * 100, None, np.ones(2, dtype=bool)).all()


def compute_feasible_iv(counts, is_bin_start, min_share):
    bins = ContingencyTables.stack([counts]).merge_rows(is_bin_start)
    steps = np.diff(bins.counts[:, 1] / bins.row_totals)
    is_monotone = (steps > 0).all() or (steps < 0).all()
    is_feasible = is_monotone and bins.row_totals.min() / counts.sum() >= min_share - 1e-12
    return compute_information_value(bins, 1)[0] if is_feasible else -np.inf


@pytest.mark.parametrize("seed", range(12))
def test_monotone_bins_maximize_information_value(seed):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.exponential(8, (8, 2))) + np.eye(2)[rng.integers(0, 2, 8)]
    can_start_bin, min_share = rng.random(8) < 0.9, rng.choice([0, 0.05, 0.2])
    choices = product([True], *([False, True] if flag else [False] for flag in can_start_bin[1:]))
    max_iv = max(compute_feasible_iv(counts, np.array(is_bin_start), min_share) for is_bin_start in choices)
    is_bin_start = find_monotone_bin_starts(counts, None, can_start_bin, 1, min_share)
    assert compute_feasible_iv(counts, is_bin_start, min_share) == pytest.approx(max_iv, abs=1e-10)
    assert (
        find_monotone_bin_starts(counts * 0.1, counts * 0.01, can_start_bin, 1, min_share) == is_bin_start
    ).all()


def test_monotone_bins_keep_nearly_all_information_value_of_a_fine_histogram():
    rate = np.linspace(0.6, 0.1, 1500)
    counts = 100 * np.column_stack([1 - rate, rate])
    is_bin_start = find_monotone_bin_starts(counts, None, np.ones(1500, dtype=bool), 1, 0.05)
    assert (
        compute_feasible_iv(counts, is_bin_start, 0.05)
        > 0.99 * compute_information_value(ContingencyTables.stack([counts]), 1)[0]
    )


@pytest.mark.parametrize("counts", [[[0, 0]], [[5, 0], [3, 0]], [[1, 2], [2, 4], [3, 6]]])
def test_an_uninformative_feature_gets_one_monotone_bin(counts):
    is_bin_start = find_monotone_bin_starts(
        np.array(counts, dtype=float), None, np.ones(len(counts), dtype=bool), 1, 0.05
    )
    assert np.flatnonzero(is_bin_start).tolist() == [0]
