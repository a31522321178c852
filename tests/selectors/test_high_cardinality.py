"""Categoricals with many levels, through every selector that trains a model."""

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.functions import vector_to_array
from sklearn.metrics import roc_auc_score

from sparkfs import (
    FilterSelector,
    ForwardSelector,
    ImportanceSelector,
    LassoSelector,
    SelectorModel,
    SignificanceSelector,
)
from sparkfs.engine.schemas.slots import get_attribute_names
from tests.linear_tables import force_distributed_fit, to_spark_frame

INPUTS = ["noise_code", "x", "merchant"]


def make_table(seed=0, level_count=400, row_count=8000):
    """`merchant` predicts the labels better than `x`, and `noise_code` does not predict them."""
    effects = np.random.default_rng(99).normal(size=level_count)
    rng = np.random.default_rng(seed)
    code, x = rng.integers(0, level_count, row_count), rng.normal(size=row_count)
    signal = 1.2 * effects[code] + 0.4 * x
    return pd.DataFrame(
        {
            "noise_code": [f"n{value}" for value in rng.integers(0, level_count, row_count)],
            "x": x,
            "merchant": [f"é{value}" if value else None for value in code],
            "merchant_id": np.where(code > 0, code - 1.0, np.nan),
            "amount": signal + rng.normal(size=row_count),
            "event": (signal + rng.logistic(size=row_count) > 1).astype(int),
            "tier": np.digitize(signal + rng.logistic(size=row_count), [-1, 1]),
            "fold": rng.integers(0, 3, row_count),
            "month": rng.integers(0, 12, row_count),
        }
    )


TABLE = make_table()


@pytest.fixture(scope="module")
def frame(spark):
    return to_spark_frame(spark, TABLE)


@pytest.mark.parametrize("selector", [ForwardSelector, LassoSelector, SignificanceSelector])
@pytest.mark.parametrize("label", ["amount", "event"])
@pytest.mark.slow
def test_signal_ranks_first_and_noise_is_rejected(frame, selector, label):
    model = selector(labelCol=label, inputCols=INPUTS).fit(frame)
    assert model.selectedFeatures == ["merchant", "x"]
    assert model.selection.facts["passes"] == 3
    assert "collinear" not in model.summary()["reason"]["noise_code"]


@pytest.mark.parametrize(
    "selector",
    [
        LassoSelector(labelCol="event"),
        ForwardSelector(labelCol="amount", scoring="bic"),
        ForwardSelector(labelCol="amount", timeCol="month"),
        ImportanceSelector(labelCol="tier"),
        ImportanceSelector(labelCol="amount", method="permutation", foldCol="fold"),
    ],
    ids=["lasso", "bic", "time", "multiclass", "permutation"],
)
@pytest.mark.slow
def test_best_single_feature_is_the_categorical(frame, selector):
    assert selector.setParams(k=1, inputCols=INPUTS).fit(frame).selectedFeatures == ["merchant"]


@pytest.mark.core
@pytest.mark.parametrize(("label", "name"), [("amount", "merchant_id"), ("event", "merchant")])
@pytest.mark.slow
def test_mllib_and_exact_scores_agree_on_any_partitioning(frame, label, name):
    selector = ForwardSelector(labelCol=label, inputCols=[name], categoricalCols=[name], k=1, foldCol="fold")
    with force_distributed_fit():
        exact = selector.fit(frame)
    mllib = selector.setParams(solver="mllib").fit(frame.orderBy("x").repartition(3))
    np.testing.assert_allclose(exact.steps()["score"], mllib.steps()["score"], rtol=2e-5)


def test_encoding_uses_no_row_of_the_same_group(frame):
    model = LassoSelector(labelCol="amount", inputCols=["x", "merchant"], groupCol="merchant_id", k=1).fit(
        frame
    )
    assert model.selectedFeatures == ["x"]


