import gc
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyspark.ml.regression import LinearRegression, LinearRegressionModel

from sparkfs import ImportanceSelector
from sparkfs.engine.training.thread_pool import SparkThreadPool


@pytest.mark.core
def test_an_interrupt_cancels_running_jobs(spark):
    error_messages = []

    def run_item(item):
        if item == "interrupt":
            time.sleep(0.5)
            raise KeyboardInterrupt
        try:
            spark.range(10**13, numPartitions=1).selectExpr("max(sin(id))").collect()
        except Exception as error:
            error_messages.append(str(error).lower())

    with pytest.raises(KeyboardInterrupt), SparkThreadPool(spark, 2) as threads:
        threads.map(run_item, ["endless", "interrupt"])
    assert len(error_messages) == 1
    assert "cancel" in error_messages[0]
    assert spark.range(3).count() == 3


@pytest.mark.core
def test_no_remote_model_is_finalized_inside_a_submit(spark, platform, monkeypatch):
    if platform != "connect":
        pytest.skip("only the finalizer of a remote model calls submit")
    submit = ThreadPoolExecutor.submit
    finalize = LinearRegressionModel.__del__
    fit = LinearRegression.fit
    call_stacks = []
    fitted_models = []

    def collect_and_submit(*args, **kwargs):
        # The worst case: another thread has just called gc.enable(), and a collection is due.
        if gc.get_threshold()[0] and fitted_models:
            gc.collect()
        return submit(*args, **kwargs)

    def record_and_finalize(model):
        call_stacks.append({frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe())})
        finalize(model)

    def count_and_fit(estimator, rows):
        fitted_models.append(estimator.uid)
        return fit(estimator, rows)

    gc.collect()
    monkeypatch.setattr(ThreadPoolExecutor, "submit", collect_and_submit)
    monkeypatch.setattr(LinearRegression, "fit", count_and_fit)
    monkeypatch.setattr(LinearRegressionModel, "__del__", record_and_finalize)
    frame = spark.range(200).selectExpr("sin(id) AS x", "x + cos(7 * id) / 9 AS label")
    model = ImportanceSelector(method="permutation", estimator=LinearRegression(), numFolds=2).fit(frame)
    assert model.selectedFeatures == ["x"]
    assert len(call_stacks) == len(fitted_models) > 0
    assert not any("collect_and_submit" in names for names in call_stacks)
