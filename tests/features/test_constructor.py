import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel
from sklearn.linear_model import LinearRegression

from sparkfs import FeatureConstructor, SparkfsError
from sparkfs.features import constructor, pair_search
from tests.features.in_memory import fit_in_memory

ROW_COUNT = 3000
SAMPLERS = {
    "wide": lambda random, size: random.uniform(1, 10, size),
    "narrow": lambda random, size: random.normal(100, 10, size),
    "skewed": lambda random, size: random.lognormal(0, 0.5, size),
    "centered": lambda random, size: random.normal(size=size),
    "offset": lambda random, size: 1e9 + random.normal(size=size),
    "binary": lambda random, size: random.integers(0, 2, size),
    "signs": lambda random, size: random.choice([-1, 1], size),
}


def generate_columns(distribution, names, count=12, seed=0):
    """Return the generator, and `count` independent columns, of which the last have `names`."""
    random = np.random.default_rng(seed)
    names = [*(f"x{n}" for n in range(count - len(names))), *names]
    return random, dict(zip(names, SAMPLERS[distribution](random, (count, ROW_COUNT)), strict=True))


@pytest.mark.parametrize("distribution", ["wide", "narrow", "skewed"])
def test_finds_a_ratio_among_fifty_columns(distribution):
    random, columns = generate_columns(distribution, ["volume", "mass"], 50)
    density = columns["mass"] / columns["volume"]
    y = density + random.normal(0, density.std() / 4, ROW_COUNT)
    assert fit_in_memory(FeatureConstructor(), y, **columns).outputCols == ["mass / volume"]


@pytest.mark.parametrize("distribution", ["wide", "skewed"])
def test_finds_a_ratio_for_a_binary_label(distribution):
    _, columns = generate_columns(distribution, ["mass", "volume"])
    y = columns["mass"] / columns["volume"] > 1.8
    assert fit_in_memory(FeatureConstructor(k=1), y, **columns).outputCols == ["mass / volume"]


@pytest.mark.parametrize("distribution", ["wide", "narrow", "centered", "offset", "binary", "signs"])
def test_finds_the_product_for_an_xor_label(distribution):
    _, columns = generate_columns(distribution, ["a", "b"], 50)
    y = (columns["a"] > columns["a"].mean()) ^ (columns["b"] > columns["b"].mean())
    assert fit_in_memory(FeatureConstructor(), y, **columns).outputCols == ["a * b"]


@pytest.mark.parametrize("distribution", ["wide", "centered", "skewed"])
def test_creates_nothing_for_noise_or_a_single_column_effect(distribution):
    false_positive_count = 0
    for seed in range(5):
        random, columns = generate_columns(distribution, ["a"], seed=seed)
        noise = random.normal(size=ROW_COUNT)
        labels = [
            noise,
            noise > 2.3,
            np.exp(2 * noise),
            random.geometric(0.4, ROW_COUNT),
            columns["a"] + noise,
        ]
        false_positive_count += sum(
            bool(fit_in_memory(FeatureConstructor(), y, **columns).outputCols) for y in labels
        )
    assert false_positive_count <= 1


def test_interactions_come_first_and_near_duplicates_are_skipped():
    random, columns = generate_columns("centered", ["a", "b", "sold", "bought"])
    columns["copy"] = columns["a"] + random.normal(0, 0.1, ROW_COUNT)
    columns["bought"] = columns["sold"] + columns["bought"] / 5
    y = (
        columns["a"] * columns["b"] / 2
        + 10 * (columns["sold"] - columns["bought"])
        + random.normal(0, 0.2, ROW_COUNT)
    )
    summary = fit_in_memory(FeatureConstructor(), y, **columns).summary()
    assert summary["kind"].to_dict() == {"a * b": "interaction", "sold - bought": "combination"}
    assert summary.loc["a * b", "reason"].startswith("kept: raises R^2 over both parents together; gain 0.0")
    assert "(minGain=0.001), F-test p" in summary.loc["a * b", "reason"]
    assert "Williams's test p" in summary.loc["sold - bought", "reason"]
    parents = np.column_stack([columns["a"], columns["b"], columns["a"] * columns["b"]])
    r_squared = [LinearRegression().fit(x, y).score(x, y) for x in (parents[:, :2], parents)]
    assert summary.loc["a * b", "gain"] == pytest.approx(r_squared[1] - r_squared[0])
    assert fit_in_memory(FeatureConstructor(operations=["sum", "difference"]), y, **columns).outputCols == [
        "sold - bought"
    ]


def test_several_passes_match_one_with_missing_values_and_three_classes(monkeypatch):
    random, columns = generate_columns("narrow", ["a", "b"])
    y = np.digitize((columns["a"] - 100) * (columns["b"] - 100), [-30, 30])
    for values in columns.values():
        values[random.random(ROW_COUNT) < 0.2] = random.choice([np.nan, np.inf])
    columns |= {
        "constant": np.ones(ROW_COUNT),
        "empty": np.full(ROW_COUNT, np.nan),
        "huge": 1e200 * random.normal(size=ROW_COUNT),
    }
    single_pass = fit_in_memory(FeatureConstructor(), y, **columns).summary()
    monkeypatch.setattr(pair_search, "MAX_PASS_BYTES", 16_000)
    pd.testing.assert_frame_equal(fit_in_memory(FeatureConstructor(), y, **columns).summary(), single_pass)
    assert list(single_pass.index) == ["a * b"]


def test_too_many_or_too_few_pairs_are_rejected(monkeypatch):
    _, columns = generate_columns("centered", ["a"])
    with pytest.raises(SparkfsError, match="no pair to try"):
        fit_in_memory(FeatureConstructor(), columns["a"], a=columns["a"])
    monkeypatch.setattr(constructor, "MAX_NUMERIC_FEATURES", 10)
    with pytest.raises(SparkfsError, match="12 numeric columns make 66 pairs, and the limit is 45"):
        fit_in_memory(FeatureConstructor(), columns["a"], **columns)


@pytest.mark.core
def test_ratios_and_crosses_in_a_saved_pipeline(spark, tmp_path):
    random, columns = generate_columns("wide", ["mass", "vol.ume"], 4)
    table = pd.DataFrame(
        columns | {name: random.choice(["p", "q", None], ROW_COUNT) for name in ("a", "b", "c")}
    )
    table = table.assign(duplicate=table["a"].str.upper(), id=[f"row {n}" for n in range(ROW_COUNT)])
    table["label"] = table["mass"] / table["vol.ume"] + 4 * ((table["a"] == "p") ^ table["b"].isna())
    frame = spark.createDataFrame(table).repartition(3)
    Pipeline(stages=[FeatureConstructor()]).fit(frame).save(str(tmp_path / "model"))
    schema = "mass int, `vol.ume` int, a string, b string"
    new = spark.createDataFrame([(6, 4, "p", None), (1, 0, "p", "q")], schema)
    transformed = PipelineModel.load(str(tmp_path / "model")).transform(new)
    assert transformed.columns[4:] == ["a x b", "mass / vol.ume"]
    assert [row[4:] for row in transformed.collect()] == [('["p",null]', 1.5), ('["p","q"]', None)]
