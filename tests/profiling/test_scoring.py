"""Scores against SciPy, scikit-learn, MLlib and published answers."""

import json

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.stat import ChiSquareTest, Correlation
from scipy import stats
from sklearn import metrics
from sklearn.feature_selection import f_classif, f_regression
from sklearn.metrics.cluster._expected_mutual_info_fast import expected_mutual_information

import sparkfs
from tests.tables import assert_same_profile, assign_bins, make_frame

ROW_COUNT = 6000
NUMERIC_NAMES = ["normal", "skewed", "few", "incomplete"]


def approximate(expected, tolerance=1e-9):
    return pytest.approx(expected, rel=tolerance, abs=1e-12)


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(1)
    y = (random.random(ROW_COUNT) < 0.3).astype(int)
    normal = random.normal(size=ROW_COUNT) + 0.4 * y
    return pd.DataFrame(
        {
            "y": y,
            "three": random.integers(2, size=ROW_COUNT) + y,
            "amount": normal + random.normal(size=ROW_COUNT),
            "repeats": random.integers(4, size=ROW_COUNT),
            "month": random.choice(["jan", "feb"], ROW_COUNT),
            "normal": normal,
            "skewed": random.lognormal(-0.2 * y),
            "few": random.integers(4, size=ROW_COUNT) + y * random.integers(2, size=ROW_COUNT),
            "incomplete": np.where(
                random.random(ROW_COUNT) < 0.1 + 0.1 * y, np.nan, random.random(ROW_COUNT) + 0.1 * y
            ),
            "text": np.where(
                random.random(ROW_COUNT) < 0.1,
                None,
                np.array(list("abcde"))[random.integers(4, size=ROW_COUNT) + y],
            ),
        }
    )


@pytest.fixture(scope="module")
def data(spark, table):
    return spark.createDataFrame(table)


def build_profile(data, label, **settings):
    return sparkfs.profile(data, label, features=[*NUMERIC_NAMES, "text"], **settings)


@pytest.fixture(scope="module")
def binary_profile(data):
    return build_profile(data, "y")


@pytest.mark.core
@pytest.mark.parametrize("name", [*NUMERIC_NAMES, "text"])
def test_table_scores(binary_profile, table, name):
    codes = (
        table[name].fillna("~") if name == "text" else assign_bins(table[name], binary_profile.edges(name))
    )
    counts = pd.crosstab(codes, table["y"]).to_numpy()
    np.testing.assert_array_equal(binary_profile.table(name), counts)
    scores, test = binary_profile.scores().loc[name], stats.chi2_contingency(counts, correction=False)
    information = metrics.mutual_info_score(codes, table["y"]) / np.log(2)
    feature_entropy, label_entropy = (stats.entropy(counts.sum(axis=axis), base=2) for axis in (1, 0))
    assert (scores.chi2, scores.chi2_dof) == (approximate(test.statistic), test.dof)
    assert scores.chi2_log10p == approximate(np.log10(test.pvalue))
    assert scores.cramers_v == approximate(stats.contingency.association(counts, correction=False))
    assert scores.mutual_info == approximate(information)
    assert scores.adjusted_mutual_info == approximate(
        information - expected_mutual_information(counts, ROW_COUNT) / np.log(2)
    )
    assert scores.symmetric_uncertainty == approximate(2 * information / (feature_entropy + label_entropy))
    assert scores.gain_ratio == approximate(information / feature_entropy)
    shares = counts / counts.sum(axis=0)
    if shares.all():
        assert scores.iv == approximate(
            ((shares[:, 1] - shares[:, 0]) * np.log(shares[:, 1] / shares[:, 0])).sum()
        )
    assert np.isfinite(scores.iv)


@pytest.mark.core
@pytest.mark.parametrize("name", NUMERIC_NAMES)
def test_moment_and_rank_scores(binary_profile, table, name):
    x, y = table[[name, "y"]].dropna().to_numpy().T
    scores = binary_profile.scores().loc[name]
    assert (scores["count"], scores.missing_rate) == (len(x), approximate(1 - len(x) / ROW_COUNT))
    assert (scores["mean"], scores.variance) == (approximate(x.mean()), approximate(x.var(ddof=1)))
    assert scores.pearson == approximate(stats.pearsonr(x, y).statistic)
    assert scores.t == approximate(stats.ttest_ind(x[y == 1], x[y == 0], equal_var=False).statistic)
    f, p = f_classif(x[:, np.newaxis], y)
    assert (scores.f, scores.f_log10p) == (approximate(f[0]), approximate(np.log10(p[0])))
    tolerance = 1e-12 if name == "few" else 1e-3
    assert scores.auc == pytest.approx(metrics.roc_auc_score(y, x), abs=tolerance)
    assert scores.spearman == pytest.approx(stats.spearmanr(x, y).statistic, abs=tolerance)
    assert scores.ks == pytest.approx(stats.ks_2samp(x[y == 1], x[y == 0]).statistic, abs=5 * tolerance)


@pytest.mark.parametrize("name", ["normal", "skewed", "incomplete"])
def test_quantile_edges(binary_profile, table, name):
    values = table[name].dropna().to_numpy()
    ranks = [(values < edge).mean() for edge in binary_profile.edges(name)]
    np.testing.assert_allclose(ranks, np.arange(1, 10) / 10, atol=0.005)


