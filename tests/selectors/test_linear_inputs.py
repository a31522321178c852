"""Degenerate inputs, for each selector that fits linear models from aggregates."""

import numpy as np
import pytest
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import functions as F

from sparkfs import ForwardSelector, LassoSelector, SignificanceSelector
from tests.linear_tables import force_distributed_fit, make_mixed_table, to_spark_frame

SELECTORS = [SignificanceSelector, LassoSelector, ForwardSelector]


@pytest.fixture(scope="module")
def frame(spark):
    table = make_mixed_table(500).assign(constant=1.0)
    table.loc[3, "weak"] = np.inf
    frame = to_spark_frame(spark, table).withColumn("code", (F.col("strong") > 1000).cast("int"))
    return VectorAssembler(inputCols=["noise", "strong"], outputCol="v").transform(frame)


@pytest.mark.parametrize("selector", SELECTORS)
@pytest.mark.parametrize("label", ["amount", "event"])
def test_no_usable_candidate(frame, selector, label):
    assert selector(labelCol=label, inputCols=["constant"], k=1).fit(frame).selectedFeatures == []


@pytest.mark.parametrize(
    ("selector", "label"),
    [(SignificanceSelector, "amount"), (LassoSelector, "amount"), (ForwardSelector, "event")],
)
def test_slots_codes_infinities_and_a_forced_constant(frame, selector, label):
    settings = {"inputCols": ["v", "code", "weak"], "categoricalCols": ["code"], "forcedCols": ["constant"]}
    with force_distributed_fit():
        model = selector(labelCol=label, k=2, **settings).fit(frame)
    assert model.selectedFeatures == ["constant", "strong"]


def test_logistic_elimination_can_remove_every_feature(frame):
    model = SignificanceSelector(labelCol="event", inputCols=["noise", "shade"], alpha=0.001).fit(frame)
    assert model.selectedFeatures == []
    assert list(model.coefficients().index) == ["(intercept)"]
