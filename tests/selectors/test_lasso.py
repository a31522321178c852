import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso, LogisticRegression, lars_path
from sklearn.metrics import log_loss

from sparkfs import LassoSelector
from sparkfs.stats.linear import lasso_path
from tests.linear_tables import (
    FEATURES,
    fit_in_memory,
    force_distributed_fit,
    load_published_result,
    make_mixed_table,
    to_spark_frame,
)

TABLE = make_mixed_table()
NUMERIC_FEATURES = ["strong", "weak", "noise"]


@pytest.fixture(scope="module")
def frame(spark):
    return to_spark_frame(spark, TABLE)


def test_diabetes_path_matches_published_result(spark, shared_data):
    table = pd.read_csv(shared_data / "diabetes.csv")
    model = LassoSelector(labelCol="y", regParam=0).fit(to_spark_frame(spark, table))
    steps = model.steps()
    expected_steps = load_published_result(shared_data, "diabetes_lasso_path")["moves"]
    assert list(steps["action"].map({"add": "+", "remove": "-"}) + steps["feature"]) == expected_steps
    assert model.selectedFeatures == [step[1:] for step in expected_steps[:10]]
    x = table.drop(columns="y")
    x = ((x - x.mean()) / x.std(ddof=0)).to_numpy()
    y = (table.y - table.y.mean()).to_numpy()
    np.testing.assert_allclose(steps["score"], lars_path(x, y, method="lasso")[0][:-1], rtol=1e-7)


@pytest.mark.parametrize("label", ["amount", "event"])
@pytest.mark.slow
def test_coefficients_match_mllib(frame, label, monkeypatch):
    monkeypatch.setattr(lasso_path, "_MIN_WORKING_SET_GROWTH", 4)  # the first working set is too small
    selector = LassoSelector(
        labelCol=label, inputCols=FEATURES, weightCol="w", regParam=0.05, elasticNetParam=0.6
    )
    with force_distributed_fit():
        model = selector.fit(frame)
    pipeline = model.pipeline
    actual = model.coefficients()["coefficient"]
    slots = pipeline.stages[0].transform(frame).schema[-1].metadata["ml_attr"]["attrs"]
    names = {slot["idx"]: slot["name"] for group in slots.values() for slot in group}
    expected = pd.Series(pipeline.stages[1].coefficients.toArray()).rename(names)
    errors = (actual.reindex(expected.index, fill_value=0) - expected).abs()
    is_color_level = expected.index.str.match("colour")
    assert errors[~is_color_level].max() < 1e-4
    # Shifting every level equally barely changes the objective, so MLlib stops early in that direction.
    assert errors[is_color_level].max() < 5e-3
    assert actual["(intercept)"] == pytest.approx(pipeline.stages[1].intercept, rel=2e-3)
    assert {"strong", "gappy", "colour", "weak"} <= set(model.selectedFeatures)


@pytest.mark.core
@pytest.mark.parametrize("label", ["amount", "event"])
def test_pipeline_does_not_penalize_forced_features(frame, label):
    settings = {"inputCols": FEATURES, "forcedCols": ["weak"], "weightCol": "w", "regParam": 0.04}
    model = LassoSelector(labelCol=label, **settings).fit(frame)
    encoder, fitted = model.pipeline.stages
    names = [name for feature_names in encoder.encoding.list_slot_names() for name in feature_names]
    expected = model.coefficients()["coefficient"].reindex(["(intercept)", *names], fill_value=0)
    assert expected["weak"] > 0.2
    np.testing.assert_allclose([fitted.intercept, *fitted.coefficients], expected, rtol=1e-8, atol=1e-10)
    assert model.pipeline.transform(frame).select("prediction").distinct().count() > 1


@pytest.mark.core
def test_cross_validation_takes_one_pass_and_matches_scikit_learn(frame):
    model = LassoSelector(labelCol="amount", inputCols=NUMERIC_FEATURES, foldCol="fold").fit(frame)
    assert model.selectedFeatures == ["strong", "weak"]
    assert model.selection.facts["passes"] == 1
    (chosen,) = model.path().query("chosen").itertuples()
    errors = []
    for fold in range(3):
        is_train = TABLE.fold != fold
        x = (TABLE[NUMERIC_FEATURES] - TABLE[NUMERIC_FEATURES][is_train].mean()) / TABLE[NUMERIC_FEATURES][
            is_train
        ].std(ddof=0)
        fitted = Lasso(chosen.penalty, tol=1e-12).fit(x[is_train], TABLE.amount[is_train])
        errors.append(np.mean((fitted.predict(x[~is_train]) - TABLE.amount[~is_train]) ** 2) ** 0.5)
    assert chosen.score == pytest.approx(np.mean(errors), rel=1e-8)


