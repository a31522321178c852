import numpy as np
import pandas as pd
import pytest

from sparkfs.stats.binning.outliers import find_outlier_cells
from tests.selectors.in_memory import build_candidates

ROW_COUNT = 1500  # few enough that every histogram cell holds one value


def find_outliers(table, weight=None):
    """Map each column with outliers to their values."""
    table = pd.DataFrame(table).rename(columns=str).copy()
    summaries = build_candidates(table.assign(y=np.arange(len(table)) % 2), weight=weight).profile.summaries
    return {
        summaries.get_feature(block.entry_indices[index], block.slots[index]).name: block.histograms.low[
            np.append(lower, upper)
        ].tolist()
        for block in summaries.iter_blocks()
        for index, lower, upper, _ in find_outlier_cells(block.histograms)
    }


def make_column(distribution, placeholders=()):
    rng = np.random.default_rng(0)
    values = {
        "normal": rng.normal(size=ROW_COUNT),
        "lognormal": rng.lognormal(size=ROW_COUNT),
        "credit_score": rng.integers(300, 851, ROW_COUNT),
        "flag": rng.random(ROW_COUNT) < 0.3,
        "zero_inflated": rng.lognormal(size=ROW_COUNT) * (rng.random(ROW_COUNT) < 0.2),
    }[distribution].astype(float)
    values[: len(placeholders)] = placeholders
    return values


@pytest.mark.parametrize("distribution", ["normal", "lognormal", "credit_score", "flag", "zero_inflated"])
@pytest.mark.parametrize(
    "placeholders",
    [
        [-999] * 120,
        [-999] * 1200,
        [999999999],
        [-999] * 100 + [999999999],
        [-9999, -9998] * 40,
        [-np.finfo(float).max] * 3,
    ],
)
def test_placeholders_are_found(distribution, placeholders):
    assert find_outliers({"x": make_column(distribution, placeholders)}) == {"x": sorted(set(placeholders))}


def test_repeated_placeholders_need_a_smaller_gap():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "balance": rng.normal(0, 100, ROW_COUNT),
            "credit_score": rng.normal(680, 50, ROW_COUNT).round().clip(300, 850),
            "rating": rng.integers(1, 6, ROW_COUNT),
        }
    )
    table.iloc[:120] = [-999, 999, 99]
    assert find_outliers(table) == {"balance": [-999], "credit_score": [999], "rating": [99]}


@pytest.mark.parametrize("scale", [1e-30, -3.0, 1e30])
def test_result_is_scale_invariant(scale):
    assert find_outliers({"x": scale * make_column("normal", [-999])}) == {"x": [-999 * scale]}


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_result_is_invariant_to_weight_scale(scale):
    table = {"x": make_column("normal", [-999]), "clean": make_column("lognormal"), "w": scale}
    assert find_outliers(table, weight="w") == {"x": [-999]}


def test_nonfinite_values_are_ignored():
    assert find_outliers({"x": make_column("normal", [np.inf, -np.inf, np.nan, -999])}) == {"x": [-999]}


def test_isolated_value_must_dominate_variance():
    values = np.tile(np.linspace(-1, 1, 1001), 30)
    assert not find_outliers({"x": np.append(values, 50)})
    assert find_outliers({"x": np.append(values, 150)}) == {"x": [150]}


def test_flags_codes_counts_and_heavy_tails_have_no_outliers():
    rng, shape = np.random.default_rng(0), (ROW_COUNT, 40)
    is_nonzero = rng.random(shape) < 0.03
    for values in [
        is_nonzero * 1000,
        rng.choice([1, 2, 3, 12], shape),
        rng.choice([200, 201, 404, 500], shape),
        is_nonzero * rng.lognormal(5, 2, shape),
        ~is_nonzero * rng.normal(1000, 1, shape),
        is_nonzero * np.where(rng.random(shape) < 0.3, 0.3, rng.normal(0.15, 0.001, shape)),  # TF-IDF
        is_nonzero * rng.zipf(2, shape),
        rng.lognormal(0, 3, shape),
        rng.pareto(1, shape),
        rng.pareto(0.5, shape),
        rng.standard_cauchy(shape),
    ]:
        assert not find_outliers(values)


def test_real_tables(shared_data):
    def find_in_file(name):
        read = pd.read_parquet if name.endswith(".parquet") else pd.read_csv
        return find_outliers(read(shared_data / name).select_dtypes("number"))

    for name in ("credit.parquet", "readmission.parquet", "colon.csv"):
        assert not find_in_file(name)
    assert find_in_file("adult.csv.gz") == {" capital-gain": [99999]}  # the census's top code
    assert 642564 in find_in_file("eeg_eye_state.csv.gz")["FC5"]
