import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.tuning import ParamGridBuilder

from sparkfs.errors import SparkfsError
from tests.stages.example import FirstSelector


def test_defaults_getters_and_setters():
    selector = FirstSelector(k=3)
    assert (selector.getK(), selector.getLabelCol(), selector.getBins(), selector.getWeightCol()) == (
        3,
        "label",
        10,
        None,
    )
    assert not selector.isSet("labelCol")
    assert selector.setLabelCol("y").setParams(k=None).getLabelCol() == "y"
    assert not selector.isDefined("k")
    assert "setNumFolds" in dir(selector)
    assert "numFolds: The number of cross-validation folds. (default: 3)" in selector.explainParams()
    assert not hasattr(selector, "getKay")


@pytest.mark.parametrize(
    ("name", "given", "stored"),
    [
        ("k", np.int32(4), 4),
        ("k", 4.0, 4),
        ("seed", 2**63 - 1, 2**63 - 1),
        ("inputCols", pd.Index(["a", "b"]), ["a", "b"]),
        ("inputCols", np.array(["a"]), ["a"]),
        ("positiveLabel", np.True_, True),
        ("bins", {"a": (2, 1), "b": "mdlp", "c": 4}, {"a": [1.0, 2.0], "b": "mdlp", "c": 4}),
        ("bins", {"a": pd.Series([1, 2], index=[0.25, 0.75])}, {"a": [1.0, 2.0]}),
        ("specialValues", {"a": np.array([-999])}, {"a": [-999.0]}),
    ],
)
def test_values_are_stored_in_plain_form(name, given, stored):
    assert repr(FirstSelector().setParams(**{name: given}).get_setting(name)) == repr(stored)


@pytest.mark.parametrize(
    ("name", "given", "allowed"),
    [
        ("k", 0, "an integer that is at least 1"),
        ("k", 2.5, "an integer"),
        ("k", True, "an integer"),
        ("k", "3", "an integer"),
        ("minBinShare", float("nan"), "at least 0 and at most 0.5"),
        ("inputCols", "age", "a list of column names"),
        ("labelCol", "", "a column name"),
        ("task", "ranking", "'auto', 'classification', 'regression'"),
        ("bins", {"a": [1, "b"]}, "a list of cut-offs"),
        ("bins", 1001, "from 2 to 1,000"),
        ("bins", [1, 2], "a dict from column"),
        ("estimator", "forest", "a pyspark.ml Estimator"),
    ],
)
def test_errors_name_the_parameter_the_rule_and_the_value(name, given, allowed):
    selector = FirstSelector()
    with pytest.raises(SparkfsError) as refusal:
        selector.setParams(numFolds=5, **{name: given})
    assert all(part in str(refusal.value) for part in (f"{name} must be", allowed, repr(given)))
    assert selector.getNumFolds() == 3


def test_a_typo_gets_the_nearest_name():
    with pytest.raises(SparkfsError, match="Did you mean 'labelCol'"):
        FirstSelector().setParams(labelcol="y")


def test_a_grid_reaches_copies_and_nested_estimators_only():
    inner = FirstSelector(k=1)
    outer = FirstSelector(k=1, estimator=inner)
    grid = ParamGridBuilder().addGrid(outer.k, [2, 3]).addGrid(inner.k, [7]).build()
    assert [(c.getK(), c.getEstimator().getK()) for c in map(outer.copy, grid)] == [(2, 7), (3, 7)]
    assert (outer.getK(), inner.getK()) == (1, 1)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda stage: pickle.loads(pickle.dumps(stage))])
def test_stages_can_be_cloned(clone):
    assert clone(FirstSelector(k=2)).setSeed(5).getK() == 2
