import json
from collections import Counter
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.linalg import Vectors
from sklearn.metrics import mutual_info_score

import sparkfs
from sparkfs import Discretizer, SparkfsError
from sparkfs.aggregates.univariate import levels

ROW_COUNT = 600
BINS = {"many": 120, "score": [-1.0, 0.0, 50.0], "a.b `c`": "mdlp"}
SPECIAL_VALUES = {"score": [-999.0, -888.0]}
SCHEMA = (
    "y int, `a.b ``c``` double, many float, score double, day date, moment timestamp, flag boolean, "
    "always boolean, plan string, code bigint, kind double, empty double"
)


@pytest.fixture(scope="module")
def frame(spark):
    random = np.random.default_rng(0)
    plans = ["basic", "it's", "${x}\\n", "é", "😀", "\uffee", "", None]

    def generate_row(number):
        y = int(random.random() < 0.4)
        edge_values = [float("nan"), None, float("inf"), -float("inf"), -0.0]
        return (
            y,
            edge_values[number % 5] if number < 50 else random.normal() + 2 * y,
            random.normal(),
            -999.0 if number % 7 <= y else None if number % 11 <= y else float(random.integers(-3, 3)),
            date(2024, 1, 1) + timedelta(int(random.integers(90))),
            datetime(2024, 1, 1) + timedelta(microseconds=int(random.integers(1e9))),
            [True, False, None][random.integers(3)],
            True,
            plans[random.integers(len(plans))],
            [2**60, 2**60 + 1, 9, 10, -1][random.integers(5)],
            [1e7, 0.1, -0.0, 0.0, float("nan"), float("inf")][random.integers(6)],
            None,
        )

    return spark.createDataFrame([generate_row(number) for number in range(ROW_COUNT)], SCHEMA)


@pytest.fixture(scope="module")
def profile(frame):
    return sparkfs.profile(frame, "y", bins=BINS, special=SPECIAL_VALUES, categorical=["code", "kind"])


@pytest.fixture(scope="module")
def model(profile):
    return Discretizer().fit(profile)


def count_classes_by_bin(rows, name, size):
    counts = Counter((row[name], row["y"]) for row in rows)
    return [[counts[index, 0], counts[index, 1]] for index in range(size)]


@pytest.mark.core
def test_bin_counts_of_a_loaded_model_match_the_profile(frame, profile, tmp_path):
    stage = Discretizer(
        labelCol="y", bins=BINS, specialValues=SPECIAL_VALUES, categoricalCols=["code", "kind"]
    )
    Pipeline(stages=[stage]).fit(frame).save(str(tmp_path / "model"))
    binned = PipelineModel.load(str(tmp_path / "model")).transform(frame)
    rows = binned.collect()
    assert binned.columns == frame.columns + [f"{name}_bin" for name in frame.columns[1:]]
    assert binned.schema["plan_bin"].metadata["ml_attr"]["type"] == "nominal"
    for name in frame.columns[1:]:
        table = profile.table(name)
        assert count_classes_by_bin(rows, f"{name}_bin", len(table)) == table.to_numpy().tolist(), name


def test_labels_and_woe_match_the_profile(frame, profile):
    names = ["a.b `c`", "score", "day", "flag", "plan", "code"]
    model = Discretizer(inputCols=names).fit(profile)  # few enough edges for inline comparisons
    labeled = model.copy().setParams(output="label", suffix="_label").transform(frame)
    rows = model.copy().setOutput("woe").transform(labeled).collect()
    for name in names:
        table = profile.table(name).rename(index=str)
        assert Counter(row[f"{name}_label"] for row in rows) == Counter(table.sum(axis=1).to_dict())
        class_fractions = (table / table.sum())[table.all(axis=1)]
        woe = np.log(class_fractions[1] / class_fractions[0])
        rows_in_mixed_bins = [row for row in rows if table.loc[row[f"{name}_label"]].all()]
        expected = woe[[row[f"{name}_label"] for row in rows_in_mixed_bins]]
        assert [row[f"{name}_woe"] for row in rows_in_mixed_bins] == pytest.approx(expected.tolist())
        assert np.isfinite([row[f"{name}_woe"] for row in rows]).all()
    assert model.table("score")["label"].tolist()[-3:] == ["-999", "(missing)", "(unseen)"]


