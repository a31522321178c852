"""Small inputs that break feature selectors, followed through several layers."""

import csv
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

import sparkfs
from sparkfs.cli.main import main
from tests.tables import make_frame


def test_ninety_nine_zeros_and_a_one_make_two_bins(spark):
    profile = sparkfs.profile(make_frame(spark, x=[0.0] * 99 + [1.0], y=np.arange(100) % 2), "y", bins=10)
    assert profile.table("x").sum(axis=1).tolist() == [99, 1]


@pytest.mark.parametrize("selector", [sparkfs.FilterSelector, sparkfs.ForwardSelector])
def test_a_categorical_is_one_feature_with_all_its_levels(spark, selector):
    random = np.random.default_rng(0)
    plan = random.choice(["a", "b", "c"], 300)
    y = 2.0 * (plan == "a") - 2.0 * (plan == "c") + random.normal(size=300)
    data = make_frame(spark, noise=random.normal(size=300), plan=plan, y=y)
    model = selector(labelCol="y", k=1, outputCol="v").fit(data)
    assert model.selectedFeatures == ["plan"]
    encoded = {(row.plan, tuple(row.v.toArray())) for row in model.transform(data).collect()}
    assert len(encoded) == len({vector for _, vector in encoded}) == 3


def test_a_logistic_search_picks_telling_missingness_first(spark):
    data = spark.range(100).selectExpr("id % 2 y", "y + 2 * sin(id) weak", "IF(y = 1, NULL, cos(id)) x")
    assert sparkfs.ForwardSelector(labelCol="y", k=1).fit(data).selectedFeatures == ["x"]


def test_eight_distinct_rows_make_folds_that_agree(spark):
    data = spark.range(10_000).selectExpr("id % 2 a", "id div 2 % 2 b", "int(id % 7 < 1 + 4 * a) y")
    model = sparkfs.ForwardSelector(labelCol="y", k=1).fit(data)
    best = model.subsets().iloc[0]
    shares = np.array([1, 6, 5, 2]) / 7
    assert model.selectedFeatures == ["a"]
    # A fold that lacked some kinds of row would be far from the label's entropy given `a`.
    assert best["score"] == pytest.approx(-(shares @ np.log(shares)) / 2, abs=0.003)
    assert best["spread"] < 0.03


def test_a_shuffle_upstream_changes_no_held_out_score(spark):
    data = spark.range(3_000).selectExpr("sin(id) a", "cos(3 * id) b", "int(a + b / 2 > sin(7 * id)) y")
    selector = sparkfs.ForwardSelector(labelCol="y", k=2)
    anew_on_each_pass = F.udf(lambda: np.random.default_rng().random(), "double").asNondeterministic()
    shuffled = data.withColumn("draw", anew_on_each_pass()).repartition(3, "draw").drop("draw")
    pd.testing.assert_frame_equal(selector.fit(shuffled).subsets(), selector.fit(data).subsets(), atol=1e-6)


def test_names_stay_text_in_every_output_file(spark, tmp_path, capsys):
    names = ["<script>alert(1)</script>", "=1+1"]
    rows = "".join(f"{n % 2 + n % 3},{n % 5},{n % 2}\n" for n in range(60))
    (tmp_path / "t.csv").write_text(",".join([*names, "y\n"]) + rows)
    words = ["select", tmp_path / "t.csv", "--label", "y", "--method", "filter", "-k", 2, "--out"]
    assert main([*map(str, words), str(tmp_path / "out")]) == 0

    for table in ("summary", "scores", "steps"):
        lines = (tmp_path / "out" / f"{table}.csv").read_text().splitlines()
        assert {row["feature"] for row in csv.DictReader(lines)} == {names[0], "'=1+1"}
    texts, page = [], HTMLParser()
    page.handle_data = texts.append
    page.feed((tmp_path / "out" / "report.html").read_text())
    assert set(names) <= set(texts)
    assert "alert(1)" not in texts  # as it would be, between real tags
