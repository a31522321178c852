"""Tables with a known answer. The tests use only AutoSelector's settings and results, not its stages."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import ExtraTreeRegressor
from threadpoolctl import threadpool_info, threadpool_limits

from sparkfs import AutoSelector
from tests.selectors.in_memory import build_candidates
from tests.selectors.small_tables import write_parquet


def make_normal_table(row_count, names, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(random.normal(size=(row_count, len(names))), columns=names), random


def draw_binary_label(logit, random):
    return (logit + random.logistic(size=len(logit)) > 0).astype(int)


def select(table, regression=False, weight=None, **settings):
    """Fit without Spark. The label is `y`."""
    return AutoSelector(**settings).choose(build_candidates(table, regression, weight))


@pytest.mark.parametrize(
    ("no", "yes", "unknown"), [(0, 1, np.nan), (0, 1, -1), ("no", "yes", None), ("no", "yes", "unknown")]
)
@pytest.mark.slow
def test_rare_flags_that_are_unknown_in_the_same_rows_are_all_selected(no, yes, unknown):
    table, random = make_normal_table(12_000, ["x", "y"])
    is_unknown = random.random(len(table)) < 0.4
    table["y"] += table.x
    for index in range(6):
        flag = (random.random(len(table)) < 0.003) & ~is_unknown
        table[f"flag{index}"] = pd.Series(np.where(flag, yes, no)).mask(is_unknown, unknown)
        table["y"] += 20 * flag
    assert set(select(table, regression=True).selected) == set(table.columns.drop("y"))


def test_the_reported_correlation_leaves_out_shared_missing_values():
    table, random = make_normal_table(1500, ["a", "b", "y"])
    table["b"] += table.a
    table["y"] += table.a + table.b
    table["negated"] = -table.a
    table.loc[random.random(len(table)) < 0.4, ["a", "b", "negated"]] = np.nan
    correlations = select(table, regression=True).tables["matrix"]
    expected = table.corr(method="spearman").abs()
    for name in ("b", "negated"):
        assert correlations.loc["a", name] == pytest.approx(expected.loc["a", name], abs=0.01)


@pytest.mark.parametrize(("flagged_rows", "effect"), [(100, 200), (8, -700)])
@pytest.mark.slow
def test_a_rare_flag_that_explains_most_of_the_variance_ranks_first(flagged_rows, effect):
    table, _ = make_normal_table(500_000, ["x0", "x1", "y"])
    table["flag"] = (table.index < flagged_rows).astype(int)
    table["y"] += table.x0 + table.x1 + effect * table.flag
    choice = select(table, regression=True)
    assert choice.selected[0] == "flag"
    assert set(choice.selected) == {"flag", "x0", "x1"}
    assert choice.scores.sum() == pytest.approx(1 - 1 / table.y.var(), abs=0.02)


@pytest.mark.parametrize(("row_count", "flagged_rows"), [(150, 0), (4000, 6)])
def test_an_unpredictable_label_outlier_hides_no_feature(row_count, flagged_rows):
    table, _ = make_normal_table(row_count, ["x0", "x1", "noise", "y"])
    table["flag"] = (table.index < flagged_rows).astype(int)
    table["y"] += table.x0 + table.x1 + 100 * table.flag
    table.loc[100, "y"] = 999_999
    choice = select(table, regression=True)
    assert set(choice.selected) == ({"x0", "x1", "flag"} if flagged_rows else {"x0", "x1"})
    assert any(note.endswith("compared: 1 of the rows.") for note in choice.notes)


@pytest.mark.parametrize(("first", "step", "noise"), [(1960, 1, 0.5), (1, 1, 0.1), (1_700_000_000, 60, 0.5)])
def test_a_unique_integer_that_predicts_the_label_is_selected(first, step, noise):
    table, random = make_normal_table(60, ["y"])
    rank = random.permutation(60)
    table["time"] = first + step * rank
    table["y"] = 0.1 * rank + noise * table.y
    assert select(table, regression=True).selected == ["time"]


@pytest.mark.parametrize("label", ["ascending", "descending", "classes"])
def test_the_row_number_of_a_table_sorted_by_its_label_is_dropped(label):
    table, _ = make_normal_table(300, ["x", "y"])
    table["y"] += 2 * table.x
    table = table.sort_values("y", ascending=label != "descending").assign(row=np.arange(300))
    if label == "classes":
        table["y"] = np.repeat(["b", "c", "a"], 100)
    choice = select(table, regression=label != "classes")
    assert choice.selected == ["x"]
    assert choice.reasons["row"] == "ID: a row index, with unique integers in the order of the label"


def make_event_table(time_span, seed=0):
    table, random = make_normal_table(3000, ["noise"], seed)
    duration = random.exponential(100, len(table))
    table["start"] = 1.7e9 + random.uniform(0, time_span, len(table))
    table["end"] = table.start + duration
    table["y"] = (duration > 70).astype(int)
    return table, random


@pytest.mark.parametrize(("time_span", "missing_rate"), [(1e4, 0.1), (1e6, 0), (1e10, 0), (1e6, 0.2)])
def test_start_and_end_times_are_selected_if_the_duration_predicts(time_span, missing_rate):
    table, random = make_event_table(time_span)
    table["end"] = table.end.mask(random.random(len(table)) < missing_rate)
    assert set(select(table).selected) == {"start", "end"}


@pytest.mark.parametrize(("k", "expected"), [(1, {"x"}), (2, {"start", "end"}), (3, {"start", "end", "x"})])
def test_start_and_end_times_count_as_two_features(k, expected):
    table, random = make_event_table(1e6)
    table["created"] = table.start - random.exponential(100, len(table))
    table["x"] = table.y + 2 * random.normal(size=len(table))
    assert set(select(table, k=k).selected) == expected


def test_a_monotone_function_of_a_feature_is_a_duplicate():
    table, _ = make_normal_table(1500, ["x", "y"])
    table["y"] += table.x**2
    table = table.assign(exponential=np.exp(table.x), scaled=1.1 * table.x + 1e6)
    assert len(select(table, regression=True).selected) == 1


@pytest.mark.parametrize(("row_count", "k"), [(1200, 5), (400, None)])
def test_noise_beside_a_three_way_interaction_is_not_relevant(row_count, k):
    table, random = make_normal_table(row_count, [f"noise{index}" for index in range(4)])
    table[["a", "b", "c"]] = random.integers(2, size=(row_count, 3))
    table["y"] = table.a ^ table.b ^ table.c
    choice = select(table, k=k)
    assert set(choice.selected[:3]) == {"a", "b", "c"}
    assert len(choice.selected) == (k or 3)
    assert all("makes up k" in choice.reasons[name] for name in choice.selected[3:])
    assert any(
        "2 of the kept features have no significant" in warning for warning in choice.warnings
    ) == bool(k)


@pytest.mark.parametrize(("role", "row_count"), [("groupCol", 3000), ("timeCol", 90_000)])
def test_the_name_of_the_held_out_unit_is_dropped(spark, tmp_path, role, row_count):
    random = np.random.default_rng(1)
    unit = np.arange(row_count) % 60
    y = random.normal(size=60)[unit] + random.normal(size=row_count)
    path = write_parquet(tmp_path, {"unit": unit, "name": [f"unit {index}" for index in unit], "y": y})
    model = AutoSelector(labelCol="y", **{role: "unit"}).fit(path)
    assert model.selectedFeatures == []
    assert model.summary().loc["name", "reason"].startswith("too noisy")


def test_target_encoding_uses_only_earlier_periods(spark, tmp_path):
    table, random = make_normal_table(4000, ["y"])
    table["period"] = np.arange(len(table)) // 1000
    store, campaign = random.integers(40, size=(2, len(table)))
    # Campaigns run in the last two periods, so no training row has an earlier label of its campaign.
    campaign = np.where(table.period >= 2, campaign, 40 + table.period)
    campaign_effects = np.append(np.tile([-2, 2], 20), [0, 0])
    store_effects = np.tile([-1, 1], 20)
    table["y"] += store_effects[store] + campaign_effects[campaign]
    table = table.assign(store=store.astype(str), campaign=campaign.astype(str))
    model = AutoSelector(labelCol="y", timeCol="period", numFolds=3).fit(write_parquet(tmp_path, table))
    assert "store" in model.selectedFeatures
    store_share = 1 / table.y[table.period > 0].var()
    assert model.summary()["score"].sum() == pytest.approx(store_share, abs=0.05)


def test_overlapping_fits_restore_the_blas_thread_count(monkeypatch):
    table, _ = make_normal_table(100, ["x", "y"])
    table["y"] += table.x
    first_started, second_started, first_finished = (threading.Event() for _ in range(3))
    events = threading.local()
    fit_tree = ExtraTreeRegressor.fit

    def fit_tree_in_turn(*arguments, **keywords):
        events.started.set()
        assert events.awaited.wait(timeout=60)
        return fit_tree(*arguments, **keywords)

    def run_fit(started, awaited):
        events.started, events.awaited = started, awaited
        return select(table, regression=True).selected

    def get_blas_thread_counts():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    monkeypatch.setattr(ExtraTreeRegressor, "fit", fit_tree_in_turn)
    with threadpool_limits(2, user_api="blas"), ThreadPoolExecutor(2) as executor:
        expected = get_blas_thread_counts()
        first = executor.submit(run_fit, first_started, second_started)
        assert first_started.wait(timeout=60)
        second = executor.submit(run_fit, second_started, first_finished)
        assert first.result() == ["x"]
        first_finished.set()
        assert second.result() == ["x"]
        assert get_blas_thread_counts() == expected


@pytest.mark.parametrize("missing_rate", [0.7, 0.3])
def test_unique_text_is_selected_if_its_presence_predicts(missing_rate):
    table, random = make_normal_table(3000, ["x", "noise"])
    is_present = random.random(len(table)) > missing_rate
    table["reference"] = pd.Series([f"ref {index}" for index in table.index]).where(is_present)
    table["y"] = draw_binary_label(table.x + 2 * is_present - 1, random)
    assert set(select(table).selected) == {"x", "reference"}


def make_merchant_table(row_count, level_count):
    table, random = make_normal_table(row_count, ["x"])
    merchant = random.integers(level_count, size=row_count)
    table["merchant"] = merchant.astype(str)
    table["y"] = draw_binary_label(0.6 * table.x + random.normal(size=level_count)[merchant], random)
    return table, random


@pytest.mark.parametrize(("row_count", "level_count"), [(300_000, 5000), (1_000_000, 100_000)])
def test_a_categorical_with_few_sampled_rows_per_level_ranks_first(row_count, level_count):
    table, _ = make_merchant_table(row_count, level_count)
    assert select(table, k=1).selected == ["merchant"]


@pytest.mark.core
def test_many_levels_keep_their_signal_with_weights_and_time(spark, tmp_path):
    table, random = make_merchant_table(300_000, 15_000)
    table["weight"] = random.uniform(1, 3, len(table)) * 1e-3
    table["day"] = random.integers(100, size=len(table))
    model = AutoSelector(labelCol="y", weightCol="weight", timeCol="day", k=1).fit(
        write_parquet(tmp_path, table)
    )
    assert model.selectedFeatures == ["merchant"]


def test_special_values_are_neither_numbers_nor_missing(spark, tmp_path):
    table, random = make_normal_table(3000, ["a", "b", "code", "noise"])
    state = random.choice(["ordinary", "special", "missing"], len(table))
    logit = table.a + table.b + 1.5 * (state == "special") - 1.5 * (state == "missing")
    table["y"] = draw_binary_label(logit, random)
    table["code"] = table.code.mask(state == "special", 0).mask(state == "missing")
    table.loc[random.random(len(table)) < 0.4, ["a", "b"]] = -999
    special = {"a": [-999], "code": [0]}  # the placeholder in "b" is undeclared
    model = AutoSelector(labelCol="y", specialValues=special).fit(write_parquet(tmp_path, table))
    assert set(model.selectedFeatures) == {"a", "b", "code"}
    assert model.selection.tables["matrix"].loc["a", "b"] < 0.05


@pytest.mark.parametrize("row_count", [200, 3000])
@pytest.mark.parametrize("outlier_count", [1, 16])
def test_huge_feature_values_hide_no_feature(row_count, outlier_count):
    table, _ = make_normal_table(row_count, ["a", "b", "noise", "y"])
    table["y"] += table.a + table.b
    table.loc[: outlier_count - 1, "a"] = 999_999
    assert set(select(table, regression=True).selected) == {"a", "b"}


@pytest.mark.parametrize("heavy_row_count", [1, 30])
def test_dominant_weights_admit_no_noise(spark, tmp_path, heavy_row_count):
    random = np.random.default_rng(3)
    table = pd.DataFrame(random.normal(size=(5000, 7)), columns=["a", *(f"noise{i}" for i in range(6))])
    table["y"] = (table.a + random.logistic(size=5000) > 1).astype(int)
    table["weight"] = np.where(table.index < heavy_row_count, 1e5, 1.0)
    table.to_parquet(tmp_path / "table.parquet")
    model = AutoSelector(labelCol="y", weightCol="weight").fit(tmp_path / "table.parquet")
    assert set(model.selectedFeatures) <= {"a"}