def test_logistic_cross_validation_matches_scikit_learn(frame):
    model = LassoSelector(labelCol="event", inputCols=NUMERIC_FEATURES, foldCol="fold").fit(frame)
    assert model.selectedFeatures[0] == "strong"
    (chosen,) = model.path().query("chosen").itertuples()
    losses = []
    for fold in range(3):
        is_train = TABLE.fold != fold
        x = (TABLE[NUMERIC_FEATURES] - TABLE[NUMERIC_FEATURES][is_train].mean()) / TABLE[NUMERIC_FEATURES][
            is_train
        ].std()
        inverse_penalty = 1 / (chosen.penalty * is_train.sum())
        fitted = LogisticRegression(C=inverse_penalty, l1_ratio=1, solver="saga", tol=1e-9, max_iter=1000)
        probabilities = fitted.fit(x[is_train], TABLE.event[is_train]).predict_proba(x[~is_train])
        losses.append(log_loss(TABLE.event[~is_train], probabilities))
    assert chosen.score == pytest.approx(np.mean(losses), rel=1e-6)


def test_noise_selects_nothing(frame):
    model = LassoSelector(labelCol="noise", inputCols=FEATURES[:4], foldCol="fold").fit(frame)
    assert model.selectedFeatures == []
    assert "No feature was selected" in model.warnings[-1]


@pytest.mark.parametrize("label", ["amount", "event"])
def test_k_counts_whole_and_forced_features_and_skips_duplicates(label):
    selector = LassoSelector(
        labelCol=label, inputCols=["colour", "strong", "copy", "shade"], forcedCols=["noise"]
    )
    model = fit_in_memory(selector.setK(3), TABLE.assign(copy=TABLE.strong))
    assert model.selectedFeatures == ["noise", "strong", "colour"]
    assert list(model.path().query("chosen")["size"]) == [3]
    assert (model.coefficients()["feature"] == "colour").sum() == 4


@pytest.mark.parametrize("label", ["amount", "event"])
def test_shared_missing_indicator_does_not_select_a_noise_column(label):
    table = TABLE[["noise", "strong", "gappy", label]].assign(noise=TABLE.noise.mask(TABLE.gappy.isna()))
    model = fit_in_memory(LassoSelector(labelCol=label, regParam=0.2 if label == "amount" else 0.03), table)
    assert model.selectedFeatures == ["strong", "gappy"]
    assert model.coefficients()["coefficient"]["gappy is missing"] > 0


@pytest.mark.parametrize("label", ["amount", "event"])
def test_reasons_give_the_entry_penalty_and_the_selected_penalty(label):
    model = fit_in_memory(LassoSelector(labelCol=label, inputCols=NUMERIC_FEATURES, regParam=0.15), TABLE)
    summary = model.summary()
    assert summary["reason"]["strong"].startswith("kept: nonzero coefficient")
    noise_only = fit_in_memory(LassoSelector(labelCol=label, inputCols=["noise"], regParam=0.9), TABLE)
    assert noise_only.summary()["reason"]["noise"].startswith("shrunk away: zero coefficient")
    for entry_penalty, reason in zip(summary["score"], summary["reason"], strict=True):
        assert reason.endswith(f"at the selected penalty 0.15 (entry penalty {entry_penalty:.3g})")


def test_filler_reason_gives_the_noise_threshold():
    summary = fit_in_memory(
        LassoSelector(labelCol="amount", inputCols=NUMERIC_FEATURES, k=3), TABLE
    ).summary()
    evidence, threshold = summary["reason"]["noise"].split(" < noise threshold ")
    entry_penalty = summary["score"]["noise"]
    assert evidence == f"filler: selected only to reach k=3; entry penalty {entry_penalty:.3g}"
    assert entry_penalty < float(threshold) < summary["score"]["weak"]


def test_separable_classes_and_more_columns_than_rows():
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(40, 150))).add_prefix("x")
    table["y"] = (table.x7 > 0).astype(int)
    model = fit_in_memory(LassoSelector(labelCol="y", k=4), table)
    assert model.selectedFeatures[0] == "x7"
    assert len(model.selectedFeatures) == 4
    assert np.isfinite(model.summary()["score"]).all()
