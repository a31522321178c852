"""The behavior that all selectors share."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from chispa import assert_df_equality
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.classification import DecisionTreeClassifier, LogisticRegression
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder

import sparkfs
from sparkfs import SelectorModel, SparkfsError

SETTINGS = {
    "FilterSelector": {},
    "CorrelationSelector": {},
    "SignificanceSelector": {},
    "InformationSelector": {},
    "ForwardSelector": {},
    "BackwardSelector": {},
    "RandomSelector": {"numTrials": 10},
    "ExhaustiveSelector": {},
    "LassoSelector": {},
    "ImportanceSelector": {"method": "model"},
    "AutoSelector": {},
}
SHARED_PARAMS = {"labelCol", "inputCols", "excludeCols", "categoricalCols", "forcedCols", "weightCol", "task"}
SHARED_PARAMS |= {"positiveLabel", "k", "seed", "outputCol", "specialValues"}
CANDIDATES = ["noise", "the.signal", "plan name", "forced", "constant", "empty", "key"]


def test_every_selector_is_covered():
    assert set(SETTINGS) == {name for name in sparkfs.__all__ if name.endswith("Selector")}


@pytest.fixture(scope="module")
def data(spark):
    random = np.random.default_rng(0)
    rows = 600
    signal, plan = random.normal(size=rows), random.choice(["a", "b", "c", None], rows)
    y = (2 * signal + 3 * (plan == "a") - 0.75 + random.logistic(size=rows) > 0).astype(float)
    signal[::15], y[::50] = np.nan, np.nan
    values = [
        random.normal(size=rows),
        signal,
        plan,
        random.normal(size=rows),
        1.0,
        np.nan,
        np.arange(rows).astype(str),
    ]
    columns = dict(zip(CANDIDATES, values, strict=True)) | {
        "note": "left alone",
        "w": random.integers(1, 3, rows),
        "y": y,
    }
    return spark.createDataFrame(pd.DataFrame(columns))


def make_selector(name, **settings):
    if name == "ImportanceSelector":
        settings["estimator"] = DecisionTreeClassifier(maxDepth=3)
    shared_settings = {
        "labelCol": "y",
        "k": 3,
        "forcedCols": ["forced"],
        "excludeCols": ["note"],
        "weightCol": "w",
    }
    return getattr(sparkfs, name)(**shared_settings | SETTINGS[name] | settings)


@pytest.fixture(scope="module", params=SETTINGS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(name, data):
    return Pipeline(stages=[make_selector(name, outputCol="features")]).fit(data).stages[0]


@pytest.mark.core
def test_selects_the_relevant_and_forced_features_despite_missing_values(model):
    assert isinstance(model, SelectorModel)
    assert model.selectedFeatures[0] == "forced"
    assert sorted(model.selectedFeatures) == ["forced", "plan name", "the.signal"]


def test_every_candidate_has_a_reason(model):
    summary = model.summary()
    assert sorted(summary.index) == sorted(CANDIDATES)
    assert list(summary.index[summary["selected"]]) == model.selectedFeatures
    prefixes = summary["reason"].str.partition(":")[0]
    assert prefixes[["forced", "constant", "empty", "key"]].tolist() == ["forced", "constant", "empty", "ID"]
    assert (summary["reason"].str.len() > 15).all()
    assert {"feature", "score"} <= set(model.steps().columns)
    assert "12 rows with no label were left out." in model.selection.notes


def test_transform_keeps_other_columns_and_every_row(model, data):
    reduced = model.transform(data)
    assert reduced.columns == ["the.signal", "plan name", "forced", "note", "w", "y", "features"]
    vectors = np.array([row.features.toArray() for row in reduced.select("features").collect()])
    assert vectors.shape == (600, 7)
    assert np.isfinite(vectors).all()


def test_the_report_names_the_selection(model):
    assert "plan name" in model.html()


def test_saves_and_loads(name, tmp_path, spark):
    selector = make_selector(name)
    assert {param.name for param in selector.params} >= SHARED_PARAMS
    selector.save(str(tmp_path / "selector"))
    assert (
        type(selector).load(str(tmp_path / "selector"))._describe_settings() == selector._describe_settings()
    )


@pytest.mark.core
def test_the_model_saves_and_loads(model, tmp_path):
    model.save(str(tmp_path / "model"))
    loaded = SelectorModel.load(str(tmp_path / "model"))
    pd.testing.assert_frame_equal(loaded.summary(), model.summary())
    assert (loaded.selectedFeatures, loaded.selection.encoding.levels) == (
        model.selectedFeatures,
        model.selection.encoding.levels,
    )


def test_no_usable_candidate_selects_nothing(name, data):
    model = make_selector(name, forcedCols=None, inputCols=["constant", "empty"]).fit(data)
    assert model.selectedFeatures == []
    assert model.warnings


def test_unknown_column_suggests_the_closest_name(name, data):
    with pytest.raises(SparkfsError, match="Did you mean 'noise'"):
        make_selector(name, excludeCols=["nois"]).fit(data)


@pytest.mark.parametrize("selector", ["FilterSelector", "ForwardSelector"])
@pytest.mark.slow
def test_cross_validator_tunes_k(selector, data):
    stage = make_selector(selector, forcedCols=None, outputCol="features")
    pipeline = Pipeline(stages=[stage, LogisticRegression(labelCol="y", maxIter=5)])
    tuner = CrossValidator(
        estimator=pipeline,
        estimatorParamMaps=ParamGridBuilder().addGrid(stage.k, [1, 2]).build(),
        evaluator=BinaryClassificationEvaluator(labelCol="y"),
        numFolds=2,
        seed=0,
    )
    assert sorted(tuner.fit(data.dropna(subset="y")).bestModel.stages[0].selectedFeatures) == [
        "plan name",
        "the.signal",
    ]


@pytest.mark.slow
def test_a_pipeline_model_gives_the_same_output_in_a_fresh_process(spark, data, tmp_path):
    fitted = Pipeline(stages=[make_selector("FilterSelector", outputCol="features")]).fit(data)
    fitted.save(str(tmp_path / "model"))
    data.write.parquet(str(tmp_path / "in"))
    program = (
        "import sys, pathlib; from tests.platforms import start_classic\n"
        "from pyspark.ml import PipelineModel\n"
        "directory = pathlib.Path(sys.argv[1])\n"
        "with start_classic(directory) as spark:\n"
        "    model = PipelineModel.load(f'{directory}/model')\n"
        "    rows = model.transform(spark.read.parquet(f'{directory}/in'))\n"
        "    rows.write.parquet(f'{directory}/out')"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True, capture_output=True)
    actual = spark.read.parquet(str(tmp_path / "out"))
    expected = PipelineModel.load(str(tmp_path / "model")).transform(data)
    columns = ["forced", "string(features) AS features"]
    assert_df_equality(
        actual.selectExpr(*columns),
        expected.selectExpr(*columns),
        ignore_row_order=True,
        ignore_nullable=True,
    )


def test_unscored_columns_stay_and_are_named_in_a_warning(spark):
    data = spark.range(60).selectExpr(
        "id % 2 AS y", "id % 4 AS x", "id % 3 AS noise", "array(id) AS embedding", "struct(id) AS bureau"
    )
    model = sparkfs.FilterSelector(labelCol="y", k=1).fit(data)
    assert model.transform(data).columns == ["y", "x", "embedding", "bureau"]
    assert any("Not scored" in text and "'embedding', 'bureau'" in text for text in model.warnings)
