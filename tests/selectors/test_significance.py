import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from sparkfs import LassoSelector, SignificanceSelector, SparkfsError
from tests.linear_tables import (
    FEATURES,
    encode_with_pandas,
    fit_in_memory,
    force_distributed_fit,
    load_published_result,
    make_mixed_table,
    to_spark_frame,
)


def assert_coefficients_match(model, expected, **tolerance):
    table = model.coefficients()
    assert list(table["feature"]) == ["(intercept)", *expected["terms"][1:]]
    for column, key in (("coefficient", "coef"), ("std_error", "se"), ("statistic", "z")):
        if key in expected:
            np.testing.assert_allclose(table[column], expected[key], **tolerance)


def test_longley_matches_certified_values(spark, shared_data):
    frame = to_spark_frame(spark, pd.read_csv(shared_data / "longley.csv"))
    model = SignificanceSelector(labelCol="y", alpha=1).fit(frame)
    assert_coefficients_match(model, load_published_result(shared_data, "nist_longley"), rtol=1e-10)


def test_prostate_matches_published_table(shared_data):
    expected = load_published_result(shared_data, "prostate_table_3_2")
    table = pd.read_csv(shared_data / "prostate.csv")
    features = table[expected["terms"][1:]]
    table = ((features - features.mean()) / features.std(ddof=0)).assign(y=table.lpsa)[table.train == "T"]
    assert_coefficients_match(
        fit_in_memory(SignificanceSelector(labelCol="y", alpha=1), table), expected, atol=0.0051
    )


def test_saheart_matches_published_elimination(shared_data):
    full, reduced = (load_published_result(shared_data, f"saheart_table_4_{number}") for number in (2, 3))
    table = pd.read_csv(shared_data / "saheart.csv")
    selector = SignificanceSelector(labelCol="chd", inputCols=full["terms"][1:])
    model = fit_in_memory(selector, table)
    assert list(model.steps()["feature"]) == reduced["removal_order"]
    assert_coefficients_match(model, reduced, atol=0.0051)
    assert_coefficients_match(fit_in_memory(selector.setAlpha(1), table), full, atol=0.0021)


def eliminate_with_statsmodels(table, label, fit):
    """Return the final fit, and the p-values of the removed and of the kept features."""
    names = list(FEATURES)
    removed = {}
    while True:
        design = encode_with_pandas(table, names).drop(columns=["colour=red", "shade=dark"], errors="ignore")
        result = fit(table[label], sm.add_constant(design))
        terms = result.params.index
        p_values = {}
        for name in names:
            restrictions = np.eye(len(terms))[terms.str.startswith(name)]
            p_values[name] = result.wald_test(restrictions, scalar=True).pvalue
        least_significant = max(p_values, key=p_values.get)
        if p_values[least_significant] <= 0.05:
            return result, removed, p_values
        names.remove(least_significant)
        removed[least_significant] = p_values[least_significant]


@pytest.mark.parametrize(
    ("label", "fit"),
    [
        pytest.param("amount", lambda y, x: sm.OLS(y, x).fit(), marks=pytest.mark.core),
        ("event", lambda y, x: sm.Logit(y, x).fit(disp=0)),
    ],
)
def test_matches_statsmodels_with_levels_and_missing_values(spark, label, fit):
    table = make_mixed_table()
    with force_distributed_fit():
        model = SignificanceSelector(labelCol=label, inputCols=FEATURES).fit(to_spark_frame(spark, table))
    result, removed, kept = eliminate_with_statsmodels(table, label, fit)
    assert list(model.steps()["feature"]) == list(removed)
    assert model.selectedFeatures == sorted(kept, key=kept.get)
    p_values = pd.Series(kept | removed, dtype=float)
    np.testing.assert_allclose(model.summary()["score"][p_values.index], np.log10(p_values), rtol=1e-4)
    actual = model.coefficients().rename({"(intercept)": "const"}).loc[result.params.index]
    np.testing.assert_allclose(actual["coefficient"], result.params, rtol=1e-7)
    np.testing.assert_allclose(actual["std_error"], result.bse, rtol=1e-4)
    assert label == "event" or model.selection.facts["passes"] == 1


def test_weights_count_as_effective_rows_and_k_counts_forced_features():
    table = make_mixed_table().eval("w = 1000 * w")
    selector = SignificanceSelector(
        labelCol="amount", inputCols=FEATURES, weightCol="w", forcedCols=["noise"], k=2
    )
    model = fit_in_memory(selector, table)
    assert model.selectedFeatures == ["noise", "strong"]
    assert model.summary()["reason"]["gappy"].startswith("outranked")
    result = sm.WLS(table.amount, sm.add_constant(table[["strong", "noise"]]), table.w).fit()
    effective_rows = table.w.sum() ** 2 / (table.w**2).sum()
    np.testing.assert_allclose(model.coefficients()["coefficient"], result.params)
    errors = result.bse * np.sqrt((len(table) - 3) / (effective_rows - 3))
    np.testing.assert_allclose(model.coefficients()["std_error"], errors)


