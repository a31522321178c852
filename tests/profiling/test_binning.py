"""Bins of nearly constant columns, and the type conversion of cut-offs and special values."""

from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import sparkfs
from sparkfs import Profile
from sparkfs.profiling.binning import Binning
from tests.selectors.in_memory import build_candidates


def build_sparse_profile(binning, non_zero_share=0.03, sign=1, non_zero_rate=0.6):
    random = np.random.default_rng(0)
    is_non_zero = random.random(20_000) < non_zero_share
    x = sign * is_non_zero * random.exponential(size=20_000)
    y = random.random(20_000) < np.where(is_non_zero, non_zero_rate, 0.05)
    profile = build_candidates(pd.DataFrame({"x": x, "y": y.astype(int)})).profile
    return Profile(replace(profile.summaries, binning=binning))


@pytest.mark.parametrize("bins", ["monotone", "mdlp", 2, 10])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("non_zero_share", "min_iv"), [(0.03, 0.6), (0.003, 0.06)])
def test_a_rare_non_zero_signal_is_kept(bins, sign, non_zero_share, min_iv):
    profile = build_sparse_profile(Binning.parse(bins), non_zero_share, sign)
    assert profile.scores().loc["x", "iv"] > min_iv


def test_an_explicit_minimum_share_has_no_exception():
    assert build_sparse_profile(Binning.parse("monotone", min_share=0.05)).edges("x") == []


def test_rare_noise_gets_no_monotone_bin():
    assert build_sparse_profile(Binning.parse("monotone"), non_zero_rate=0.05).edges("x") == []


def test_the_default_minimum_share_merges_with_that_of_release_0_1():
    released, current = (build_sparse_profile(Binning(min_share=share)) for share in (0.05, None))
    assert released.merge(current).rows == 40_000


@pytest.fixture(scope="module", params=["float", "decimal(9,3)", "decimal(38,20)"])
def sources(request, spark, tmp_path_factory):
    """A DataFrame and its Parquet path."""
    convert = float if request.param == "float" else Decimal
    rows = [(convert(text), index % 2) for index, text in enumerate(["-999.9", "0.7", "2", "3.3"])]
    frame = spark.createDataFrame(rows, f"x {request.param}, y int")
    path = str(tmp_path_factory.mktemp("constants") / "table")
    frame.write.parquet(path)
    return frame, path


def test_profile_compares_constants_in_column_type(sources):
    for data in sources:
        profile = sparkfs.profile(data, "y", special={"x": [-999.9, 1e300]}, bins={"x": [0.7, 3.3]})
        assert profile.scores().loc["x", "mean"] == pytest.approx(2)
        assert profile.build_feature_table("x").table.counts.sum(axis=1).tolist() == [0, 2, 1, 1, 0, 0]


def test_stages_compare_constants_in_column_type(sources):
    frame, path = sources
    settings = {"labelCol": "y", "specialValues": {"x": [-999.9]}}
    model = sparkfs.Discretizer(bins={"x": [0.7, 3.3]}, **settings).fit(path)
    assert [row.x_bin for row in model.transform(frame).sort("x").collect()] == [3, 1, 1, 2]
    summary = sparkfs.FilterSelector(score="variance", k=1, **settings).fit(path).summary()
    assert summary.loc["x", "score"] == pytest.approx(1.69)


def test_saved_cutoffs_match_and_labels_show_given_digits(sources):
    bins = {"x": [0.7, 3.3]}
    profile = sparkfs.profile(sources[1], "y", special={"x": [-999.9]}, bins=bins)
    labels = sparkfs.Discretizer(bins=bins).fit(profile).table("x")["label"].tolist()
    assert labels[:4] == ["[-inf, 0.7)", "[0.7, 3.3)", "[3.3, inf)", "-999.9"]
