"""The default tolerance keeps relevant features and rejects noise, however the folds are made."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.regression import DecisionTreeRegressor
from scipy.special import expit

from sparkfs import BackwardSelector, ExhaustiveSelector, ForwardSelector, LassoSelector, RandomSelector
from tests.selectors.wrapping.in_memory import fit_selector, select_features

RELEVANT = ["a", "b", "c", "d"]
SEARCHES = {
    "forward": ForwardSelector,
    "backward": BackwardSelector,
    "exhaustive": ExhaustiveSelector,
    "floating forward": partial(ForwardSelector, floating=True),
    "floating backward": partial(BackwardSelector, floating=True),
    "lasso": LassoSelector,
}


def make_table(row_count, seed=0, offset=0.0, binary=False):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(row_count, 7)), columns=[*RELEVANT, "n0", "n1", "n2"])
    signal = table[RELEVANT].to_numpy() @ [0.6, 0.5, 0.3, 0.3] + offset
    if binary:
        return table.assign(y=(random.random(row_count) < expit(signal)).astype(int))
    return table.assign(y=signal + 2 * random.normal(size=row_count))


def make_grouped_table(group_count, seed):
    """The noise columns, and an offset of the label, are constant within groups."""
    random = np.random.default_rng([group_count, seed])
    group = random.integers(group_count, size=6_000)
    offset, *noise = random.normal(size=(4, group_count))[:, group]
    return make_table(6_000, seed, offset).assign(n0=noise[0], n1=noise[1], n2=noise[2]), group


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize(("folding", "trend"), [("random", 0), ("group", 0), ("time", 0), ("time", 4)])
def test_every_search_selects_the_relevant_features_under_any_folds(search, folding, trend):
    index = np.arange(8_000)
    table = make_table(8_000, offset=trend * index / 8_000)
    key = index % 200 if folding == "group" else index
    assert select_features(SEARCHES[search](labelCol="y"), table, folding, key) == RELEVANT


@pytest.mark.parametrize("search", ["forward", "lasso"])
@pytest.mark.parametrize("period", range(4))
def test_a_period_with_no_positives_hides_no_feature(search, period):
    time = np.arange(20_000)
    table = make_table(20_000, offset=np.where(time // 5_000 == period, -99, -2.5), binary=True)
    assert select_features(SEARCHES[search](labelCol="y"), table, "time", time) == RELEVANT


def test_lasso_keeps_weak_features_beside_a_strong_one():
    table = make_table(8_000).eval("y = y + 20 * a")
    assert select_features(LassoSelector(labelCol="y"), table) == RELEVANT


@pytest.mark.parametrize("search", ["forward", "backward", "exhaustive", "lasso"])
@pytest.mark.parametrize("group_count", [20, 600])
@pytest.mark.slow
def test_noise_that_is_constant_within_groups_is_rejected_in_19_of_20_seeds(search, group_count):
    tables = (make_grouped_table(group_count, seed) for seed in range(20))
    selections = [select_features(SEARCHES[search](labelCol="y"), table, "group", g) for table, g in tables]
    assert selections.count(RELEVANT) >= 19


def test_a_relevant_feature_that_is_constant_within_groups_is_kept():
    table, group = make_grouped_table(60, seed=0)
    selected = select_features(ForwardSelector(labelCol="y"), table.eval("y = y + 1.5 * n0"), "group", group)
    assert selected == [*RELEVANT, "n0"]


@pytest.mark.parametrize("tol", [None, 0])
def test_the_name_of_the_group_is_never_selected(tol):
    for seed in range(8):
        random, group = np.random.default_rng(seed), np.arange(3_000) % 60
        table = pd.DataFrame({"name": group.astype(str), "y": random.normal(size=3_000)})
        assert select_features(ForwardSelector(labelCol="y", tol=tol), table, "group", group) == []


@pytest.mark.parametrize("search", [ForwardSelector, BackwardSelector, ExhaustiveSelector, RandomSelector])
@pytest.mark.parametrize("scoring", ["cv", "rss", "bic"])
def test_insignificant_features_within_k_are_filler(search, scoring):
    model = fit_selector(search(labelCol="y", k=6, scoring=scoring), make_table(4_000))
    prefixes = model.summary()["reason"].str.partition(":")[0]
    assert sorted(prefixes.index[prefixes == "kept"]) == RELEVANT
    assert prefixes[model.selectedFeatures].tolist().count("filler") == 2
    assert "only to make up k" in model.warnings[-1]


@pytest.mark.parametrize(
    ("settings", "rule"),
    [
        ({}, "likelihood-ratio test at alpha = 0.0014"),
        ({"tol": 0.001}, "tol=0.001"),
        ({"scoring": "bic"}, "tol=0"),
    ],
)
def test_reasons_have_the_gain_and_the_tolerance(settings, rule):
    summary = fit_selector(ForwardSelector(labelCol="y", **settings), make_table(4_000)).summary()
    for name, row in summary.iterrows():
        assert row["reason"].startswith("kept: it improves" if name in RELEVANT else "no gain: ")
        assert f"by {abs(row['score']):.3g}" in row["reason"]
        assert row["reason"].endswith(f"{rule})")


def test_lasso_reports_filler_features():
    reasons = fit_selector(LassoSelector(labelCol="y", k=6), make_table(4_000)).summary()["reason"]
    assert reasons.str.partition(":")[0].tolist() == ["kept"] * 4 + ["filler"] * 2 + ["shrunk away"]


def test_random_subsets_do_not_depend_on_the_order_of_the_columns():
    table, selector = make_table(500), partial(RandomSelector, labelCol="y", k=3, numTrials=3)
    assert select_features(selector(), table) == select_features(selector(), table[table.columns[::-1]])


@pytest.mark.parametrize(
    ("role", "metric"),
    [("timeCol", None), ("groupCol", None), ("foldCol", None), ("timeCol", "areaUnderROC")],
)
@pytest.mark.slow
def test_an_unrelated_column_for_folds_hides_no_feature_of_a_rare_label(spark, tmp_path, role, metric):
    table = make_table(60_000, offset=-4.2, binary=True)
    table["key"] = np.arange(60_000) % {"timeCol": 365, "groupCol": 2_000, "foldCol": 3}[role]
    path = str(tmp_path / "table.parquet")
    table.to_parquet(path)
    evaluator = BinaryClassificationEvaluator(metricName=metric) if metric else None
    model = ForwardSelector(labelCol="y", evaluator=evaluator, **{role: "key"}).fit(path)
    assert sorted(model.selectedFeatures) == RELEVANT


@pytest.mark.core
@pytest.mark.slow
def test_a_tree_keeps_the_signal_under_a_trend_and_rejects_noise_that_is_constant_within_periods(spark):
    random, month = np.random.default_rng(0), np.arange(2_400) // 100
    plan, noise = random.choice(["a", "b", None], 2_400), random.normal(size=24)[month]
    label = 2 * (plan == "a") + month / 8 + random.normal(size=2_400)
    frame = spark.createDataFrame(pd.DataFrame({"plan": plan, "noise": noise, "t": month, "label": label}))
    selector = ForwardSelector(timeCol="t", numFolds=2, estimator=DecisionTreeRegressor(maxDepth=2))
    assert selector.fit(frame).selectedFeatures == ["plan"]