def test_collinear_features_shared_missing_values_and_high_cardinality(spark):
    table = make_mixed_table()
    table.insert(0, "same_missing_rows", table.pop("noise").mask(table.gappy.isna()))
    table = table.assign(copy=2 * table.strong, town=[f"t{row % 150}" for row in range(len(table))])
    table["amount"] += 9 * (table.town < "t12")
    model = SignificanceSelector(labelCol="amount", excludeCols=["event", "w", "fold"], alpha=0.01).fit(
        to_spark_frame(spark, table)
    )
    assert set(model.selectedFeatures) == {"strong", "gappy", "colour", "weak", "town"}
    assert model.summary()["reason"]["copy"].startswith("redundant")
    assert "gappy is missing" in model.coefficients().index
    assert list(model.coefficients().query("feature == 'town'").index) == ["town (target encoding)"]


def test_a_feature_that_separates_the_classes_is_selected():
    table = make_mixed_table(300)
    table = table.assign(gappy=table.noise.mask(table.event == 1))[["strong", "gappy", "shade", "event"]]
    model = fit_in_memory(SignificanceSelector(labelCol="event"), table)
    assert model.selectedFeatures == ["gappy"]
    assert np.isfinite(model.summary()["score"]).all()
    assert any("separates the classes" in warning for warning in model.warnings)


@pytest.mark.parametrize("selector", [SignificanceSelector, LassoSelector])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (
            [1, 2, 3],
            r"has 3\. If the label is continuous, set task='regression'\. "
            r"To keep all the classes, use Back",
        ),
        (["a", "b", "c"], r"has 3\. To keep all the classes, use BackwardSelector"),
        (["a", "a", "a"], r"has only one value\. Check labelCol"),
    ],
)
def test_a_label_of_other_than_two_classes_raises_with_a_remedy(selector, values, message):
    with pytest.raises(SparkfsError, match=message):
        fit_in_memory(selector(labelCol="y"), pd.DataFrame({"x": np.arange(9.0), "y": values * 3}))


@pytest.mark.parametrize(("label", "statistic"), [("amount", "F"), ("event", "chi2")])
def test_reasons_give_the_test_and_the_threshold(label, statistic):
    table = make_mixed_table().eval("duplicate = 2 * strong")
    selector = SignificanceSelector(labelCol=label, alpha=0.01, k=1)
    selector.setInputCols(["strong", "colour", "noise", "duplicate"])
    summary = fit_in_memory(selector, table).summary()
    for name, prefix, dof, threshold in [
        ("strong", "kept", 1, "alpha=0.01 and k=1"),
        ("colour", "outranked", 3, "k=1"),
        ("noise", "insignificant", 1, "alpha=0.01"),
    ]:
        reason = summary["reason"][name]
        assert reason.startswith(f"{prefix}: p = {10 ** summary['score'][name]:.2g} ({statistic} = ")
        assert f"df = {dof})" in reason
        assert threshold in reason
    assert summary["reason"]["duplicate"] == "redundant: collinear with other features (1 - R^2 <= 1e-09)"


def test_too_few_rows_raise():
    with pytest.raises(SparkfsError, match="more rows than coefficients"):
        fit_in_memory(SignificanceSelector(labelCol="amount"), make_mixed_table(8))


@pytest.mark.parametrize("label", ["amount", "event"])
def test_a_redundant_feature_is_readmitted_when_its_aliasing_feature_is_removed(label):
    city, row_in_city = np.divmod(np.arange(1_000), 20)
    # A 45:55 split is significant with one degree of freedom, and not with 49.
    table = pd.DataFrame(
        {"city": [f"c{index}" for index in city], "country": np.where(city < 25, "north", "south")}
    )
    table["event"] = (row_in_city < np.where(city < 25, 9, 11)).astype(int)
    table["amount"] = row_in_city + 1.2 * (city < 25)
    model = fit_in_memory(SignificanceSelector(labelCol=label, inputCols=["city", "country"]), table)
    assert model.selectedFeatures == ["country"]
    steps = model.steps()[["action", "feature", "size"]]
    assert steps.to_numpy().tolist() == [["remove", "city", 0], ["add", "country", 1]]
    reference = (sm.OLS if label == "amount" else sm.Logit)(
        table[label], sm.add_constant(1.0 * (city < 25))
    ).fit()
    assert model.summary()["score"]["country"] == pytest.approx(np.log10(reference.pvalues.iloc[1]), rel=1e-4)
