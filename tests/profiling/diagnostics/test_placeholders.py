from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors

import sparkfs
from tests.selectors.small_tables import write_parquet

pytestmark = pytest.mark.usefixtures("spark")
ROW_COUNT = 5000


def make_table(seed=0):
    """Return a table with `logit = a + b` and a noise column."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(ROW_COUNT, 3)), columns=["noise", "a", "b"])
    return table.assign(y=(table.a + table.b + random.logistic(size=ROW_COUNT) > 0).astype(int))


def get_placeholder_warnings(result):
    return [warning for warning in result.warnings if "specialValues" in warning]


@pytest.fixture(scope="module")
def shared_placeholder_path(tmp_path_factory):
    table = make_table()
    table.loc[:399, ["a", "b"]] = -999
    return write_parquet(tmp_path_factory.mktemp("shared_placeholder"), table)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("CorrelationSelector", {"k": 2}),
        ("FilterSelector", {"score": "pearson", "threshold": 0.2}),
        ("InformationSelector", {"criterion": "fcq", "k": 2}),
        ("SignificanceSelector", {}),
        ("LassoSelector", {}),
        ("ForwardSelector", {}),
        ("BackwardSelector", {"k": 2}),
        ("ExhaustiveSelector", {"k": 2}),
        ("AutoSelector", {}),
    ],
)
@pytest.mark.slow
def test_selectors_handle_undeclared_placeholder(shared_placeholder_path, name, settings):
    model = getattr(sparkfs, name)(labelCol="y", **settings).fit(shared_placeholder_path)
    assert sorted(model.selectedFeatures) == ["a", "b"]
    (warning,) = get_placeholder_warnings(model)
    assert "'a': [-999], 'b': [-999]. They were treated as special values" in warning


def test_single_outlier_is_named_exactly(tmp_path):
    table = make_table()
    table.loc[7, "a"], table.loc[[8, 9], "noise"] = 999999, [-123456.789, 999999999]
    model = sparkfs.LassoSelector(labelCol="y").fit(write_parquet(tmp_path, table))
    assert sorted(model.selectedFeatures) == ["a", "b"]
    assert "'a': [999999], 'noise': [-123456.789, 999999999]" in get_placeholder_warnings(model)[0]


def test_explicit_entry_is_never_extended(tmp_path):
    table = make_table()
    table.loc[:399, ["noise", "a", "b"]], table.loc[400:499, "b"] = -999, -998
    special = {"noise": [-999], "a": [], "b": [-999]}
    selector = sparkfs.FilterSelector(labelCol="y", score="variance", k=3, specialValues=special)
    model = selector.fit(write_parquet(tmp_path, table))
    assert (model.summary()["score"] > 1000).to_dict() == {"noise": False, "a": True, "b": True}
    (warning,) = get_placeholder_warnings(model)
    assert "of 'b': [-998]. They were treated as ordinary values" in warning


def test_profile_warns_and_stays_exact(shared_placeholder_path):
    profile = sparkfs.profile(shared_placeholder_path, "y")
    assert "'a': [-999], 'b': [-999]. They were treated as ordinary" in get_placeholder_warnings(profile)[0]
    expected = pd.read_parquet(shared_placeholder_path).a.mean()
    assert profile.merge(profile).scores().loc["a", "mean"] == pytest.approx(expected)


def test_distant_cluster_is_not_a_placeholder(tmp_path):
    table = make_table()
    table.loc[:399, "a"] += 1e6
    assert not get_placeholder_warnings(sparkfs.profile(write_parquet(tmp_path, table), "y"))


def test_repeated_tiers_are_ordinary_and_codes_are_special(tmp_path):
    random, table = np.random.default_rng(0), make_table()
    is_tier = random.random(ROW_COUNT) < 0.2
    table["price"] = np.where(
        is_tier, random.choice([199, 499], ROW_COUNT), random.integers(1, 30, ROW_COUNT)
    )
    table["term"] = np.where(is_tier, 360, random.choice([6, 12, 18], ROW_COUNT))
    table["quota"] = random.choice([0, 1, 10, 100, 1000], ROW_COUNT)
    table["rating"] = np.where(is_tier, random.choice([98, 99], ROW_COUNT), random.integers(1, 6, ROW_COUNT))
    (warning,) = get_placeholder_warnings(sparkfs.profile(write_parquet(tmp_path, table), "y"))
    assert "variance of 'rating': [98, 99]. " in warning


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_predictive_rare_extreme_values_stay_ordinary(tmp_path, task):
    random = np.random.default_rng(0)
    amount = random.normal(100, 20, ROW_COUNT)
    if task == "regression":
        amount[:8] = np.linspace(50_000, 71_000, 8)
        label = amount + random.normal(0, 1000, ROW_COUNT)
    else:
        amount[:60] = np.repeat([5000, 7500, 9000, 9999], 15)
        label = (np.arange(ROW_COUNT) < 70).astype(int)
    path = write_parquet(tmp_path, {"noise": random.normal(size=ROW_COUNT), "amount": amount, "y": label})
    model = sparkfs.ForwardSelector(labelCol="y").fit(path)
    assert model.selectedFeatures == ["amount"]
    assert "treated as ordinary values" in get_placeholder_warnings(model)[0]


@pytest.mark.parametrize(("placeholder", "flag_rate", "effect"), [(-9, 0.03, 6), (-999, 0.003, 30)])
def test_placeholder_shared_by_rare_flags(tmp_path, placeholder, flag_rate, effect):
    random = np.random.default_rng(0)
    flags, x = (random.random((2, ROW_COUNT)) < flag_rate).astype(float), random.normal(size=ROW_COUNT)
    label = x + effect * flags.sum(axis=0) + random.normal(size=ROW_COUNT)
    flags[:, random.random(ROW_COUNT) < 0.3] = placeholder
    path = write_parquet(tmp_path, {"first": flags[0], "second": flags[1], "x": x, "y": label})
    for selector in (sparkfs.CorrelationSelector, sparkfs.ForwardSelector):
        assert sorted(selector(labelCol="y").fit(path).selectedFeatures) == ["first", "second", "x"]


@pytest.mark.parametrize(("rows", "value"), [(slice(0, 250), -999), (7, 999999)])
def test_extreme_values_of_the_label_are_named(tmp_path, rows, value):
    table = make_table()
    table["y"] = table.a + table.b
    table.loc[rows, "y"] = value
    model = sparkfs.LassoSelector(labelCol="y").fit(write_parquet(tmp_path, table))
    assert f"the variance of the label 'y': [{value}]" in " ".join(model.warnings)


def test_feature_hidden_by_many_distinct_outliers_is_named(tmp_path):
    table = make_table()
    table["a"] = 50 + 10 * table.a
    table.loc[:29, "a"] *= 1000
    model = sparkfs.ForwardSelector(labelCol="y").fit(write_parquet(tmp_path, table))
    assert model.selectedFeatures == ["b"]
    assert "hide these from a linear model: 'a' (Spearman 0.3" in " ".join(model.warnings)


def test_saved_and_merged_profiles_keep_the_warning(shared_placeholder_path, tmp_path):
    profile = sparkfs.profile(shared_placeholder_path, "y")
    profile.merge(profile).save(tmp_path / "profile")
    model = sparkfs.FilterSelector(score="pearson", k=1).fit(sparkfs.Profile.load(tmp_path / "profile"))
    (warning,) = get_placeholder_warnings(model)
    assert "'a': [-999], 'b': [-999]" in warning


def test_warning_shows_values_in_column_type(tmp_path):
    table = make_table().astype({"a": "float32"})
    table["day"] = [date(2020, 1, 1) + timedelta(days=index % 365) for index in range(ROW_COUNT)]
    table.loc[:99, "a"], table.loc[:99, "day"] = np.float32(-999.9), date(9999, 12, 31)
    (warning,) = get_placeholder_warnings(sparkfs.profile(write_parquet(tmp_path, table), "y"))
    assert "'a': [-999.9], 'day': [2932896] (9999-12-31)" in warning


@pytest.mark.parametrize("score", ["pearson", "spearman", "f", "f_log10p", "t", "auc", "ks", "bns", "iv"])
def test_signal_in_placeholder_is_kept(tmp_path, score):
    random = np.random.default_rng(0)
    y = np.arange(1000) % 2
    extreme = np.where(random.random(1000) < 0.05 + 0.5 * y, 999999, random.normal(size=1000))
    path = write_parquet(tmp_path, {"weak": 0.3 * y + random.normal(size=1000), "extreme": extreme, "y": y})
    model = sparkfs.FilterSelector(labelCol="y", score=score, k=1).fit(path)
    assert model.selectedFeatures == ["extreme"]
    assert get_placeholder_warnings(model)
    assert model.selection.facts["passes"] == 2


@pytest.mark.core
@pytest.mark.parametrize("size", [3, 2**20])
def test_placeholders_in_vector_slots(spark, size):
    table = make_table().head(600)
    table.loc[:49, ["a", "b"]] = -999
    rows = [(Vectors.sparse(size, [0, 1, 2], row[:3]), int(row[3])) for row in table.to_numpy().tolist()]
    frame = spark.createDataFrame(rows, ["v", "y"])
    selector = sparkfs.CorrelationSelector(labelCol="y", k=2)
    model = selector.fit(frame)
    assert sorted(model.selectedFeatures) == ["v[1]", "v[2]"]
    assert "'v[1]': [-999], 'v[2]': [-999]" in get_placeholder_warnings(model)[0]
    assert not get_placeholder_warnings(selector.setSpecialValues({"v": []}).fit(frame))


def test_interactions_detect_placeholder(tmp_path):
    table = make_table()
    table["y"] = (table.a > 0) ^ (table.b > 0)
    table.loc[:3499, ["a", "b"]] = -999
    pairs = sparkfs.interactions(write_parquet(tmp_path, table), "y", special={"a": [-999]})
    assert pairs.loc[pairs.significant, ["feature_a", "feature_b"]].to_numpy().tolist() == [["a", "b"]]
    assert "of 'b': [-999]" in pairs.attrs["notes"][0]
