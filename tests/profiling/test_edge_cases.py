"""Profiles of small tables with edge-case values, types and sizes."""

import logging
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

import sparkfs
from sparkfs import SparkfsError
from sparkfs.aggregates.univariate import levels
from tests.tables import assert_same_profile, assign_bins, make_frame

ROW_COUNT = 20_000


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(2)
    y = np.sort(random.integers(2, size=ROW_COUNT))
    small = random.integers(4, size=ROW_COUNT) * (y | random.integers(2, size=ROW_COUNT))
    outliers = random.choice([-1, 1], ROW_COUNT) * 10.0 ** random.uniform(-100, 100, ROW_COUNT)
    return pd.DataFrame(
        {
            "y": y,
            "weak": 0.1 * y + random.normal(size=ROW_COUNT),
            "small": small,
            "large": 1e9 + small,
            "constant": 7,
            "empty": np.nan,
            "text_id": [f"id {row}" for row in range(ROW_COUNT)],
            "shuffled_id": random.permutation(ROW_COUNT),
            "row_index": np.arange(ROW_COUNT),
            "null_if_positive": np.where(y == 1, np.nan, 5.0),
            "single_one": np.arange(ROW_COUNT) == 5,
            "levels": (np.arange(ROW_COUNT) % 10_001).astype(str),
            "infinite": random.choice([-np.inf, 1.0, 2.0, np.inf], ROW_COUNT),
            "cluster": np.where(
                random.random(ROW_COUNT) < 0.2, outliers, 1000 + random.normal(size=ROW_COUNT) * 1e-3
            ),
            "mostly_zero": np.where(random.random(ROW_COUNT) < 0.7, 0, random.lognormal(size=ROW_COUNT)),
        }
    )


@pytest.fixture(scope="module")
def profile(spark, table):
    return sparkfs.profile(spark.createDataFrame(table), "y")


def test_scores_are_invariant_to_a_large_offset(profile):
    columns = ["variance", "f", "pearson", "t", "chi2", "mutual_info", "auc"]
    np.testing.assert_allclose(*profile.scores().loc[["large", "small"], columns].to_numpy(), rtol=1e-12)
    np.testing.assert_array_equal(profile.table("large"), profile.table("small"))


def test_degenerate_features_have_scores_and_reasons(profile):
    assert profile.scores().adjusted_mutual_info.notna().all()
    assert profile.flaws.str.partition(":")[0].to_dict() == {
        "constant": "constant",
        "empty": "empty",
        "text_id": "ID",
        "row_index": "ID",
    }
    assert profile.flaws["constant"] == "constant: 1 distinct value in 20,000 rows"
    assert profile.flaws["empty"] == "empty: missing in all 20,000 rows"
    assert profile.flaws["text_id"] == "ID: 20,000 distinct values in 20,000 rows (threshold: 82% unique)"


def test_an_unrelated_id_ranks_below_a_weak_feature(profile):
    order = list(profile.scores().index)
    assert order.index("weak") < min(order.index("text_id"), order.index("shuffled_id"))


def test_missingness_alone_can_determine_the_label(profile, table):
    positive_rate = table["y"].mean()
    entropy = -positive_rate * np.log2(positive_rate) - (1 - positive_rate) * np.log2(1 - positive_rate)
    assert profile.scores().mutual_info["null_if_positive"] == pytest.approx(entropy)


def test_leaks_are_flagged(profile):
    assert profile.leaks == ["row_index", "null_if_positive"]
    assert "row_index" in profile.warnings[0]


def test_few_values_many_levels_and_infinities(profile, table):
    assert profile.table("single_one").sum(axis=1).to_dict() == {False: ROW_COUNT - 1, True: 1}
    assert len(profile.table("levels")) == profile.scores().distinct["levels"] == 10_001
    assert profile.edges("infinite") == [2.0]
    assert profile.table("infinite").sum(axis=1).tolist() == [
        (table["infinite"] < 2).sum(),
        (table["infinite"] >= 2).sum(),
    ]
    assert profile.scores()["mean"]["infinite"] == pytest.approx(
        table["infinite"][np.isfinite(table["infinite"])].mean()
    )


def test_a_tight_cluster_among_outliers_is_refined(profile, table):
    edges = profile.edges("cluster")
    np.testing.assert_allclose(
        [(table["cluster"] < edge).mean() for edge in edges], np.arange(1, 10) / 10, atol=0.005
    )
    np.testing.assert_array_equal(
        profile.table("cluster"), pd.crosstab(assign_bins(table["cluster"], edges), table["y"])
    )


def test_only_unresolved_columns_are_rescanned(spark, table, caplog):
    with caplog.at_level(logging.INFO, "sparkfs"):
        sparkfs.profile(spark.createDataFrame(table[["y", "cluster", "mostly_zero", "row_index"]]), "y")
    assert {record.args[0] for record in caplog.records if "again" in record.msg} == {"'cluster'"}


