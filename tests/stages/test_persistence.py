import os
import subprocess
import sys
from pathlib import Path

import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import Binarizer
from pyspark.ml.regression import LinearRegression
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder

from sparkfs import SelectorModel
from sparkfs.errors import SparkfsError
from tests.stages.example import FirstSelector


@pytest.fixture(scope="module")
def frame(spark):
    return spark.range(0, 40, 1, 1).selectExpr("id % 5D as a", "id % 7D as b", "id % 5D + id % 7D as label")


def test_params_survive_and_overwriting_is_on_request(tmp_path):
    selector = FirstSelector(k=2).setParams(bins={"a": [1, 2]}, positiveLabel=True, weightCol=None)
    FirstSelector().save(tmp_path / "s")
    with pytest.raises(SparkfsError, match="already exists"):
        selector.save(tmp_path / "s")
    selector.write().overwrite().save(tmp_path / "s")
    loaded = FirstSelector.load(tmp_path / "s")
    assert (loaded.uid, loaded.extractParamMap()) == (selector.uid, selector.extractParamMap())
    assert not loaded.isSet("labelCol")


@pytest.mark.parametrize("name", ["notes.txt", "parts/engine/notes.txt", ".git/HEAD", "part-00000.parquet"])
@pytest.mark.parametrize("has_stage", [True, False])
def test_overwriting_deletes_no_file_of_the_user(tmp_path, name, has_stage):
    path = tmp_path / "s"
    if has_stage:
        FirstSelector().save(path)
    (path / name).parent.mkdir(parents=True, exist_ok=True)
    (path / name).write_text("user")
    for target in (path, path / name):
        with pytest.raises(SparkfsError, match=f"would delete .*{Path(name).name}"):
            FirstSelector().write().overwrite().save(target)
    assert (path / name).read_text() == "user"


def test_overwriting_accepts_an_empty_directory(tmp_path):
    FirstSelector(k=2).write().overwrite().save(tmp_path)
    assert FirstSelector.load(tmp_path).getK() == 2


@pytest.mark.core
def test_a_remote_stage_with_nested_parts_is_overwritten(spark, remote, tmp_path):
    for k in (1, 2):
        selector = FirstSelector(k=k, estimator=LinearRegression(maxIter=k))
        selector.write().overwrite().save(f"{remote}/s")
    loaded = FirstSelector.load(f"{remote}/s")
    assert (loaded.getK(), loaded.getEstimator().getMaxIter()) == (2, 2)
    (tmp_path / "s" / "notes.txt").touch()
    with pytest.raises(SparkfsError, match=r"would delete notes\.txt"):
        selector.write().overwrite().save(f"{remote}/s")


def test_wrong_newer_and_damaged_directories_are_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setattr(FirstSelector, "_format_version", 99)
        FirstSelector().save(tmp_path / "s")
    for stage, path, message in [
        (FirstSelector, "s", "format version 99"),
        (SelectorModel, "s", "holds a saved FirstSelector, which does not load as SelectorModel"),
        (SelectorModel, "", "has no stage.zip"),
        (SelectorModel, "absent", "does not exist"),
    ]:
        with pytest.raises(SparkfsError, match=message):
            stage.load(tmp_path / path)
    os.truncate(tmp_path / "s" / "stage.zip", 50)
    with pytest.raises(SparkfsError, match="damaged"):
        FirstSelector.load(tmp_path / "s")


def test_a_model_saved_in_format_1_loads():
    model = SelectorModel.load(Path(__file__).parent / "model_format_1")
    assert (model.selectedFeatures, model.getOutputCol()) == (["plan", "age"], "features")
    assert model.selection.encoding.levels == {"plan": ["basic", "pro"]}
    assert model.summary()["reason"].tolist() == ["relevant", "relevant", "constant"]


def test_a_new_process_loads_a_model_without_starting_spark():
    script = "import sys, sparkfs; print(*sparkfs.SelectorModel.load(sys.argv[1]).selectedFeatures)"
    directory = Path(__file__).parent / "model_format_1"
    clean = {name: value for name, value in os.environ.items() if "SPARK" not in name}
    assert (
        subprocess.check_output([sys.executable, "-c", script, directory], text=True, env=clean)
        == "plan age\n"
    )


@pytest.mark.core
def test_nested_pipelines_and_evaluators(spark, tmp_path):
    nested = Pipeline(stages=[FirstSelector(k=1), LinearRegression(regParam=0.25)])
    FirstSelector().save(tmp_path / "s")
    selector = FirstSelector(estimator=nested).setEvaluator(RegressionEvaluator(metricName="mae"))
    selector.write().overwrite().save(tmp_path / "s")
    loaded = FirstSelector.load(tmp_path / "s")
    first, regression = loaded.getEstimator().getStages()
    assert (first.getK(), regression.getRegParam(), loaded.getEvaluator().getMetricName()) == (1, 0.25, "mae")


def test_cross_validator_tunes_saves_and_loads(frame, tmp_path):
    selector = FirstSelector(inputCols=["a", "b"], outputCol="features")
    validator = CrossValidator(
        estimator=Pipeline(stages=[selector, LinearRegression()]),
        estimatorParamMaps=ParamGridBuilder().addGrid(selector.k, [1, 2]).build(),
        evaluator=RegressionEvaluator(),
        numFolds=2,
        seed=1,
    )
    validator.fit(frame).save(str(tmp_path / "cv"))
    loaded = CrossValidatorModel.load(str(tmp_path / "cv"))
    assert loaded.bestModel.stages[0].selectedFeatures == ["a", "b"]
    assert all(
        row.prediction == pytest.approx(row.label, abs=1e-6) for row in loaded.transform(frame).collect()
    )


def test_the_predictor_trains_once_and_is_saved(frame, tmp_path):
    trained = []

    def train():
        trained.append(PipelineModel([Binarizer(threshold=2.0, inputCol="a", outputCol="prediction")]))
        return trained[-1]

    model = FirstSelector(inputCols=["a", "b"], k=1).fit(frame)
    with pytest.raises(SparkfsError, match="trained no model"):
        _ = model.pipeline
    model.selection.predictor = train
    model.save(tmp_path / "m")
    assert [model.pipeline] == trained
    assert SelectorModel.load(tmp_path / "m").pipeline.stages[0].getThreshold() == 2


def test_mlflow_logs_and_loads_a_pipeline(frame, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", (tmp_path / "store").as_uri())
    mlflow = pytest.importorskip("mlflow")
    model = Pipeline(stages=[FirstSelector(inputCols=["a", "b"], k=1, outputCol="features")]).fit(frame)
    scratch = str(tmp_path / "scratch")
    with mlflow.start_run():
        logged = mlflow.spark.log_model(model, "model", dfs_tmpdir=scratch, pip_requirements=["sparkfs"])
    loaded = mlflow.spark.load_model(logged.model_uri, dfs_tmpdir=scratch)
    assert loaded.transform(frame).collect() == model.transform(frame).collect()
