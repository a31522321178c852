"""The content of a profile's report."""

import numpy as np
import pandas as pd
import pytest

import sparkfs
from sparkfs import SparkfsError
from sparkfs.profiling.reporting import build_report_tables
from sparkfs.report.content import ReportContent
from sparkfs.report.page import render_page
from tests.selectors.in_memory import build_candidates


def test_a_report_labels_the_null_group_as_missing(spark):
    frame = spark.range(40).selectExpr("id % 5 AS x", "id % 2 AS y", "IF(id < 20, 'a', NULL) AS month")
    page = sparkfs.profile(frame, "y", by="month").html()
    assert '<td class="text">missing</td>' in page
    assert ">None<" not in page


def test_a_report_keeps_rounded_edges_distinct(spark):
    frame = spark.range(40).selectExpr("id / 39 AS x", "id AS big", "id % 2 AS y")
    bins = {"x": [1 / 3, 0.7000011234, 0.7000021234], "big": [1234567.891]}
    page = sparkfs.profile(frame, "y", bins=bins).html()
    for label in ("[-inf, 0.3333)", "[0.3333, 0.70000112)", "[0.70000212, inf)", "[-inf, 1234568)"):
        assert label in page


def test_a_report_does_not_overwrite_a_non_html_file(spark, tmp_path):
    profile = sparkfs.profile(spark.range(40).selectExpr("id AS x", "id % 2 AS y"), "y")
    path = tmp_path / "table.csv"
    path.write_text("rows")
    with pytest.raises(SparkfsError, match=r"End the name with \.html"):
        profile.report(path)
    assert path.read_text() == "rows"


def make_email_table():
    """Return 200 rows of `common`, 20 low-weight rows of `twenty`, and 19 high-weight rows per address."""
    row_counts = {"common": 200, "twenty": 20, None: 3} | {f"user{n}@example.org": 19 for n in range(3)}
    table = pd.DataFrame({"email": [level for level, count in row_counts.items() for _ in range(count)]})
    is_address = table["email"].str.contains("@", na=False)
    noise = np.random.default_rng(0).normal(size=len(table))
    return table.assign(y=5 * is_address + noise, w=np.where(is_address, 3, 0.1))


@pytest.mark.parametrize("weight", [None, "w"])
def test_a_report_pools_levels_of_under_20_rows(weight):
    profile = build_candidates(make_email_table(), regression=True, weight=weight).profile
    bins = build_report_tables(profile, ["email"])["bins"]
    assert bins["bin"].tolist() == ["common", "twenty", "(other)", "(missing)"]
    assert bins["rows"].sum() == pytest.approx(profile.table("email").to_numpy().sum())
    assert "example.org" not in profile.html()


def test_a_report_pools_the_coefficients_of_rare_levels(spark, tmp_path):
    data = spark.createDataFrame(make_email_table())
    model = sparkfs.LassoSelector(labelCol="y", weightCol="w").fit(data)
    assert "email=user0@example.org" in model.coefficients().index
    model.save(str(tmp_path / "model"))
    page = sparkfs.SelectorModel.load(str(tmp_path / "model")).html()
    assert "example.org" not in page
    assert "email: 3 levels of under 20 rows" in page
    assert "email=common" in page


def test_a_report_keeps_the_coefficient_of_a_special_value():
    coefficients = pd.DataFrame({"feature": "x", "coefficient": [1.0, 2.0]}, ["x", "x=-999"])
    scores = pd.DataFrame({"kind": ["numeric"], "adjusted_mutual_info": [0.1]}, ["x"])
    assert "x=-999" in render_page(
        ReportContent("Report", tables={"scores": scores, "coefficients": coefficients})
    )
