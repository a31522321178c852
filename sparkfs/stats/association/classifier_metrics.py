"""MLlib's classification metrics, from the weight of each class in bins of ascending log odds."""

from __future__ import annotations

import numpy as np

from sparkfs.stats.tables import divide_or_zero

RANKING_METRICS = ("areaUnderROC", "areaUnderPR")
_PER_CLASS_METRICS = ("precision", "recall", "fMeasure", "truePositiveRate", "falsePositiveRate")
#: The per-class metric that each weighted metric averages.
_WEIGHTED_METRICS = {
    "weightedPrecision": "precision",
    "weightedRecall": "recall",
    "weightedFMeasure": "fMeasure",
    "weightedTruePositiveRate": "truePositiveRate",
    "weightedFalsePositiveRate": "falsePositiveRate",
    "f1": "fMeasure",
}
PREDICTION_METRICS = (
    "accuracy",
    "hammingLoss",
    *_WEIGHTED_METRICS,
    *(f"{name}ByLabel" for name in _PER_CLASS_METRICS),
)


def compute_margin_edges(margins: np.ndarray, bin_count: int | None) -> np.ndarray:
    """Return edges between quantiles of `margins`, or between all of them if `bin_count` is None.

    Equal margins stay in one bin.
    """
    values = np.sort(margins)
    if bin_count is not None and len(values) > bin_count:
        values = values[np.linspace(0, len(values) - 1, bin_count).astype(np.intp)]
    is_distinct = np.diff(values) > 1e-13 * np.maximum(np.abs(values[1:]), 1.0)
    return ((values[1:] + values[:-1]) / 2)[is_distinct]


def compute_ranking_metric(name: str, counts: np.ndarray) -> float:
    """Compute the trapezoidal area, as BinaryClassificationEvaluator does. `counts` has shape (bins, 2)."""
    false_positives, true_positives = np.cumsum(counts[counts.any(axis=1)][::-1], axis=0).T
    recall = divide_or_zero(true_positives, true_positives[-1])
    if name == "areaUnderROC":
        x = np.r_[0.0, divide_or_zero(false_positives, false_positives[-1]), 1.0]
        y = np.r_[0.0, recall, 1.0]
    else:
        precision = true_positives / (true_positives + false_positives)
        x = np.r_[0.0, recall]
        y = np.r_[precision[0], precision]
    return float(np.diff(x) @ (y[1:] + y[:-1]) / 2)


def compute_prediction_metric(name: str, counts: np.ndarray, label: int = 0, beta: float = 1.0) -> float:
    """Compute a metric of MulticlassClassificationEvaluator. `counts` has shape (predicted, actual)."""
    correct = counts.diagonal()
    actual = counts.sum(axis=0)
    predicted = counts.sum(axis=1)
    total = counts.sum()
    if name == "accuracy":
        return float(correct.sum() / total)
    if name == "hammingLoss":
        return float((total - correct.sum()) / total)
    precision = divide_or_zero(correct, predicted)
    recall = divide_or_zero(correct, actual)
    beta_squared = 1.0 if name == "f1" else beta**2
    per_class = {
        "precision": precision,
        "recall": recall,
        "fMeasure": divide_or_zero(
            (1 + beta_squared) * precision * recall, beta_squared * precision + recall
        ),
        "truePositiveRate": recall,
        "falsePositiveRate": divide_or_zero(predicted - correct, total - actual),
    }
    if name in _WEIGHTED_METRICS:
        return float(per_class[_WEIGHTED_METRICS[name]] @ actual / total)
    return float(per_class[name.removesuffix("ByLabel")][label])
