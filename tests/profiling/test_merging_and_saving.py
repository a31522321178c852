import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.feature import HashingTF
from pyspark.sql import functions as F

import sparkfs
from sparkfs import Profile, SparkfsError
from sparkfs.profiling import saving
from tests.tables import assert_same_profile

SETTINGS = {"features": ["x", "few", "text", "words"], "bins": {"few": [1.5]}, "special": {"x": [-999]}}
FORMAT_1_PATH = Path(__file__).parents[1] / "saved" / "profile-1.zip"


@pytest.fixture(scope="module")
def days(spark):
    table = spark.range(0, 8000, 1, 2).selectExpr(
        "id div 4000 AS day",
        "IF(id > 7000, 'c', IF(id % 3 = 0, 'a', 'b')) AS y",
        "IF(id % 50 = 0, -999, randn(1) + id / 4000) AS x",
        "nullif(id % 5, 0) AS few",
        "string(id % (3 + id div 4000)) AS text",
        "rand(2) + 0.5 AS w",
        "id % 5 + randn(3) AS amount",
        "array(string(id % 3), string(id % 7)) AS tokens",
    )
    both = HashingTF(inputCol="tokens", outputCol="words", numFeatures=16).transform(table)
    return both.filter("day = 0"), both.filter("day = 1"), both


def test_merge_equals_profile_of_union_with_new_classes_and_groups(days):
    first, second, both = (sparkfs.profile(data, "y", by="day", weight="w", **SETTINGS) for data in days)
    original_scores = first.scores()
    for merged in (first.merge(second), second.merge(first)):
        assert_same_profile(merged, both)
        pd.testing.assert_frame_equal(merged.group_scores().sort_index(), both.group_scores().sort_index())
    pd.testing.assert_frame_equal(first.scores(), original_scores)


def test_a_continuous_label_needs_shared_bins(days):
    first = sparkfs.profile(days[0], "amount", **SETTINGS)
    with pytest.raises(SparkfsError, match="like=first"):
        first.merge(sparkfs.profile(days[1], "amount", **SETTINGS))
    second, both = (sparkfs.profile(data, "amount", like=first, **SETTINGS) for data in days[1:])
    assert_same_profile(first.merge(second), both)
    with pytest.raises(SparkfsError, match="differ in the feature 'few'"):
        first.merge(sparkfs.profile(days[1], "amount", like=first, features=["x"]))


def test_a_level_pooled_on_one_day_stays_pooled(spark):
    level = F.when(F.col("id") % 2 == 0, "common").otherwise(F.col("id").cast("string"))
    first, second = (
        sparkfs.profile(
            spark.range(row_count).select(level.alias("level"), (F.col("id") % 3).alias("y")), "y"
        )
        for row_count in (50_000, 100)
    )
    assert first.merge(second).table("level").sum(axis=1).to_dict() == {"common": 25_050, "(other)": 25_050}


@pytest.mark.core
def test_save_load_and_select_without_data(days, tmp_path):
    profile = sparkfs.profile(days[2], "amount", by="day", weight="w", **SETTINGS)
    profile.save(tmp_path / "profile")
    loaded = Profile.load(tmp_path / "profile")
    assert_same_profile(loaded, profile)
    assert_same_profile(loaded.merge(loaded), profile.merge(profile))
    transformed = sparkfs.FilterSelector(k=1).fit(loaded).transform(days[2])
    assert transformed.columns == ["day", "y", "few", "w", "amount", "tokens"]
    assert "Profile of 19 features" in loaded.html()
    with pytest.raises(SparkfsError, match="overwrite=True"):
        profile.save(tmp_path / "profile")
    member_suffixes = {Path(name).suffix for name in zipfile.ZipFile(tmp_path / "profile").namelist()}
    assert member_suffixes <= {".json", ".npy", ".arrow", ".parquet"}


def test_format_1_loads():
    profile = Profile.load(FORMAT_1_PATH)
    assert (profile.rows, profile.groups) == (60, [0, 1])
    assert profile.table("text").to_numpy().tolist() == [[10, 10]] * 3
    assert profile.edges("x") == [9.5]
    np.testing.assert_allclose(profile.scores().loc[["x", "v[1]"], "mean"], [29.5, 0.5])


def test_newer_and_corrupt_files_are_rejected(tmp_path, monkeypatch):
    profile = Profile.load(FORMAT_1_PATH)
    (tmp_path / "truncated").write_bytes(FORMAT_1_PATH.read_bytes()[:-100])
    with pytest.raises(SparkfsError, match="damaged"):
        Profile.load(tmp_path / "truncated")
    with monkeypatch.context() as patch:
        patch.setattr(saving, "FORMAT_VERSION", saving.FORMAT_VERSION + 1)
        profile.save(tmp_path / "newer")
    with pytest.raises(SparkfsError, match=r"(?i)upgrade"):
        Profile.load(tmp_path / "newer")