def test_every_labeled_row_is_counted(spark):
    rows = [(None, 1.0, "a", 0), (1.0, None, "b", 1), (2.0, 2.0, None, 1), (3.0, 3.0, "c", None)]
    profile = sparkfs.profile(spark.createDataFrame(rows, "a double, b double, c string, y int"), "y")
    assert (profile.rows, profile.unlabelled_rows) == (3, 1)
    assert [profile.table(name).to_numpy().sum() for name in "abc"] == [3, 3, 3]


def test_one_row(spark):
    model = sparkfs.FilterSelector(labelCol="y", k=1).fit(make_frame(spark, x=[1.5], y=[1]))
    assert model.summary().reason["x"].startswith("constant")
    assert "only one value" in model.warnings[0]


def test_empty_partitions(spark, many_tasks):
    data = make_frame(spark, x=[1, 2, np.nan, np.nan], y=[0, 1, 0, 1])
    assert (
        sparkfs.profile(data.repartition(1), "y").edges("x")
        == sparkfs.profile(data.repartition(6), "y").edges("x")
        == [2]
    )


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (np.arange(100) % 10 / 3, "regression"),
        (np.arange(16), "regression"),
        (np.arange(60) % 20 * 1.0, "classification"),
    ],
)
def test_task_is_inferred_from_label_values(spark, labels, task):
    assert sparkfs.profile(make_frame(spark, x=labels * 0.5, y=labels), "y").task == task


@pytest.mark.core
def test_all_types_and_special_names_match_between_frame_and_path(spark, tmp_path):
    schema = (
        "`sepal.width` tinyint, `a b` smallint, `back``tick` decimal(38,10), flag boolean, day date, "
        "moment timestamp, local timestamp_ntz, single float, code bigint, record struct<a:int>, "
        "lookup map<string,int>, `the.label` string"
    )
    start = datetime(2024, 3, 9, 12, 0, 0, 123456)

    def make_row(n):
        moment = start + timedelta(hours=n)
        scalars = n % 3, n, Decimal(n) / 10, n % 2 == 0, date(2024, 1, 1 + n % 5), moment, moment, n / 7
        return *scalars, 2**60 + n % 3, (n,), {"a": n}, "yes" if n % 3 else "no"

    data = spark.createDataFrame([*map(make_row, range(60)), (*[None] * 11, "no")], schema)
    data.write.parquet(str(tmp_path / "types"))
    profile = sparkfs.profile(data, "the.label", categorical=["code"])
    assert set(profile.skipped) == {"record", "lookup"}
    assert (profile.scores()["count"] == 60).all()
    assert len(profile.scores()) == 9
    assert list(profile.table("code").index) == [2**60, 2**60 + 1, 2**60 + 2, "(missing)"]
    assert profile.table("day").index[1] == "[2024-01-02, 2024-01-03)"
    assert profile.scores()["mean"]["back`tick"] == pytest.approx(2.95)
    assert_same_profile(sparkfs.profile(tmp_path / "types", "the.label", categorical=["code"]), profile)


def test_ten_thousand_columns(spark, tmp_path):
    values = np.random.default_rng(3).normal(size=(10, 10_000))
    table = pd.DataFrame(values).add_prefix("x").assign(y=values[:, 7777] > 0)
    table.to_parquet(tmp_path / "wide.parquet")
    scores = sparkfs.profile(tmp_path / "wide.parquet", "y").scores()
    assert len(scores) == 10_000
    assert scores.auc["x7777"] == pytest.approx(1)


@pytest.mark.core
def test_huge_sparse_vectors_are_not_densified(spark):
    rows = [(Vectors.sparse(2**24, {n % 2: 1.0, 100 + n % 5: 2.0, 2**24 - 1: n}), n % 2) for n in range(40)]
    data = spark.createDataFrame(rows, ["words", "y"])
    model = sparkfs.FilterSelector(labelCol="y", k=2).fit(data)
    assert len(model.summary()) == 8
    assert model.selectedFeatures == ["words[0]", "words[1]"]
    assert model.transform(data).head().words.toArray().tolist() == [1, 0]


