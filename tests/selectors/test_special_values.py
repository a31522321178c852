"""Declared special values in models: the ordinary mean, and an indicator that enters with its column."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pyspark.ml import PipelineModel
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.functions import vector_to_array

from sparkfs import FilterSelector, ForwardSelector, LassoSelector, SelectorModel, SignificanceSelector
from sparkfs.engine.schemas.slots import get_attribute_names
from tests.linear_tables import force_distributed_fit, to_spark_frame

SPECIAL = {"a": [-999, -1e6], "b": [-999]}


def make_table(row_count=2000):
    """`a` and `b` are -999 in the same rows. In `a`, -999 lowers the labels and null raises them."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["noise", "a", "b"])
    draw = rng.random(row_count)
    signal = np.select([draw < 0.08, draw > 0.9], [-2.0, 2 + table.b], table.a + table.b)
    table.loc[draw < 0.08, ["a", "b"]] = -999
    table.loc[draw > 0.9, "a"] = np.nan
    return table.assign(
        amount=signal + rng.normal(size=row_count),
        event=(signal + rng.logistic(size=row_count) > 0).astype(int),
        fold=rng.integers(0, 3, row_count),
    )


TABLE = make_table()
SETTINGS = {"inputCols": ["noise", "a", "b"], "specialValues": SPECIAL}


@pytest.fixture(scope="module")
def frame(spark):
    return to_spark_frame(spark, TABLE)


@pytest.mark.parametrize("selector", [LassoSelector, ForwardSelector])
@pytest.mark.parametrize("label", ["amount", "event"])
def test_columns_that_share_a_special_value_are_selected(frame, selector, label):
    model = selector(labelCol=label, foldCol="fold", **SETTINGS).fit(frame)
    assert sorted(model.selectedFeatures) == ["a", "b"]
    assert model.selection.facts["passes"] == 1


@pytest.mark.parametrize(("label", "reference"), [("amount", sm.OLS), ("event", sm.Logit)])
def test_special_value_and_null_have_separate_coefficients(frame, label, reference):
    with force_distributed_fit():
        model = SignificanceSelector(labelCol=label, alpha=0.001, **SETTINGS).fit(frame)
    ordinary = TABLE[["a", "b"]].mask(TABLE[["a", "b"]] == -999)
    indicators = {"(intercept)": 1, "a is missing": TABLE.a.isna(), "a=-999": TABLE.a == -999}
    expected = reference(TABLE[label], ordinary.fillna(ordinary.mean()).assign(**indicators).astype(float))
    actual = model.coefficients()["coefficient"]
    assert actual.to_dict() == pytest.approx(expected.fit().params.to_dict(), abs=1e-5)


def test_mllib_and_exact_scores_agree(frame):
    exact, mllib = (
        ForwardSelector(
            labelCol="amount",
            inputCols=["a"],
            specialValues={"a": [-999]},
            k=1,
            foldCol="fold",
            solver=solver,
        ).fit(frame)
        for solver in ("auto", "mllib")
    )
    np.testing.assert_allclose(exact.steps()["score"], mllib.steps()["score"], rtol=1e-7)


@pytest.mark.parametrize("selector", [SignificanceSelector, LassoSelector, ForwardSelector])
@pytest.mark.parametrize("label", ["amount", "event"])
def test_special_value_in_one_row(spark, selector, label):
    table = TABLE[TABLE.a > -999].reset_index(drop=True)
    table.loc[5, "a"] = 999999
    model = selector(labelCol=label, inputCols=["a", "b"], specialValues={"a": [999999]})
    model = model.fit(to_spark_frame(spark, table))
    assert sorted(model.selectedFeatures) == ["a", "b"]
    assert model.selection.encoding.special_indicators == {"a": [999999] if label == "amount" else []}
    assert not any("separates" in warning for warning in model.warnings)


@pytest.mark.core
def test_saved_output_vector_replaces_special_values_of_columns_and_slots(spark, tmp_path):
    table = pd.DataFrame({"a": [1, 3, -999, None], "s": [-1.0, 2, 4, 6], "t": [1.0, 0, 0, 2], "y": range(4)})
    frame = VectorAssembler(inputCols=["s", "t"], outputCol="v").transform(to_spark_frame(spark, table))
    selector = FilterSelector(
        labelCol="y",
        task="regression",
        inputCols=["a", "v"],
        forcedCols=["a", "s", "t"],
        specialValues={"a": [-999, 77], "s": [-1]},
        outputCol="out",
    )
    selector.fit(frame.drop("s", "t")).save(str(tmp_path / "model"))
    model = SelectorModel.load(str(tmp_path / "model"))
    result = model.transform(frame.drop("s", "t").replace(3.0, 77.0, "a")).orderBy("y")
    names = get_attribute_names(result.schema["out"])
    assert [names[index] for index in range(6)] == ["a", "a is missing", "a=-999", "s", "s=-1", "t"]
    assert [row[0] for row in result.select(vector_to_array("out")).collect()] == [
        [1, 0, 0, 4, 1, 1],
        [2, 0, 0, 2, 0, 0],
        [2, 0, 1, 4, 0, 0],
        [2, 1, 0, 6, 0, 2],
    ]


def test_saved_pipeline_predicts_from_the_indicator(frame, tmp_path):
    model = ForwardSelector(labelCol="amount", k=2, foldCol="fold", **SETTINGS).fit(frame)
    model.pipeline.save(str(tmp_path / "pipeline"))
    rows = (
        PipelineModel.load(str(tmp_path / "pipeline"))
        .transform(frame)
        .select("amount", "prediction")
        .toPandas()
    )
    assert (rows.amount - rows.prediction).std() == pytest.approx(1, abs=0.05)
