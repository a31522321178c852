import numpy as np
import pandas as pd
import pytest
from pyspark.ml.feature import OneHotEncoder, VectorAssembler
from pyspark.ml.linalg import Vectors
from statsmodels.stats.multitest import multipletests

import sparkfs
from sparkfs import FilterSelector, SparkfsError
from sparkfs.profiling.scoring import SCORES
from tests.selectors.in_memory import build_candidates
from tests.tables import make_frame


@pytest.fixture(scope="module")
def data(spark):
    random = np.random.default_rng(0)
    y = random.integers(2, size=100_000)
    strong = random.normal(size=len(y)) - 3 * y
    noise = {f"noise{n}": random.normal(size=len(y)) + 0.006 * n * y for n in range(7)}
    return make_frame(
        spark, weak=0.1 * y + random.normal(size=len(y)), strong=strong, duplicate=strong, **noise, y=y
    )


@pytest.fixture(scope="module")
def profile(data):
    return sparkfs.profile(data, "y")


def select_features(profile, **settings):
    return FilterSelector(**settings).fit(profile).selectedFeatures


@pytest.mark.parametrize("score", [name for name in (*SCORES, "log10p") if name != "chi2_dof"])
def test_every_score_ranks_the_strong_feature_before_its_later_duplicate(profile, score):
    assert select_features(profile, score=score, k=1) == ["strong"]


@pytest.mark.parametrize(("cutoff", "method"), [("fdr", "fdr_bh"), ("fwe", "bonferroni")])
def test_error_rate_cutoffs_match_statsmodels(profile, cutoff, method):
    p = 10 ** profile.scores()["log10p"]
    assert set(select_features(profile, **{cutoff: 0.05})) == set(p.index[multipletests(p, 0.05, method)[0]])


def test_fpr_percentile_threshold_and_k_cutoffs(profile):
    scores = profile.scores()
    assert select_features(profile) == select_features(profile, fdr=0.05)
    assert set(select_features(profile, fpr=0.2)) == set(scores.index[scores["log10p"] < np.log10(0.2)])
    assert select_features(profile, percentile=0.3) == ["strong", "duplicate", "weak"]
    assert select_features(profile, score="pearson", threshold=0.5) == ["strong", "duplicate"]
    assert select_features(profile, score="auc", threshold=0.52, k=5) == ["strong", "duplicate", "weak"]
    assert select_features(profile, k=2, forcedCols=["noise0"], excludeCols=["strong"]) == [
        "noise0",
        "duplicate",
    ]


def test_reason_prefixes(profile):
    reasons = FilterSelector(k=1, fwe=0.01).fit(profile).summary()["reason"].str.partition(":")[0]
    assert reasons[["strong", "duplicate", "noise0"]].tolist() == ["kept", "outranked", "irrelevant"]


def test_reasons_have_the_statistic_and_limit_of_each_cutoff(profile):
    reasons = FilterSelector(score="f", k=1, fdr=0.01).fit(profile).summary()["reason"]
    scores = profile.scores()
    f, p = scores["f"], 10 ** scores["log10p"]
    q = pd.Series(multipletests(p, method="fdr_bh")[1], p.index)
    assert reasons["strong"] == (
        "kept: significant (p < 1e-300, q < 1e-300, fdr=0.01); "
        f"among the best 1 by f (score {f['strong']:.4g}, cutoff {f['strong']:.4g}, k=1)"
    )
    assert reasons["weak"] == (
        f"outranked: not among the best 1 by f (score {f['weak']:.4g}, cutoff {f['strong']:.4g}, k=1)"
    )
    assert reasons["noise0"] == (
        f"irrelevant: not significant (p = {p['noise0']:.2g}, q = {q['noise0']:.2g}, fdr=0.01)"
    )


def test_fwe_reason_has_the_bonferroni_p_value(profile):
    p = 10 ** profile.scores()["log10p"]
    reason = FilterSelector(fwe=0.01).fit(profile).summary()["reason"]["weak"]
    assert (
        reason == f"kept: significant (p = {p['weak']:.2g}, adjusted p = {p['weak'] * len(p):.2g}, fwe=0.01)"
    )


def test_only_the_leading_reasons_have_statistics(profile, monkeypatch):
    monkeypatch.setattr("sparkfs.selectors.filter.MAX_DETAILED_REASONS", 2)
    reasons = FilterSelector(fdr=0.01).fit(profile).summary()["reason"]
    assert "q <" in reasons["duplicate"]
    assert reasons["weak"] == "kept: significant (fdr=0.01)"
    assert reasons["noise0"] == "irrelevant: not significant (fdr=0.01)"


def test_unknown_keyword_suggests_the_closest_name():
    with pytest.raises(SparkfsError, match=r"FilterSelector parameter 'label'\. Did you mean 'labelCol'"):
        FilterSelector(label="y")
    with pytest.raises(SparkfsError, match=r"'featuresCol'\. Did you mean 'inputCols'"):
        FilterSelector(featuresCol="x")