@pytest.mark.parametrize("label", ["y", "amount"])
def test_sparse_dense_and_null_vectors_score_as_columns(spark, label):
    random = np.random.default_rng(4)
    values = random.poisson(0.1, (300, 8)) * random.choice([-1.5, 1.0], (300, 8))
    values[:, 7], values[0] = 0, np.nan
    names = [f"word {slot}" for slot in range(8)]
    table = pd.DataFrame(values, columns=names).assign(
        y=random.integers(2, size=300), amount=random.random(300), w=random.random(300)
    )
    vectors = [
        None,
        Vectors.dense(values[1]),
        *(Vectors.sparse(8, np.flatnonzero(v), v[v != 0]) for v in values[2:]),
    ]
    data = spark.createDataFrame(
        list(zip(vectors, table[label].tolist(), table["w"].tolist(), strict=True)), ["v", label, "w"]
    )
    settings = {"weight": "w", "exclude": ["word 2"], "categorical": ["word 3"], "bins": {"word 4": [0.5]}}
    expected = sparkfs.profile(spark.createDataFrame(table), label, features=names, **settings)
    assert_same_profile(sparkfs.profile(data, label, vocabulary={"v": names}, **settings), expected)


def test_level_pooling_is_independent_of_partitioning(spark, many_tasks):
    level = F.when(F.col("id") % 4 == 0, F.col("id") % 7).otherwise(F.col("id") + 7).cast("string")
    data = spark.range(60_000).select(level.alias("level"), (F.col("id") % 3).alias("y"))
    profile = sparkfs.profile(data, "y")
    assert profile.scores().loc["level", ["distinct", "pooled_levels"]].tolist() == [45_007, 45_000]
    assert levels.MAX_NAMED_LEVELS < 45_000
    assert list(profile.table("level").index) == [*"0123456", "(other)"]
    assert profile.table("level").loc["(other)"].sum() == 45_000
    assert_same_profile(sparkfs.profile(data.repartition(5), "y"), profile)


def test_a_thousand_classes(spark):
    data = spark.range(30_000).selectExpr(
        "string(id % 1000) AS y", "id % 1000 + rand(1) AS x", "rand(2) AS noise"
    )
    profile = sparkfs.profile(data, "y")
    assert profile.table("x").shape == (10, 1000)
    assert profile.scores().adjusted_mutual_info.tolist() == [
        pytest.approx(3.1, abs=0.1),
        pytest.approx(0, abs=0.01),
    ]


def test_cut_offs_and_special_values_have_exact_counts(spark):
    random = np.random.default_rng(5)
    score = np.concatenate([random.normal(650, 60, 5000), [-999] * 300, [np.nan] * 200])
    y = random.integers(2, size=len(score))
    cutoffs = [580.1, 670, 739.999, 2000]
    profile = sparkfs.profile(
        make_frame(spark, score=score, y=y), "y", bins={"score": cutoffs}, special={"score": [-999]}
    )
    assert profile.edges("score") == cutoffs
    counts = profile.table("score").sum(axis=1)
    assert counts.tolist() == [*np.bincount(assign_bins(score[:5000], cutoffs), minlength=5), 300, 200]
    assert list(counts.index[-3:]) == ["[2000, inf)", "-999", "(missing)"]
    assert profile.scores()["mean"]["score"] == pytest.approx(score[:5000].mean())


@pytest.fixture(scope="module")
def mixed_frame(spark):
    return spark.range(3000).selectExpr(
        "id % 2 AS churned",
        "rand(0) AS income",
        "string(id) AS key",
        "id - 1 AS negative",
        "nullif(id, 5) AS nullable",
        "array(id) AS items",
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": "churn"}, "Did you mean 'churned'"),
        ({"features": ["incme"]}, "Did you mean 'income'"),
        ({"exclude": ["Income"]}, "Did you mean 'income'"),
        ({"features": ["churned"]}, "can't be a feature"),
        ({"features": ["items"]}, "array_to_vector"),
        ({"label": "key"}, "more than 1,000 distinct"),
        ({"label": "key", "task": "regression"}, "'key' is text"),
        ({"task": "regresion"}, "Did you mean 'regression'"),
        ({"positive": 2}, "Choose from 0, 1"),
        ({"weight": "negative"}, "'negative' holds -1"),
        ({"weight": "nullable"}, "'nullable' holds a missing value"),
        ({"bins": 1}, "bins must be a count from 2"),
        ({"bins": {"key": 5}}, "'key' is categorical"),
        ({"label": "income", "bins": "monotone"}, "two classes"),
    ],
)
def test_error_names_the_invalid_setting(mixed_frame, settings, message):
    with pytest.raises(SparkfsError, match=message):
        sparkfs.profile(mixed_frame, **{"label": "churned", **settings})


def test_error_describes_the_invalid_table(spark, mixed_frame):
    with pytest.raises(SparkfsError, match="'income' and 'Income'"):
        sparkfs.profile(mixed_frame.selectExpr("*", "income AS Income"), "churned")
    with pytest.raises(SparkfsError, match="no rows"):
        sparkfs.profile(mixed_frame.limit(0), "churned")
    with pytest.raises(SparkfsError, match="createDataFrame"):
        sparkfs.profile(pd.DataFrame({"y": [1]}), "y")
    with pytest.raises(SparkfsError, match="sizes 1 and 2"):
        sparkfs.profile(
            spark.createDataFrame([(Vectors.dense(1), 0), (Vectors.dense(1, 2), 1)], ["v", "y"]), "y"
        )