def test_scores_that_do_not_apply_are_nan(binary_profile, data):
    assert binary_profile.scores().loc["text", ["mean", "pearson", "f", "t", "auc"]].isna().all()
    assert binary_profile.scores()["adjusted_mutual_info"].is_monotonic_decreasing
    three = build_profile(data, "three").scores()
    assert three[["pearson", "t", "bns", "iv", "auc", "ks"]].isna().all(axis=None)


def test_agrees_with_mllib(binary_profile, data):
    def assemble_vector(*columns):
        return VectorAssembler(inputCols=list(columns), outputCol="v").transform(data)

    assert binary_profile.scores().chi2["few"] == approximate(
        ChiSquareTest.test(assemble_vector("few"), "v", "y").head().statistics[0]
    )
    assert binary_profile.scores().pearson["normal"] == approximate(
        Correlation.corr(assemble_vector("normal", "y"), "v").head()[0][0, 1]
    )


def test_changing_the_positive_class_flips_the_signs(binary_profile, data):
    flipped, scores = build_profile(data, "y", positive=0).scores(), binary_profile.scores()
    signed_scores = ["pearson", "spearman", "t"]
    pd.testing.assert_frame_equal(flipped[signed_scores], -scores[signed_scores])
    pd.testing.assert_series_equal(flipped.auc, 1 - scores.auc)


def test_continuous_label(data, table):
    profile = build_profile(data, "amount")
    scores = profile.scores()
    assert profile.task == "regression"
    for name in NUMERIC_NAMES:
        x, y = table[[name, "amount"]].dropna().to_numpy().T
        assert scores.pearson[name] == approximate(stats.pearsonr(x, y).statistic)
        assert scores.f[name] == approximate(f_regression(x[:, np.newaxis], y)[0][0])
        assert scores.spearman[name] == pytest.approx(stats.spearmanr(x, y).statistic, abs=0.01)
    assert scores.f["text"] == approximate(
        stats.f_oneway(*(amounts for _, amounts in table.groupby("text")["amount"])).statistic
    )
    np.testing.assert_allclose(profile.table("few").sum() / ROW_COUNT, 0.1, atol=0.01)


@pytest.mark.parametrize("label", ["y", "amount"])
def test_weights_repeat_rows_but_add_no_significance(spark, data, table, label):
    weighted = build_profile(data, label, weight="repeats")
    repeated = build_profile(spark.createDataFrame(table.loc[table.index.repeat(table["repeats"])]), label)
    effect_sizes = [
        "count",
        "mean",
        "variance",
        "pearson",
        "spearman",
        "cramers_v",
        "mutual_info",
        "gini_gain",
        "auc",
        "ks",
    ]
    pd.testing.assert_frame_equal(
        weighted.scores()[effect_sizes].sort_index(),
        repeated.scores()[effect_sizes].sort_index(),
        check_dtype=False,
    )
    np.testing.assert_array_equal(weighted.table("incomplete"), repeated.table("incomplete"))
    scaled = build_profile(data.withColumn("repeats", data["repeats"] * 1000), label, weight="repeats")
    test_statistics = ["f", "t", "chi2", "log10p", "adjusted_mutual_info"]
    pd.testing.assert_frame_equal(
        scaled.scores()[test_statistics], weighted.scores()[test_statistics], rtol=1e-8
    )


def test_group_scores_and_psi(data, table, binary_profile):
    drifting = data.withColumn("few", data["few"] + (data["month"] == "jan").cast("int"))
    profile = build_profile(drifting, "y", by="month")
    assert profile.groups == ["feb", "jan"]
    assert profile.scores().chi2["normal"] == approximate(binary_profile.scores().chi2["normal"])
    january = table[table["month"] == "jan"]
    assert profile.scores("jan").pearson["normal"] == approximate(january["normal"].corr(january["y"]))
    assert profile.group_scores().loc[("jan", "incomplete"), "count"] == january["incomplete"].count()
    first, second = (profile.table("normal", month).sum(axis=1) for month in profile.groups)
    first, second = first / first.sum(), second / second.sum()
    assert profile.scores().psi["normal"] == approximate(((second - first) * np.log(second / first)).sum())
    assert profile.scores().psi.idxmax() == "few"


def test_vector_slots_score_the_same_as_columns(data, binary_profile):
    assembler = VectorAssembler(inputCols=NUMERIC_NAMES, outputCol="v", handleInvalid="keep")
    assert_same_profile(
        sparkfs.profile(assembler.transform(data), "y", features=["v", "text"]), binary_profile
    )


@pytest.mark.parametrize("name", ["SiRstv", "AtmWtAg", "SmLs04", "SmLs07"])
def test_nist_anova(spark, shared_data, name):
    answer = json.loads((shared_data / "answers.json").read_text())[f"nist_anova_{name}"]
    data = make_frame(spark, **pd.read_csv(shared_data / answer["file"], float_precision="round_trip"))
    expected = pytest.approx(answer["published"]["F"], rel=10.0 ** -answer["digits_float64_can_reach"])
    assert sparkfs.profile(data, "group").scores().f["y"] == expected
    assert (
        sparkfs.profile(data, "y", categorical=["group"], task="regression").scores().f["group"] == expected
    )


def test_colon_mutual_information(spark, shared_data):
    published = json.loads((shared_data / "answers.json").read_text())["colon_maxrel"]["published"]
    information = sparkfs.profile(shared_data / "colon.csv", "class").scores().mutual_info
    np.testing.assert_allclose(information[published["order"]], published["mi_bits"], atol=5e-4)
    np.testing.assert_allclose(information.nlargest(10), published["mi_bits"], atol=5e-4)
