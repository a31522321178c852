import re

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.linalg import Vectors
from pyspark.ml.regression import LinearRegression
from scipy import stats
from sklearn.metrics.pairwise import laplacian_kernel

from sparkfs import AutoSelector, SparkfsError
from sparkfs.engine.folds import FoldPlan
from sparkfs.selectors.automatic import final_model, run, sampling, smooth_model
from sparkfs.selectors.automatic.contrasts import find_contrasts
from sparkfs.selectors.automatic.encoding import encode
from sparkfs.selectors.automatic.redundancy import likeness
from sparkfs.selectors.automatic.screening import Evidence, screen_crowd
from tests.selectors.in_memory import build_candidates
from tests.selectors.small_tables import write_parquet


def make_normal_table(rows, columns, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(random.normal(size=(rows, columns))).add_prefix("x"), random


def select_in_memory(table, regression=False, weight=None, forced=(), **settings):
    return AutoSelector(**settings).choose(build_candidates(table, regression, weight, forced))


def draw_sample(table, names):
    candidates = build_candidates(table, regression=True)
    return encode(sampling.Sampler(candidates.labeled_data, FoldPlan()).draw(candidates.features), names, 0)


@pytest.fixture(scope="module")
def table():
    table, random = make_normal_table(2000, 6)
    table["plan"] = random.choice(["basic", "plus", "pro"], len(table))
    signal = 2 * np.sign(table.x0 * table.x1) + 1.5 * table.x2 + 2 * (table.plan == "pro")
    table["y"] = (signal + random.logistic(size=len(table)) > 0.5).astype(int)
    table["copy"], table["constant"] = table.x2 * 2, 1.0
    table["key"] = [f"row {row}" for row in range(len(table))]
    return table.sort_values("y", kind="stable", ignore_index=True).assign(row=np.arange(len(table)))


@pytest.fixture(scope="module")
def model(spark, table):
    return AutoSelector(labelCol="y").fit(spark.createDataFrame(table))


@pytest.mark.core
def test_it_keeps_what_matters_and_says_why_the_rest_went(model):
    assert set(model.selectedFeatures) == {"x0", "x1", "x2", "plan"}
    reasons = model.summary()["reason"]
    kinds = reasons.str.split(":").str[0]
    assert list(kinds[["x3", "constant", "key", "row"]]) == ["irrelevant", "constant", "ID", "ID"]
    assert reasons["copy"].startswith("redundant: with 'x2'")
    assert reasons["x0"].startswith("kept: interaction with 'x1' (marginal p = ")
    assert model.selection.facts["passes"] == 1


def test_the_report_gets_its_evidence(model):
    tables = model.selection.tables
    assert set(tables["interactions"].loc[0, ["feature_a", "feature_b"]]) == {"x0", "x1"}
    assert tables["matrix"].loc["copy", "x2"] == 1
    assert tables["curve"]["score"].iloc[-1] > 0.3
    assert "How many features" in model.html()


def test_a_sample_is_declared_and_does_not_depend_on_the_route(spark, table, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_ROWS", 900)
    selector = AutoSelector(labelCol="y")
    first = selector.fit(write_parquet(tmp_path, table))
    second = selector.fit(spark.createDataFrame(table[::-1]).repartition(3))
    pd.testing.assert_frame_equal(first.summary(), second.summary())
    assert set(first.selectedFeatures) == {"x0", "x1", "x2", "plan"}
    assert any("stratified sample of" in note for note in first.selection.notes)


def test_an_estimator_has_the_last_word(spark, table, tmp_path):
    model = AutoSelector(labelCol="y", estimator=LogisticRegression()).fit(
        write_parquet(tmp_path, table.drop(columns="row"))
    )
    assert set(model.selectedFeatures) == {"x2", "plan"}  # it can't use the pair
    assert "logLoss" in model.selection.facts["score"]


def test_an_estimator_shortens_a_long_list(spark, tmp_path, monkeypatch):
    monkeypatch.setitem(final_model._MAX_ELIMINATED, True, 0)
    table, random = make_normal_table(300, 4)
    path = write_parquet(tmp_path, table.assign(y=table.x0 + table.x1 + random.normal(size=300)))
    model = AutoSelector(labelCol="y", estimator=LinearRegression()).fit(path)
    assert set(model.selectedFeatures) == {"x0", "x1"}


def test_a_feature_that_only_names_the_group_goes(spark, tmp_path):
    table, random = make_normal_table(1200, 2)
    group = np.arange(1200) // 20
    table = table.assign(group=group, site=[f"site {g}" for g in group])
    table["y"] = random.normal(size=60)[group] + table.x0
    model = AutoSelector(labelCol="y", groupCol="group").fit(write_parquet(tmp_path, table))
    assert model.selectedFeatures == ["x0"]
    assert model.summary().loc["site", "reason"].startswith("too noisy")


def test_slots_of_a_huge_sparse_vector(spark):
    random = np.random.default_rng(0)
    rows = []
    for y in random.integers(2, size=600).tolist():
        slots = {*random.integers(10, 100_000, 5).tolist(), *[7] * (random.random() < 0.1 + 0.6 * y)}
        rows.append((y, Vectors.sparse(100_000, sorted(slots), [1.0] * len(slots))))
    model = AutoSelector(labelCol="y").fit(spark.createDataFrame(rows, ["y", "words"]))
    assert model.selectedFeatures == ["words[7]"]


def test_bad_settings_are_refused(spark, table, tmp_path):
    with pytest.raises(SparkfsError, match="fdr must be"):
        AutoSelector(fdr=2)
    with pytest.raises(SparkfsError, match="only one of"):
        AutoSelector(labelCol="y", groupCol="plan", timeCol="row").fit(write_parquet(tmp_path, table))


def test_pure_noise_selects_nothing_and_says_so():
    clean = 0
    for seed in range(20):
        table, random = make_normal_table(200, 10, seed)
        choice = select_in_memory(table.assign(y=random.integers(2, size=200)))
        clean += not choice.selected and choice.warnings[0].startswith("No feature was selected")
    assert clean >= 19


def test_faint_links_of_a_short_wide_table_count_together():
    table, random = make_normal_table(50, 600)
    y = np.arange(50) % 2
    table += 0.75 * random.normal(size=(50, 2)) @ random.normal(size=(2, 600))  # factors that hide them
    table.iloc[:, :60] += 0.7 * y[:, None]
    choice = select_in_memory(table.assign(y=y))
    assert np.mean([int(name[1:]) < 60 for name in choice.selected]) > 1 / 3  # chance gives 0.1
    assert "significant only in a joint test" in choice.warnings[0]


@pytest.mark.parametrize(
    "numbers",
    [lambda rows: np.cumsum(1 + rows * 7919 % 13), lambda rows: (rows // 300 << 33) + rows % 300],
    ids=["filtered", "by partition"],
)
def test_a_row_number_with_gaps_is_an_id(numbers):
    table, random = make_normal_table(900, 1)
    y = np.arange(900) // 300
    table = table.assign(row=numbers(np.arange(900)), price=random.integers(5000, size=900) + 2000 * y, y=y)
    choice = select_in_memory(table)
    assert choice.selected == ["price"]
    assert choice.reasons["row"].startswith("ID")


def test_a_gapped_row_number_is_flagged_if_it_sorts_the_label():
    table, _ = make_normal_table(400, 1)
    rows = np.arange(400)
    choice = select_in_memory(table.assign(row=3 * rows, y=rows // 20))
    assert choice.selected == []
    assert choice.warnings[0].startswith("Likely leak: 'row' is a row index")


def test_a_leak_is_kept_and_hides_nothing():
    table, random = make_normal_table(1200, 4)
    table["y"] = (table.x0 + table.x1 + random.logistic(size=1200) > 0).astype(int)
    choice = select_in_memory(table.assign(leak=table.y ^ (random.random(1200) < 0.01)))
    assert set(choice.selected) == {"leak", "x0", "x1"}
    assert "likely leak" in choice.reasons["leak"]


def test_a_feature_that_matters_only_beside_another():
    table, _ = make_normal_table(1500, 6)
    assert set(select_in_memory(table.assign(x0=table.x0 + table.x1, y=table.x0), True).selected) == {
        "x0",
        "x1",
    }


@pytest.mark.parametrize(("rows", "k"), [(3000, None), (300, 2)])
def test_near_copies_both_stay_if_their_difference_matters(rows, k):
    table, random = make_normal_table(rows, 6)
    table["gross"], table["net"] = table.x0 + 0.06 * table.pop("x1"), table.pop("x0")
    table["net again"], table["echo"] = table.net * 100, table.x2 + 0.06 * table.x3
    table["y"] = (table.gross - table.net) / 0.06 + 0.3 * table.x2 + random.normal(size=rows)
    choice = select_in_memory(table.drop(columns="x3"), regression=True, k=k)
    assert {"gross", "net"} <= set(choice.selected)
    assert "its difference from 'gross' predicts" in choice.reasons["net"]
    assert "net again" not in choice.selected
    assert len({"x2", "echo"}.intersection(choice.selected)) == (k is None)


@pytest.mark.slow
def test_a_crowd_of_faint_features_stays_on_a_long_table():
    table, random = make_normal_table(1500, 130)
    table["y"] = table.x0 + 0.06 * table.iloc[:, 1:81].sum(axis=1) + random.normal(size=len(table))
    choice = select_in_memory(table, regression=True)
    places = table.columns.get_indexer(choice.selected)
    assert np.count_nonzero(places <= 80) > 45
    assert np.mean(places > 80) < 0.2
    assert any("significant only in a joint test" in warning for warning in choice.warnings)


def test_a_capped_copy_is_no_contrast():
    table, random = make_normal_table(600, 3)
    table["capped"], table["y"] = table.x0.clip(upper=1.3), table.x0**2 + random.normal(size=600)
    data = draw_sample(table, list(table.columns.drop("y")))
    assert not list(find_contrasts(data, likeness(data), ["x0", "capped"], 0.005))


@pytest.mark.parametrize(("columns", "known", "is_picked"), [(300, 0, True), (900, 400, False)])
def test_noise_is_no_crowd_beside_many_features_or_once_the_label_has_picked_it(columns, known, is_picked):
    table, random = make_normal_table(1200, columns)
    names = list(table.corrwith(y := pd.Series(random.normal(size=1200))).abs().nlargest(columns).index)
    evidence = Evidence(pd.Series(0.0, names), convincing=True)
    data = draw_sample(table.assign(y=y), names[:60] if is_picked else list(table))
    screen_crowd(evidence, data, list(table)[:known], 0.05)
    assert not evidence.relevant


def test_a_sum_gives_way_to_its_terms():
    table, random = make_normal_table(1200, 3)
    table["y"] = (table.x0 > 0) * 1.0 + (table.x1 > 0) + (table.x2 > 0) + 0.3 * random.normal(size=1200)
    table = table.assign(total=table.x0 + table.x1 + table.x2, blend=table.x0 + table.x1 / 2 + table.x2 / 2)
    assert set(select_in_memory(table, True, k=3).selected) == {"x0", "x1", "x2"}


def test_k_is_met_and_counts_the_forced():
    table, random = make_normal_table(250, 8)
    choice = select_in_memory(
        table.assign(y=table.x3 + random.normal(size=250)), True, forced=["x7"], k=3, fdr=0.01
    )
    assert choice.selected[:2] == ["x7", "x3"]
    assert len(choice.selected) == 3
    assert "1 of the kept features have no significant" in choice.warnings[0]
    assert "fewer than 100 rows for each" in choice.warnings[1]


def test_weights_decide_which_rows_matter():
    table, _ = make_normal_table(800, 3)
    first = np.arange(800) < 400
    table["y"] = (np.where(first, table.x0, table.x1) > 0).astype(int)
    for heavy, expected in ((first, "x0"), (~first, "x1")):
        assert select_in_memory(table.assign(w=np.where(heavy, 1, 1e-3)), weight="w", k=1).selected == [
            expected
        ]


def test_many_classes_text_and_gaps():
    table, random = make_normal_table(900, 4)
    kind, gap = random.integers(10, size=900), random.random(900) < 0.5
    table = table.assign(kind=[f"k{k}" for k in kind], x0=table.x0.mask(gap), y=2 * kind + gap)
    table.loc[0, "x1"] = np.inf
    assert set(select_in_memory(table).selected) == {"kind", "x0"}


def test_features_beyond_the_pool_stay_while_the_score_rises(monkeypatch):
    monkeypatch.setattr(run, "MAX_POOL", 3)
    table, _ = make_normal_table(1200, 8)
    choice = select_in_memory(table.assign(y=table.iloc[:, :5].sum(axis=1)), True)
    assert set(choice.selected) == {f"x{place}" for place in range(5)}


@pytest.mark.parametrize("rows", [2, 5, 14])
def test_tiny_tables(rows):
    table = make_normal_table(rows, 30)[0].assign(y=np.arange(rows) % 2)
    assert select_in_memory(table).selected == []
    assert len(select_in_memory(table, k=2).selected) == 2


def test_no_usable_candidate():
    assert select_in_memory(pd.DataFrame({"x": 1.0, "y": np.arange(40) % 2})).selected == []


def test_a_table_of_few_distinct_rows_with_a_rare_label():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(2, size=(20_000, 3)), columns=["a", "b", "noise"])
    table["y"] = (random.random(20_000) < 0.002 + 0.03 * table.a * table.b).astype(int)
    assert set(select_in_memory(table).selected) == {"a", "b"}


def test_the_commonest_classes_are_cut_to_fit_the_sample():
    label_summary = build_candidates(
        pd.DataFrame({"x": 0.0, "y": np.repeat([0, 1, 2], [900, 20, 300])})
    ).labeled_data.label_summary
    kept = np.minimum(sampling.sampling_rates(label_summary, 220), 1) * label_summary.class_weights
    assert kept == pytest.approx([100, 20, 100])


def test_the_smooth_model_gives_the_likelihood_of_a_gaussian_process():
    table, random = make_normal_table(60, 3)
    table["y"] = np.abs(table.x0) + table.x1 + 0.3 * random.normal(size=60)
    data = draw_sample(table, ["x0", "x1", "x2"])
    model, y = smooth_model.SmoothModel(data, [0, 1]), data.targets[:, 0]
    ranks = stats.zscore(stats.rankdata(data.values, axis=1), axis=1)

    def likelihood(subset):
        kernel = laplacian_kernel(ranks[subset].T, gamma=0.15) + model._noise * np.eye(60)
        return stats.multivariate_normal(cov=kernel * (y @ np.linalg.solve(kernel, y)) / 60).logpdf(y)

    for rival in ([1], [1, 2], [0, 1, 2]):
        gain = model.evidence([0, 1]) - model.evidence(rival)
        assert gain == pytest.approx(likelihood([0, 1]) - likelihood(rival), abs=0.01)
        assert gain > 0


def test_on_few_rows_k_takes_a_bend_and_no_second_copy():
    for seed in range(3):
        table, random = make_normal_table(250, 3, seed)
        y = 2 * table.x0 + 1.5 * np.abs(table.x1) + 0.4 * table.x2 + 0.7 * random.normal(size=250)
        table = table.assign(echo=table.x0 + 0.3 * random.normal(size=250), y=y)
        assert set(select_in_memory(table, True, k=2).selected) == {"x0", "x1"}


@pytest.mark.parametrize("k", [None, 2])
def test_on_few_rows_a_feature_that_a_strong_one_drowns_is_found(k):
    table, random = make_normal_table(150, 6)
    y = 4 * table.x0 + np.abs(table.x1) + 0.2 * random.normal(size=150)
    table = table.assign(echo=table.x0 + random.normal(size=150), y=y)
    choice = select_in_memory(table, True, k=k)
    assert {"x0", "x1"} <= set(choice.selected) <= {"x0", "x1", "echo"}
    assert choice.reasons["x1"].startswith("kept: conditional association")


def test_on_few_rows_a_copy_of_a_strong_feature_adds_nothing():
    table, random = make_normal_table(300, 3)
    y = 5 * np.sin(4 * table.x0) + 3 * table.x0 + table.x1 + table.x2 + 0.5 * random.normal(size=300)
    assert set(select_in_memory(table.assign(twice=2 * table.x0, y=y), True).selected) == {"x0", "x1", "x2"}


def test_a_short_table_keeps_about_as_many_features_as_rows():
    table, _ = make_normal_table(24, 150)
    y = np.arange(24) % 2
    choice = select_in_memory((table + 1.2 * y[:, None]).assign(y=y))
    assert len(choice.selected) == 48
    assert any("more features than there are rows" in note for note in choice.notes)


def test_reasons_distinguish_extra_features_and_weak_correlations():
    table, random = make_normal_table(400, 1)
    table["y"] = table.x0 + 0.3 * random.normal(size=400)
    table["near"] = table.x0 + 0.7 * random.normal(size=400)
    table["band"] = np.where(table.x0 + 2 * random.normal(size=400) > 0, "high", "low")
    reasons = select_in_memory(table, True).reasons
    assert re.fullmatch(r"kept: marginal association \(marginal p .*, q .*, fdr=0.05\)", reasons["x0"])
    assert "too few rows to show that it is unnecessary" in reasons["near"]
    assert "'x0' is the most correlated (correlation with levels as numbers" in reasons["band"]