def test_a_slot_can_be_named_while_its_source_column_remains(spark):
    raw = make_frame(spark, age=np.arange(40) % 4, leak=np.arange(40) % 2, y=np.arange(40) % 2)
    data = VectorAssembler(inputCols=["age", "leak"], outputCol="v").transform(raw)
    scores = sparkfs.profile(data, "y", features=["v"], exclude=["leak"], categorical=["age"]).scores()
    assert scores["kind"].to_dict() == {"age": "categorical"}
    assert set(sparkfs.profile(data, "y", exclude=["leak"]).scores().index) == {"age", "v[age]"}


@pytest.mark.slow
def test_class_weights_cause_no_spurious_zeros_or_ids(spark):
    rare = "id % 200 = 0"
    data = spark.range(0, 100_000, 1, 1).selectExpr(
        "id % 2 AS y",
        f"IF({rare}, 0.01, 1.1) AS w",
        "array(5D) AS v",
        f"IF({rare}, string(id / 200 % 25), NULL) AS level",
    )
    profile = sparkfs.profile(data.withColumn("v", array_to_vector("v")), "y", weight="w")
    assert profile.flaws.str.partition(":")[0].to_dict() == {"v[0]": "constant"}


def test_large_states_are_collected_in_feature_blocks(spark, table, profile, monkeypatch):
    monkeypatch.setattr("sparkfs.aggregates.univariate.summaries.MAX_PASS_BYTES", 150_000)
    assert_same_profile(sparkfs.profile(spark.createDataFrame(table), "y"), profile)


def test_a_large_dense_vector_is_collected_in_slot_blocks(spark, monkeypatch, caplog):
    values = np.random.default_rng(0).normal(size=(200, 9))
    values[100:] *= values[100:] > 1.5  # the second partition is sparse
    rows = [
        (index % 3, Vectors.sparse(9, {slot: value for slot, value in enumerate(row) if value}), row[0])
        for index, row in enumerate(values.tolist())
    ]
    data = spark.createDataFrame(rows, ["y", "v", "x"])
    expected = sparkfs.profile(data, "y")
    monkeypatch.setattr("sparkfs.aggregates.univariate.summaries.MAX_PASS_BYTES", 15_000)
    monkeypatch.setattr("sparkfs.engine.scanning.sizing.MAX_SINGLE_TASK_VALUES", 0)
    with caplog.at_level("INFO", "sparkfs"):
        assert_same_profile(sparkfs.profile(data, "y"), expected)
    assert "Reading 5 slots at a time" in caplog.text


def test_the_class_limit_does_not_depend_on_partitioning(spark):
    with pytest.raises(SparkfsError, match="more than 1,000 distinct"):
        sparkfs.profile(spark.range(0, 1500, 1, 2).selectExpr("string(id) AS y", "id AS x"), "y")


def test_filter_fitted_on_a_profile_keeps_an_excluded_array(mixed_frame):
    profile = sparkfs.profile(mixed_frame, "churned")
    assert (
        "items"
        in sparkfs.FilterSelector(k=1, excludeCols=["items"]).fit(profile).transform(mixed_frame).columns
    )


def test_high_precision_decimal_codes_stay_distinct(spark, tmp_path):
    codes = [-1, 9, 10**19, 10**19 + 1]
    rows = [(Decimal(code), index % 2) for index, code in enumerate(codes)] * 3
    frame = spark.createDataFrame(rows, "code decimal(38,0), y int")
    path = str(tmp_path / "codes")
    frame.coalesce(1).write.parquet(path)
    for data in (frame, path):
        table = sparkfs.profile(data, "y", categorical=["code"]).table("code")
        assert (list(table.index), list(table[1])) == (codes, [0, 3, 0, 3])


def test_null_group_is_distinct_from_the_string_none(spark):
    frame = spark.range(30).selectExpr("id AS x", "id % 2 AS y", "IF(id < 10, NULL, 'None') AS segment")
    profile = sparkfs.profile(frame, "y", by="segment")
    assert profile.table("x", group="None").to_numpy().sum() == 20
    assert profile.table("x", group=None).to_numpy().sum() == 10


def test_separation_of_a_few_non_special_values_is_not_a_leak(spark):
    frame = spark.range(4000).selectExpr("id % 2 AS y", "IF(id < 200, y + id / 1000, -999) AS x")
    profile = sparkfs.profile(frame, "y", special={"x": [-999]})
    assert (profile.scores()["auc"]["x"], profile.leaks) == (1, [])
