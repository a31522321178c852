import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pyspark.ml import PipelineModel

from sparkfs import ForwardSelector, SelectorModel, SparkfsError


def make_table(seed, row_count=200):
    random = np.random.default_rng(seed)
    x = random.normal(size=row_count).round(3)
    return pd.DataFrame({"x": x, "y": (2 * x + random.logistic(size=row_count) > 0).astype(int)})


@pytest.mark.parametrize(
    ("name", "replacement"),
    [
        ("table.csv", make_table(1, row_count=400)),
        ("table.csv", make_table(0).assign(y=lambda table: 1 - table.y)),
        ("table.parquet", make_table(1)),
    ],
)
def test_pipeline_raises_if_the_data_changed_after_the_fit(spark, tmp_path, name, replacement):
    path = tmp_path / name
    write = pd.DataFrame.to_csv if name.endswith(".csv") else pd.DataFrame.to_parquet
    write(make_table(0), path, index=False)
    model = ForwardSelector(labelCol="y", k=1).fit(path)
    write(replacement, path, index=False)
    with pytest.raises(SparkfsError, match="no longer matches that of the fit"):
        _ = model.pipeline
    model.save(tmp_path / "model")
    assert SelectorModel.load(tmp_path / "model").selectedFeatures == ["x"]


def test_input_columns_named_like_model_outputs_get_a_suffix(spark, tmp_path):
    table = make_table(0).rename(columns={"x": "probability"}).assign(Prediction="old")
    frame = spark.createDataFrame(table)
    ForwardSelector(labelCol="y", k=1).fit(frame).pipeline.save(str(tmp_path / "pipeline"))
    pipeline = PipelineModel.load(str(tmp_path / "pipeline"))
    rows = pipeline.transform(frame).collect()

    expected = sm.Logit(table.y, sm.add_constant(table.probability)).fit(disp=False).predict()
    np.testing.assert_allclose([row.probability[1] for row in rows], expected, atol=1e-4)
    assert [row.probability_input for row in rows] == table.probability.tolist()
    assert {row.Prediction_input for row in rows} == {"old"}
    with pytest.raises(SparkfsError, match=r"already has a column 'probability_input'\. Rename it"):
        pipeline.transform(frame.selectExpr("*", "0 AS probability_input"))
