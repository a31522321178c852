"""Leak warnings for features with missing or special values."""

import numpy as np
import pandas as pd
import pytest

import sparkfs
from tests.selectors.in_memory import build_candidates


def make_leak_table(missing_share, fill=np.nan):
    random = np.random.default_rng(0)
    y = (random.random(10_000) < 0.01).astype(int)
    x = np.where(random.random(len(y)) < missing_share, fill, 10 * y + random.normal(size=len(y)))
    return pd.DataFrame({"x": x, "y": y})


@pytest.mark.parametrize("missing_share", [0, 0.06, 0.5, 0.8])
def test_a_numeric_leak_with_nulls(missing_share):
    profile = build_candidates(make_leak_table(missing_share)).profile
    assert profile.leaks == ["x"]
    assert profile.warnings[0].startswith("Likely leak: 'x'")


def test_a_numeric_leak_with_special_values(spark):
    data = spark.createDataFrame(make_leak_table(0.3, fill=-999))
    assert sparkfs.profile(data, "y", special={"x": [-999]}).leaks == ["x"]


@pytest.mark.parametrize("kind", ["categorical", "multiclass", "continuous"])
def test_other_leaks_with_nulls(kind):
    random = np.random.default_rng(1)
    y = random.normal(size=3000) if kind == "continuous" else random.integers(3, size=3000)
    x = pd.Series(y.astype(str) if kind == "categorical" else y).mask(random.random(3000) < 0.4)
    profile = build_candidates(pd.DataFrame({"x": x, "y": y}), regression=kind == "continuous").profile
    assert profile.leaks == ["x"]


def test_separation_of_one_ordinary_row_is_not_a_leak():
    table = pd.DataFrame({"x": np.nan, "y": 0}, range(1000))
    table.loc[:199, "x"], table.loc[1:199, "y"] = np.arange(200) / 7, 1
    table.loc[800:, "y"] = 1
    profile = build_candidates(table).profile
    assert profile.scores().loc["x", "auc"] == pytest.approx(1)
    assert profile.scores().loc["x", "log10p"] < -6
    assert profile.leaks == []


@pytest.mark.parametrize("missing_rate", [0, 0.1])
def test_leak_of_imbalanced_classes(missing_rate):
    random = np.random.default_rng(0)
    label = random.choice(3, 10_000, p=[0.9, 0.08, 0.02])
    leak = np.where(
        random.random(len(label)) < missing_rate, np.nan, 10 * label + random.normal(size=len(label))
    )
    table = pd.DataFrame({"leak": leak, "strong": 2 * label + random.normal(size=len(label)), "y": label})
    assert build_candidates(table).profile.leaks == ["leak"]
