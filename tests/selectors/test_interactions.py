import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mutual_info_score

import sparkfs
from sparkfs import SparkfsError
from sparkfs.profiling.labeled_dataset import LabeledDataset, ProfileConfig
from sparkfs.profiling.pairs import counting
from sparkfs.selectors.candidates import Candidates
from sparkfs.selectors.interactions import compute_interactions
from tests.selectors.small_tables import to_sparse_vector, write_parquet

pytestmark = pytest.mark.usefixtures("spark")


def make_noise(row_count, column_count, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(row_count, column_count))).add_prefix("x")


def list_significant_pairs(pairs):
    return pairs[pairs.significant].iloc[:, :2].to_numpy().tolist()


@pytest.mark.parametrize("binary", [False, True])
def test_xor_is_found_among_200_columns_of_noise(tmp_path, binary):
    x = make_noise(500, 202)
    y = (x.x17 > 0) ^ (x.x140 > 0)
    pairs = sparkfs.interactions(write_parquet(tmp_path, (x > 0 if binary else x).assign(y=y)), "y")
    assert list_significant_pairs(pairs) == [["x17", "x140"]] == [pairs.iloc[0, :2].tolist()]
    assert len(pairs) == 202 * 201 // 2
    assert pairs.gain[0] > 0.7 > 0.02 > max(pairs.alone_a[0], pairs.alone_b[0])
    assert abs(pairs.gain[1:].mean()) < 0.001


@pytest.mark.parametrize("label", ["rare", "amount", "strong"])
def test_nothing_is_significant_without_an_interaction(tmp_path, label):
    x = make_noise(2000, 40)
    u, v = make_noise(2000, 2, seed=1).to_numpy().T
    x = x.assign(copy=x.x0, near=x.x0 + v / 3, w=np.exp(v))
    y = {"rare": u > 2.5, "amount": u, "strong": 3 * x.x0 + u > 0}[label]
    assert (
        list_significant_pairs(sparkfs.interactions(write_parquet(tmp_path, x.assign(y=y)), "y", weight="w"))
        == []
    )


@pytest.mark.core
def test_gains_of_levels_missing_values_and_slots(spark):
    random, row_count = np.random.default_rng(0), 6000
    table = pd.DataFrame(
        {
            "a.b": random.choice(["p", "q", None], row_count),
            "incomplete": random.choice([1, 2, np.nan], row_count),
        }
    )
    slots = 1.0 * (random.random((row_count, 3)) < 0.08)
    y = table["a.b"].isna() ^ table.incomplete.isna() ^ (slots[:, 1] > 0)
    data = [
        (*row, to_sparse_vector(v), bool(label))
        for row, v, label in zip(table.to_numpy(), slots, y, strict=True)
    ]
    pairs = sparkfs.interactions(spark.createDataFrame(data, [*table, "v", "y"]), "y")
    text = table.assign(**{f"v[{slot}]": slots[:, slot] for slot in range(3)}).apply(
        lambda values: values.map(repr)
    )
    for a, b, gain in pairs.iloc[:, :3].to_numpy():
        joint, *marginals = (mutual_info_score(x, y) for x in (text[a] + text[b], text[a], text[b]))
        assert gain == pytest.approx((joint - sum(marginals)) / np.log(2), abs=0.0006)
    assert list_significant_pairs(pairs)[0] == ["a.b", "incomplete"]


@pytest.fixture(scope="module")
def candidates(tmp_path_factory):
    x = make_noise(1000, 12)
    x = x.assign(x2=x.x2 > 0, x3=x.x3.round(), y=(x.x9 > -0.6) ^ (x.x11 > -0.6))
    return Candidates(
        LabeledDataset.open(write_parquet(tmp_path_factory.mktemp("pairs"), x), ProfileConfig("y"))
    )


def test_low_memory_limit_adds_passes_with_the_same_result(candidates, monkeypatch):
    expected = compute_interactions(candidates)
    before = candidates.pass_count
    monkeypatch.setattr(counting, "PASS_BYTES", 3000)
    pd.testing.assert_frame_equal(compute_interactions(candidates), expected)
    assert candidates.pass_count > before + 1


def test_screening_to_max_features_logs_a_warning(candidates, caplog):
    pairs = compute_interactions(candidates, max_features=4)
    assert (len(pairs), list_significant_pairs(pairs)) == (6, [["x9", "x11"]])
    assert "Only the 4 most relevant of 12" in pairs.attrs["notes"][0]
    assert pairs.attrs["notes"][0] in caplog.text


@pytest.mark.parametrize("names", [[], ["x1"]])
def test_fewer_than_two_features_give_no_pairs(candidates, names):
    pairs = compute_interactions(candidates.restrict_to(names))
    assert pairs.empty
    assert list(pairs)[:5] == ["feature_a", "feature_b", "gain", "log10p", "significant"]


@pytest.mark.parametrize("setting", [{"alpha": 5}, {"alpha": None}, {"max_features": 1}, {"bins": 1}])
def test_invalid_settings_raise_before_reading(setting):
    with pytest.raises(SparkfsError, match=f"{next(iter(setting))} must be"):
        sparkfs.interactions("nowhere", "y", **setting)
