"""Drift among rows that have no label."""

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.feature import HashingTF

import sparkfs
from sparkfs import Profile
from sparkfs.profiling.labeled_dataset import LabeledDataset, ProfileConfig

FEATURES = ["x", "flag", "plan", "words"]


@pytest.fixture(scope="module")
def months(spark):
    """Every feature shifts in month 3, which has neither labels nor weights. `full` has no missing label."""
    data = spark.range(0, 4000, 1, 2).selectExpr("id", "id % 4 AS month", "int(rand(1) < 0.4) AS full")
    data = data.selectExpr(
        "month",
        "full",
        "IF(month < 3, full, NULL) AS y",
        "IF(month < 3, full + randn(2), NULL) AS amount",
        "IF(month < 3, 2.0D, NULL) AS w",
        "randn(3) + full + IF(month = 3, 3, 0) AS x",
        "int(month = 3) AS flag",
        "IF(month = 3, 'new', string(id % 3)) AS plan",
        "array(string(month = 3)) AS tokens",
    )
    return HashingTF(inputCol="tokens", outputCol="words", numFeatures=4).transform(data)


@pytest.fixture(scope="module")
def expected_psi(months):
    return get_psi(sparkfs.profile(months, "full", by="month", features=FEATURES))


def get_psi(profile):
    return profile.group_scores()["psi"].sort_index()


@pytest.mark.core
def test_psi_includes_a_fully_unlabeled_group(months, expected_psi, tmp_path):
    profile = sparkfs.profile(months, "y", by="month", features=FEATURES, bins={"x": "monotone"})
    assert (profile.groups, profile.rows, profile.unlabelled_rows) == ([0, 1, 2, 3], 3000, 1000)
    assert (profile.scores().loc[["x", "flag", "plan"], "psi"] > 3).all()
    pd.testing.assert_series_equal(get_psi(profile), expected_psi)
    assert profile.scores(3)[["adjusted_mutual_info", "iv", "log10p"]].isna().all(axis=None)
    assert profile.table("x", 3).empty
    assert "Drift" in profile.html()
    profile.save(tmp_path / "profile")
    pd.testing.assert_frame_equal(Profile.load(tmp_path / "profile").group_scores(), profile.group_scores())


def test_psi_with_a_continuous_label_and_missing_weights(months, expected_psi, tmp_path):
    months.write.parquet(str(tmp_path / "months"))
    profile = sparkfs.profile(tmp_path / "months", "amount", by="month", weight="w", features=FEATURES)
    pd.testing.assert_series_equal(get_psi(profile), expected_psi)


def test_unlabeled_rows_merge(months, expected_psi):
    first, second = (
        sparkfs.profile(months.filter(condition), "y", by="month", features=FEATURES)
        for condition in ("month < 2", "month >= 2")
    )
    for merged in (first.merge(second), second.merge(first)):
        np.testing.assert_allclose(get_psi(merged), expected_psi, atol=1e-9)


@pytest.mark.parametrize(("label", "by"), [("full", "month"), ("y", None)])
def test_population_is_skipped_without_groups_or_unlabeled_rows(months, label, by):
    profile = LabeledDataset.open(months, ProfileConfig(label, ["x"], by=by)).get_profile()
    assert profile.summaries.population is None
