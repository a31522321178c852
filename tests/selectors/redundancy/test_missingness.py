"""Missing and special values in correlations between candidates."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors

import sparkfs
from sparkfs import CorrelationSelector, InformationSelector
from sparkfs.profiling.binning import Binning
from sparkfs.selectors.redundancy import pair_information
from tests.selectors.in_memory import build_candidates
from tests.selectors.small_tables import write_parquet

ROW_COUNT = 3000
SETTINGS = [{"measure": "pearson"}, {"measure": "spearman"}, {"measure": "association"}, {"maxVif": 5}]


def make_candidates(table, special, forced=()):
    candidates = build_candidates(table, forced=forced)
    candidates.labeled_data.config = replace(candidates.labeled_data.config, binning=Binning(special=special))
    return candidates


def make_independent_table():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(ROW_COUNT, 2)), columns=["a", "b"])
    table = table.assign(
        flag=1.0 * (random.random(ROW_COUNT) < 0.05), text=random.choice(["p", "q"], ROW_COUNT)
    )
    table["other_text"] = random.choice(["p", "q"], ROW_COUNT)
    return table.assign(y=table.a + table.b + random.logistic(size=ROW_COUNT) > 0)


def make_duplicate_table():
    """`copy` nearly equals `x`. The label also depends on `is_flagged`, which is returned separately."""
    random = np.random.default_rng(0)
    x, is_flagged = random.normal(size=ROW_COUNT), random.random(ROW_COUNT) < 0.15
    y = 2 * x + 2 * is_flagged + random.logistic(size=ROW_COUNT) > 0
    return pd.DataFrame({"x": x, "copy": x + random.normal(0, 0.05, ROW_COUNT), "y": y}), is_flagged


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("placeholder", [np.nan, -999.0])
def test_shared_missingness_does_not_make_duplicates(settings, placeholder):
    table = make_independent_table()
    table.loc[:1799, ["a", "b", "flag"]] = placeholder
    table.loc[:1799, ["text", "other_text"]] = None
    candidates = make_candidates(table, dict.fromkeys(["a", "b", "flag"], (-999.0,)))
    selection = CorrelationSelector(threshold=0.2, **settings).choose(candidates)
    assert len(selection.selected) == 5


@pytest.mark.parametrize("max_matrix_features", [0, 1000])
def test_fcq_ignores_shared_missingness(monkeypatch, max_matrix_features):
    monkeypatch.setattr(pair_information, "MAX_MATRIX_FEATURES", max_matrix_features)
    table = make_independent_table()
    table.loc[:1799, ["a", "b", "flag"]] = -999
    table.loc[:1799, ["text", "other_text"]] = None
    candidates = make_candidates(table, dict.fromkeys(["a", "b", "flag"], (-999.0,)))
    matrix = InformationSelector(criterion="fcq", k=5).choose(candidates).tables["matrix"].to_numpy()
    assert matrix[np.triu_indices(5, 1)].max() < 0.15


def test_association_ignores_null_rows_of_sparse_slots(spark):
    random = np.random.default_rng(0)
    rows = [
        (Vectors.dense([-1.0 * (random.random() < 0.1)]), str(random.integers(2)), index % 2)
        for index in range(300)
    ]
    frame = spark.createDataFrame(rows + [(None, None, 0), (None, None, 1)] * 5, ["v", "text", "y"])
    model = CorrelationSelector(labelCol="y", measure="association").fit(frame)
    assert model.matrix().loc["v[0]", "text"] < 0.2


def test_presence_indicator_does_not_replace_values():
    table, is_flagged = make_duplicate_table()
    table = table.assign(
        indicator=np.where(is_flagged, np.nan, 1), noise=np.where(is_flagged, np.nan, table.index % 7)
    )
    candidates = build_candidates(table, forced=["indicator"])
    assert "noise" in CorrelationSelector(measure="association").choose(candidates).selected


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("placeholder", [np.nan, -999.0])
def test_informative_missingness_keeps_a_duplicate(settings, placeholder):
    table, is_flagged = make_duplicate_table()
    table.loc[is_flagged, "copy"] = placeholder
    table["second_copy"] = table["copy"]
    table["randomly_missing"] = table.x.where(table.index % 9 > 0)
    special = dict.fromkeys(["copy", "second_copy"], (-999.0,))
    selection = CorrelationSelector(**settings).choose(make_candidates(table, special, forced=["x"]))
    assert sorted(selection.selected) == ["copy", "x"]
    assert "missing or special values predict the label (p = " in selection.reasons["copy"]


def test_duplicate_with_the_same_missingness_is_dropped():
    table, is_flagged = make_duplicate_table()
    table.loc[is_flagged, ["x", "copy"]] = np.nan
    assert len(CorrelationSelector().choose(build_candidates(table)).selected) == 1


@pytest.mark.core
def test_pearson_is_exact_beside_huge_excluded_values(spark, tmp_path):
    table, _ = make_duplicate_table()
    table.loc[:99, ["x", "copy"]] = 999999999, np.nan
    path = write_parquet(tmp_path, table)
    expected = table.x.corr(table["copy"])
    assert sparkfs.correlations(path).loc["x", "copy"] == pytest.approx(expected, abs=1e-12)
    model = CorrelationSelector(labelCol="y", specialValues={"x": []}).fit(path)
    assert model.matrix().loc["x", "copy"] == pytest.approx(expected, abs=1e-12)
    assert len(model.selectedFeatures) == 1