def test_unseen_values_get_the_last_index_and_zero_woe(spark, profile):
    names = ["many", "score", "always", "plan", "code", "kind", "empty"]
    schema = "many float, score int, always boolean, plan string, code int, kind double, empty double"
    new = spark.createDataFrame([(None, -888, False, "gold", 5, 0.2, 1.0)], schema)
    model = Discretizer(inputCols=names).fit(profile)
    woe = model.copy().setParams(output="woe", suffix="").transform(model.transform(new))
    assert list(woe.first()) == [0.0] * len(names) + [len(profile.table(name)) for name in names]


def test_pooled_levels_and_vector_slots_are_binned(spark):
    level_count = levels.MAX_NAMED_LEVELS + 2000
    frame = spark.range(2 * level_count).selectExpr(
        f"concat('shop', IF(id < {level_count}, id, id % 3000)) AS shop",
        "id % 3 = 0 AS y",
        "string(id) AS customer",
    )
    profile = sparkfs.profile(frame, "y")
    table = profile.table("shop")
    model = Discretizer(output="label").fit(profile)
    assert model.outputCols == ["shop_bin"]  # not the ID
    assert table.index[-1] == "(other)"
    counts = model.transform(frame).groupBy("shop_bin").count().collect()
    assert dict(counts) == table.sum(axis=1).to_dict()

    vectors = spark.createDataFrame([(n % 2, Vectors.sparse(3, {1: n % 2})) for n in range(8)], ["y", "v"])
    binned = Discretizer(labelCol="y", inputCols=["v[1]"]).fit(vectors).transform(vectors)
    assert [row["v[1]_bin"] for row in binned.collect()] == [0, 1] * 4
    assert binned.columns == ["y", "v", "v[1]_bin"]


def test_mdlp_matches_published_edges(spark, shared_data):
    answers = json.loads((shared_data / "answers.json").read_text())
    cars = Discretizer(labelCol="origin", bins="mdlp").fit(shared_data / "cars.csv")
    for name, edges in answers["mdlp_cars_origin"]["published"].items():
        assert cars.edges(name) == pytest.approx(edges), name

    published = answers["iris_mdlp_information_gain"]["published"]
    iris = spark.createDataFrame(pd.read_csv(shared_data / "iris.csv"))
    model = Discretizer(labelCol="iristype", bins="mdlp").fit(iris)
    for name, edges in published["cuts_seen"].items():
        assert model.edges(name) == pytest.approx(edges)

    binned = model.transform(iris).toPandas()
    for name, nats in published["mi_nats"].items():
        assert mutual_info_score(binned[f"{name}_bin"], binned["iristype"]) == pytest.approx(nats, abs=1e-6)
    with pytest.raises(SparkfsError, match="two classes"):
        model.setOutput("woe").transform(iris)


def test_profile_can_be_rebinned(profile):
    assert len(Discretizer(bins=4, inputCols=["many"]).fit(profile).edges("many")) == 3
    with pytest.raises(SparkfsError, match="specialValues was fixed"):
        Discretizer(specialValues={"many": [1]}).fit(profile)


def test_unresolved_quantiles_of_a_profile_are_rejected(spark):
    clustered = "IF(id % 2 = 0, 1e6 + id / 1e6, exp(id / 100)) AS x"
    table = spark.range(6000).selectExpr(clustered, "id % 50 AS other", "id % 3 = 0 AS y")
    profile = sparkfs.profile(table, "y", bins={"x": [5]})
    with pytest.raises(SparkfsError, match="holds 'x' too coarsely"):
        Discretizer(bins=10).fit(profile)
    assert len(Discretizer(bins=5, inputCols=["other"]).fit(profile).edges("other")) == 4


def test_mismatched_schema_is_rejected(frame, model):
    with pytest.raises(SparkfsError, match="Unknown input column 'day'"):
        model.transform(frame.drop("day"))
    with pytest.raises(SparkfsError, match="'day' is of type timestamp, but was date"):
        model.transform(frame.withColumn("day", frame.moment))
    with pytest.raises(SparkfsError, match="already has a column 'day_bin'"):
        model.transform(frame.withColumn("DAY_BIN", frame.y))
