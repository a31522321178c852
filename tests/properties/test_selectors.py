"""Properties of every selector, on generated tables with known truth."""

import pytest
from pyspark.ml.classification import DecisionTreeClassifier
from pyspark.ml.regression import DecisionTreeRegressor

import sparkfs
from tests.properties.generated_tables import DOMINANT, Case, draw_cases, list_float_columns, make_table

SELECTORS = [name for name in sparkfs.__all__ if name.endswith("Selector")]
RANKED_BY_INFORMATION = ("FilterSelector", "CorrelationSelector", "InformationSelector")
INVARIANCE_CASES = [
    Case(1, "regression", "number", ("shared_nulls", "placeholders", "outliers", "weights", "noise_flag")),
    Case(2, "classification", "many_levels", ("shared_nulls", "outliers", "noise_levels")),
]


def fit_selector(name, case, data, **settings):
    if name == "RandomSelector":
        settings.setdefault("k", 2)  # it has no default size
    if name == "ImportanceSelector":
        tree = DecisionTreeRegressor if case.task == "regression" else DecisionTreeClassifier
        settings["estimator"] = tree(maxDepth=3)
    return getattr(sparkfs, name)(**case.settings, **settings).fit(data)


def write_parquet(table, path):
    table.to_parquet(path, index=False)
    return str(path)


@pytest.mark.parametrize("name", SELECTORS)
@pytest.mark.parametrize("case", draw_cases(seed=0), ids=str)
@pytest.mark.slow
def test_dominant_feature_is_selected(spark, tmp_path, name, case):
    path = write_parquet(make_table(case), tmp_path / "table.parquet")
    # Each selector meets half of the cases with its own choice of size, and half with room for one feature.
    is_sized = (case.seed + SELECTORS.index(name)) % 2
    if name in RANKED_BY_INFORMATION and case.signal == "rare_flag":
        is_sized = False  # a rare flag has few bits, however much of the label's variance it explains
    model = fit_selector(name, case, path, **({"k": 1} if is_sized else {}))
    assert DOMINANT in model.selectedFeatures, model.summary().to_string()


@pytest.mark.parametrize("name", SELECTORS)
@pytest.mark.parametrize("case", INVARIANCE_CASES, ids=str)
@pytest.mark.slow
def test_selection_ignores_row_order_column_order_scale_and_route(spark, tmp_path, name, case):
    table = make_table(case)
    expected = fit_selector(name, case, write_parquet(table, tmp_path / "table.parquet"))

    changed = table.sample(frac=1, random_state=case.seed).iloc[:, ::-1].copy()
    for column, factor in zip(list_float_columns(changed), [1e6, 1e-5, 37.0, 0.3], strict=False):
        changed[column] *= factor
    frame = spark.read.parquet(write_parquet(changed, tmp_path / "changed.parquet")).repartition(3)
    actual = fit_selector(name, case, frame)

    assert DOMINANT in expected.selectedFeatures
    assert set(actual.selectedFeatures) == set(expected.selectedFeatures)
