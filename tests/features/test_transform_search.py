import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel
from scipy import stats

from sparkfs import SparkfsError, TransformSearch
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.pairwise.terms import Factor, read_finite_columns, write_centered_term
from sparkfs.features.formulas import Formula, FormulaModel
from sparkfs.features.transform_search import FUNCTIONS
from tests.aggregates.laws import make_batch
from tests.features.in_memory import fit_in_memory, infer_test_target

ROW_COUNT = 4000
TRUE_TRANSFORMS = {
    "x^2": (lambda random: random.normal(size=ROW_COUNT), np.square),
    "x^3": (lambda random: random.normal(size=ROW_COUNT), lambda x: x**3),
    "sqrt(x)": (lambda random: random.exponential(size=ROW_COUNT), np.sqrt),
    "log(x)": (lambda random: random.lognormal(10, 1, ROW_COUNT), np.log),
    "log1p(x)": (lambda random: random.geometric(0.2, ROW_COUNT) - 1.0, np.log1p),
    "exp(x)": (lambda random: random.uniform(-3, 3, ROW_COUNT), np.exp),
    "abs(x)": (lambda random: random.normal(size=ROW_COUNT), np.abs),
    "1/x": (lambda random: random.uniform(0.1, 5, ROW_COUNT), np.reciprocal),
}


@pytest.mark.parametrize("name", TRUE_TRANSFORMS)
def test_finds_the_true_transform_and_skips_a_linear_column(name):
    random = np.random.default_rng(1)
    draw_column, function = TRUE_TRANSFORMS[name]
    x = draw_column(random)
    linear = random.uniform(1, 9, ROW_COUNT)
    y = stats.zscore(function(x)) + stats.zscore(linear) / 2 + random.normal(0, 0.3, ROW_COUNT)
    model = fit_in_memory(TransformSearch(), y, x=x, linear=linear, noise=random.normal(size=ROW_COUNT))
    assert model.outputCols == [name]
    expected = [abs(stats.pearsonr(values, y)[0]) for values in (x, function(x))]
    assert model.summary().loc[name, ["raw_score", "score"]].tolist() == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("label", ["normal", "rare", "skewed", "classes", "heteroscedastic"])
def test_noise_gets_no_transform(label):
    false_positive_count = 0
    for seed in range(10):
        random = np.random.default_rng(seed)
        columns = {
            f"x{n}": random.standard_t(2, ROW_COUNT) if n % 2 else random.lognormal(0, 2, ROW_COUNT)
            for n in range(10)
        }
        y = {
            "normal": random.normal(size=ROW_COUNT),
            "rare": random.random(ROW_COUNT) < 0.01,
            "skewed": random.lognormal(0, 2, ROW_COUNT),
            "classes": random.geometric(0.3, ROW_COUNT),
            "heteroscedastic": random.normal(size=ROW_COUNT) * columns["x1"],
        }[label]
        false_positive_count += bool(fit_in_memory(TransformSearch(), y, **columns).outputCols)
    assert false_positive_count <= 1


def test_classes_are_scored_by_the_correlation_ratio():
    random = np.random.default_rng(2)
    y = random.choice(3, ROW_COUNT, p=[0.6, 0.3, 0.1])
    x = random.normal(size=ROW_COUNT) * (1 + 2 * y)
    summary = fit_in_memory(TransformSearch(), y, x=x).summary()
    f = stats.f_oneway(*(np.abs(x[y == value]) for value in range(3))).statistic
    assert summary.loc["abs(x)", "selected"]
    assert summary.loc["abs(x)", "score"] ** 2 == pytest.approx(2 * f / (2 * f + ROW_COUNT - 3))


def test_missing_values_count_as_the_mean_and_weights_as_repeats():
    random = np.random.default_rng(3)
    x = random.lognormal(size=ROW_COUNT)
    weight = random.integers(1, 4, ROW_COUNT)
    y = np.log(x) + random.normal(size=ROW_COUNT)
    x[:40] = [np.nan, np.inf, 0, -1] * 10
    logs = pd.Series(np.log(np.where((x > 0) & (x < np.inf), x, np.nan)).repeat(weight))
    expected = stats.pearsonr(logs.fillna(logs.mean()), y.repeat(weight))[0]
    summary = fit_in_memory(TransformSearch(), y, weight * 1e6, x=x).summary()
    assert summary.loc["log(x)", "score"] == pytest.approx(expected)