@pytest.mark.parametrize("selector", [ForwardSelector, SignificanceSelector])
def test_subdivision_of_a_categorical_is_not_selected_beside_it(spark, selector):
    rng = np.random.default_rng(0)
    county = rng.integers(0, 200, 6000)
    table = pd.DataFrame({"state": (county // 2).astype(str), "county": county.astype(str)})
    table["y"] = 3 * rng.normal(size=100)[county // 2] + rng.normal(size=len(table))
    model = selector(labelCol="y", forcedCols=["state"]).fit(to_spark_frame(spark, table))
    assert model.selectedFeatures == ["state"]


@pytest.mark.slow
def test_saved_pipeline_is_calibrated_on_new_rows(spark, frame, tmp_path):
    model = ForwardSelector(labelCol="event", inputCols=["merchant"], k=1).fit(frame)
    model.pipeline.save(str(tmp_path / "pipeline"))
    scored = PipelineModel.load(str(tmp_path / "pipeline")).transform(
        to_spark_frame(spark, make_table(seed=1))
    )
    labels, probabilities = np.array(scored.select("event", vector_to_array("probability")[1]).collect()).T
    assert roc_auc_score(labels, probabilities) > 0.72
    assert np.polyfit(probabilities, labels, 1)[0] == pytest.approx(1, abs=0.1)


@pytest.mark.core
def test_saved_output_vector_has_frequent_levels_and_a_target_encoding(spark, tmp_path):
    table = TABLE.assign(merchant=TABLE.merchant.mask(TABLE.month == 0, "frequent"))
    selector = FilterSelector(labelCol="amount", inputCols=["merchant"], k=1, outputCol="out")
    selector.fit(to_spark_frame(spark, table)).save(str(tmp_path / "model"))
    levels = ["frequent", "unseen", None, *(f"é{value}" for value in range(1, 400))]
    later = spark.createDataFrame(list(enumerate(levels)), "id int, merchant string")
    result = SelectorModel.load(str(tmp_path / "model")).transform(later)
    assert result.columns == ["id", "merchant", "out"]
    assert get_attribute_names(result.schema["out"]) == dict(
        enumerate(["merchant=frequent", "merchant (target encoding)", "merchant is missing"])
    )
    vectors = np.array([row.out.toArray() for row in result.collect()])
    assert vectors[:3].tolist() == [[1, 0, 0], [0, 0, 0], [0, 0, 1]]
    by_level = table.groupby("merchant").amount.agg(["mean", "size"]).loc[levels[3:]]
    is_encoded = vectors[3:, 1] != 0
    assert is_encoded.tolist() == (by_level["size"] >= 10).tolist()
    assert np.corrcoef(vectors[3:, 1][is_encoded], by_level["mean"][is_encoded])[0, 1] > 0.999


def test_a_stage_trained_on_the_output_vector_does_not_overfit_small_levels(spark):
    random, level_count = np.random.default_rng(0), 5000
    merchant, x = random.integers(level_count, size=30_000), random.normal(size=30_000)
    logit = x + random.normal(size=level_count)[merchant]
    label = (logit + random.logistic(size=len(x)) > 0).astype(int)
    table = pd.DataFrame({"x": x, "merchant": merchant.astype(str), "label": label})
    train, test = to_spark_frame(spark, table[:15_000]), to_spark_frame(spark, table[15_000:])
    pipeline = Pipeline(stages=[FilterSelector(k=2, outputCol="features"), LogisticRegression()]).fit(train)
    scored = pipeline.transform(test).select("label", vector_to_array("probability")[1])
    labels, probabilities = np.array(scored.collect()).T
    assert roc_auc_score(labels, probabilities) > roc_auc_score(label[15_000:], x[15_000:]) - 0.005


def test_filter_without_an_output_vector_takes_one_pass(frame):
    assert FilterSelector(labelCol="amount", inputCols=INPUTS, k=1).fit(frame).selection.facts["passes"] == 1
