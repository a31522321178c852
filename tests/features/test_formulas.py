import numpy as np
import pandas as pd
import pytest

from sparkfs import FeatureConstructor, SparkfsError, TransformSearch
from sparkfs.features.formulas import FormulaModel
from tests.features.in_memory import fit_in_memory
from tests.selectors.small_tables import write_parquet

ROW_COUNT = 3000


def draw_columns():
    random = np.random.default_rng(0)
    return *random.uniform(1, 10, (2, ROW_COUNT)), random.normal(0, 0.1, ROW_COUNT)


@pytest.mark.parametrize("placeholders", [[-999] * 240, [999999], [-999, 999999999] * 50])
def test_placeholders_do_not_hide_features(placeholders):
    a, b, noise = draw_columns()
    square = (a - 5.5) ** 2 + noise
    product = (a - 5.5) * (b - 5.5) + noise
    a[: len(placeholders)] = np.add(placeholders, 5.5)
    for stage, y, expected in [(TransformSearch(), square, "a^2"), (FeatureConstructor(), product, "a * b")]:
        model = fit_in_memory(stage, y, a=a - 5.5, b=b - 5.5)
        assert model.outputCols == [expected]
        assert f"'a': {sorted(set(placeholders))}" in model.warnings[0]


def test_empty_entry_disables_detection():
    a, b, noise = draw_columns()
    a[:240] = -999
    assert not fit_in_memory(TransformSearch(specialValues={"a": []}), b + noise, a=a).warnings


@pytest.mark.core
def test_special_values_give_null_after_loading(spark, tmp_path):
    a, _, noise = draw_columns()
    table = pd.DataFrame({"a": (a - 5.5).astype("float32"), "y": (a - 5.5) ** 2 + noise})
    table.loc[:99, "a"] = np.float32(-999.9)
    frame = spark.createDataFrame(table, "a float, y double")
    model = TransformSearch(labelCol="y", specialValues={"a": [-999.9]}).fit(frame)
    assert not model.warnings
    model.save(str(tmp_path / "model"))
    assert FormulaModel.load(str(tmp_path / "model")).transform(frame).toPandas()["a^2"].isna().sum() == 100


def test_normality_ignores_placeholders(spark, tmp_path):
    values = np.random.default_rng(0).lognormal(size=ROW_COUNT)
    values[:240] = -999
    path = write_parquet(tmp_path, {"x": values, "text": "a"})
    assert TransformSearch(goal="normal").fit(path).outputCols == ["log(x)"]
    with pytest.raises(SparkfsError, match="'text' is categorical"):
        TransformSearch(goal="normal", specialValues={"text": [0]}).fit(path)