def test_reasons_state_the_decision_and_its_evidence():
    random = np.random.default_rng(5)
    x, noise = random.normal(size=(2, ROW_COUNT))
    y = x**2 + random.normal(size=ROW_COUNT)
    summary = fit_in_memory(TransformSearch(), y, x=x, noise=noise).summary()
    kept, insignificant = summary["reason"]
    assert kept.startswith(f"kept: absolute correlation {summary['score'].iloc[0]:.3g}, against ")
    assert insignificant.startswith("insignificant: ")
    assert (
        f"Williams's test p = {10 ** summary['log10p'].iloc[1]:.2g} (Bonferroni threshold " in insignificant
    )
    [reason] = fit_in_memory(TransformSearch(minGain=0.99), y, x=x).summary()["reason"]
    assert reason.startswith("gain too small: ")
    assert "(minGain=0.99)" in reason
    reasons = fit_in_memory(TransformSearch(), y, **{"x": x, "x^2": noise}).summary()["reason"]
    assert reasons["x^2"].startswith("column exists: ")


def test_degenerate_columns_get_no_transform():
    y = np.arange(400) % 4 * 1.0
    columns = {
        "offset": 1e9 + y,
        "constant": 0.1 + 0 * y,
        "empty": np.nan * y,
        "two": y > 1,
        "huge": 1e200 * y,
    }
    assert fit_in_memory(TransformSearch(), y, **columns).outputCols == []
    assert fit_in_memory(TransformSearch(), 0 * y, x=y).outputCols == []
    assert fit_in_memory(TransformSearch(), y[:3], x=y[:3] ** 2).outputCols == []


@pytest.mark.core
def test_sql_matches_the_aggregate_and_never_raises(spark):
    x = [-2.0, -1.0, -0.5, -0.0, 0.0, 0.5, 3.0, 800.0, 1e200, np.inf, -np.inf, np.nan, None]
    feature = Feature("a.b", "a.b")
    transforms = [(name, 1.0) for name in FUNCTIONS] + [("power", power) for power in (2, 3, -2, 1.5)]
    model = FormulaModel([Formula(name, (feature,), power) for name, power in transforms])
    rows = model.transform(spark.createDataFrame([(value,) for value in x], "`a.b` double")).collect()
    y = np.zeros(len(x))
    columns = read_finite_columns(make_batch({"a.b": x, "y": y}, infer_test_target(y)), [feature])
    for name, transform in zip(model.outputCols, transforms, strict=True):
        values = np.empty(len(x))
        is_defined, _ = write_centered_term(values, (Factor(feature, *transform),), columns, slice(None), 0.0)
        assert [row[name] for row in rows] == pytest.approx(np.where(is_defined, values, None).tolist()), name


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(4)
    table = pd.DataFrame({"income": random.lognormal(10, 1, ROW_COUNT), "age": random.normal(size=ROW_COUNT)})
    table["count"] = random.geometric(0.1, ROW_COUNT) - 1
    table["plan"] = "basic"
    table["signed"] = table["income"] * random.choice([-1, 1], ROW_COUNT)
    return table.assign(label=np.log(table["income"]) + table["age"] ** 2)


@pytest.mark.core
def test_saved_pipeline_adds_the_transforms(spark, table, tmp_path):
    frame = spark.createDataFrame(table).repartition(3)
    Pipeline(stages=[TransformSearch(excludeCols=["signed"])]).fit(frame).save(str(tmp_path / "model"))
    model = PipelineModel.load(str(tmp_path / "model"))
    result = model.transform(frame).toPandas()
    assert list(result.columns) == [*table.columns, "log(income)", "age^2"]
    np.testing.assert_allclose(result["log(income)"] + result["age^2"], result["label"])
    assert model.stages[0].summary()["selected"].tolist() == [True, True, False]


def test_normality_goal_needs_no_label(spark, table, tmp_path):
    table.drop(columns="label").to_parquet(tmp_path / "table.parquet")
    model = TransformSearch(goal="normal").fit(tmp_path / "table.parquet")
    most_normal = min(
        (np.sqrt, np.log1p), key=lambda function: stats.jarque_bera(function(table["count"]))[0]
    )
    assert model.outputCols == ["log(income)", f"{most_normal.__name__}(count)"]
    expected = stats.jarque_bera(np.log(table["income"])).statistic / ROW_COUNT
    assert model.summary().loc["log(income)", "score"] == pytest.approx(expected)
    with pytest.raises(SparkfsError, match="can't use the categorical column 'plan'"):
        TransformSearch(goal="normal", inputCols=["plan"]).fit(tmp_path / "table.parquet")