def test_supervised_bins_do_not_select_noise(profile):
    assert set(select_features(profile, bins="monotone", fdr=0.05)) == set(select_features(profile, fdr=0.05))


@pytest.mark.slow
def test_sparse_noise_against_a_rare_label_is_not_selected(spark):
    # One vector column for each seed, so that one pass serves all twenty.
    rows, size = 20_000, 4000
    random = np.random.default_rng(0)
    slots = (size * random.random((rows, 20)) ** 3).astype(int).tolist()
    table = [
        (*(Vectors.sparse(size, [slot], [1.0]) for slot in row), int(n % 10_000 == 0))
        for n, row in enumerate(slots)
    ]
    profile = sparkfs.profile(spark.createDataFrame(table, [*(f"seed{n}" for n in range(20)), "y"]), "y")
    assert profile.scores()["chi2_log10p"].min() < -100  # which is why the cutoff does not use it
    assert sum(bool(select_features(profile, inputCols=[f"seed{n}"], fdr=0.05)) for n in range(20)) <= 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"score": "chi"}, "score must be one of"),
        ({"score": "f_log10p", "threshold": 0.05}, "Set fpr"),
        ({"percentile": 50}, "percentile must be"),
        ({"k": 1, "forcedCols": ["weak", "duplicate"]}, "Raise k"),
        ({"forcedCols": ["wek"]}, "Did you mean 'weak'"),
        ({"forcedCols": ["y"]}, "can't be forced"),
        ({"labelCol": "weak", "score": "iv"}, "two classes"),
    ],
)
def test_invalid_settings_raise(data, settings, message):
    with pytest.raises(SparkfsError, match=message):
        FilterSelector(**{"labelCol": "y", **settings}).fit(data)


@pytest.fixture(scope="module")
def sources(spark):
    return spark.range(200).selectExpr("id % 2 AS y", "y + id % 3 / 2 AS a", "y + id % 5 AS b", "id % 7 AS c")


def assemble_vector(sources, *names):
    return VectorAssembler(inputCols=list(names), outputCol="v").transform(sources)


@pytest.mark.parametrize(("forced", "expected"), [("a", ["a", "b"]), ("c", ["c", "a"])])
def test_forced_name_resolves_to_the_slot_and_not_its_source_column(sources, forced, expected):
    table = assemble_vector(sources, "a", "b", "c")
    model = FilterSelector(labelCol="y", inputCols=["v"], forcedCols=[forced], k=2).fit(table)
    assert model.selectedFeatures == expected
    assert model.transform(table).first()["v"].size == 2


@pytest.mark.parametrize("inputs", [["v"], ["v", "a"]])
def test_reordered_vector_raises(sources, inputs):
    model = FilterSelector(labelCol="y", inputCols=inputs, k=len(inputs)).fit(
        assemble_vector(sources, "a", "c")
    )
    assert model.transform(assemble_vector(sources, "a", "b")).first()["v"].size == 1
    with pytest.raises(SparkfsError, match="'a' is slot 1 of 'v', but was slot 0"):
        model.transform(assemble_vector(sources, "c", "a"))


def test_a_profile_does_not_ignore_the_bins_of_a_slot(sources):
    profile = sparkfs.profile(assemble_vector(sources, "a", "b"), "y", features=["v"])
    assert FilterSelector(bins={"v": 2}, k=1).fit(profile).table("scores")["chi2_dof"].tolist() == [1, 1]
    with pytest.raises(SparkfsError, match="slot 'a' bins of its own"):
        FilterSelector(bins={"a": 2}, k=1).fit(profile)


def test_unscored_candidates_produce_a_warning(sources):
    model = FilterSelector(labelCol="y", score="pearson", categoricalCols=["b"], k=2).fit(sources)
    assert "pearson does not apply to 1 of the candidates, such as 'b'" in model.warnings[-1]


def test_a_vocabulary_may_renumber_one_hot_slots(sources):
    table = OneHotEncoder(inputCol="y", outputCol="v", dropLast=False).fit(sources).transform(sources)
    model = FilterSelector(labelCol="y", inputCols=["v"], k=1, vocabulary={"v": ["1", "2"]}).fit(table)
    assert model.selectedFeatures == ["1"]
    assert model.transform(table).first()["v"].size == 1


@pytest.mark.parametrize("cutoff", [{"threshold": 0.5}, {"k": 1}, {"percentile": 0.5}])
def test_a_lower_missing_rate_is_better(cutoff):
    row = np.arange(100.0)
    table = pd.DataFrame({"sparse": np.where(row < 2, row, np.nan), "complete": row % 7, "y": row % 2})
    selection = FilterSelector(score="missing_rate", **cutoff).choose(build_candidates(table))
    assert selection.selected == ["complete"]
    if "threshold" in cutoff:
        assert (
            selection.reasons["sparse"]
            == "too weak: missing_rate misses the threshold (score 0.98, threshold=0.5)"
        )
