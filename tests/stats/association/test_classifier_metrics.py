import numpy as np
import pytest
from sklearn import metrics

from sparkfs.stats.association.classifier_metrics import (
    compute_margin_edges,
    compute_prediction_metric,
    compute_ranking_metric,
)

rng = np.random.default_rng(0)
MARGINS, WEIGHT = np.append(rng.normal(size=49_999), 1e12), rng.random(50_000)
Y = (MARGINS + rng.logistic(size=50_000) > 1).astype(int)


def count_by_bin(margins, edges):
    return np.bincount(2 * np.searchsorted(edges, margins) + Y, WEIGHT, 2 * len(edges) + 2).reshape(-1, 2)


@pytest.mark.parametrize("margins", [MARGINS, MARGINS.round()], ids=["distinct", "tied"])
@pytest.mark.parametrize(("sample", "bins", "error"), [(None, None, 1e-12), (20_000, 2048, 1e-5)])
def test_areas_agree_with_scikit_learn_despite_an_outlier(margins, sample, bins, error):
    binned = count_by_bin(margins, compute_margin_edges(margins[:sample], bins))
    roc = metrics.roc_auc_score(Y, margins, sample_weight=WEIGHT)
    assert compute_ranking_metric("areaUnderROC", binned) == pytest.approx(roc, abs=error)
    precision, recall, _ = metrics.precision_recall_curve(Y, margins, sample_weight=WEIGHT)
    precision[-1] = precision[-2]  # MLlib's curve starts at the first threshold's precision
    assert compute_ranking_metric("areaUnderPR", binned) == pytest.approx(
        metrics.auc(recall, precision), abs=20 * error
    )


@pytest.mark.parametrize(
    ("name", "reference", "options"),
    [
        ("accuracy", metrics.accuracy_score, {}),
        ("hammingLoss", metrics.hamming_loss, {}),
        ("f1", metrics.f1_score, {"average": "weighted"}),
        ("weightedPrecision", metrics.precision_score, {"average": "weighted"}),
        ("weightedFMeasure", metrics.fbeta_score, {"average": "weighted", "beta": 2}),
        ("recallByLabel", metrics.recall_score, {}),
        ("fMeasureByLabel", metrics.fbeta_score, {"beta": 2}),
        (
            "falsePositiveRateByLabel",
            lambda y, prediction, **options: metrics.recall_score(1 - y, prediction, **options),
            {},
        ),
    ],
)
def test_prediction_metrics_agree_with_scikit_learn(name, reference, options):
    expected = reference(Y, (MARGINS > 0.3).astype(int), sample_weight=WEIGHT, **options)
    assert compute_prediction_metric(name, count_by_bin(MARGINS, [0.3]), label=1, beta=2) == pytest.approx(
        expected
    )
