"""Extreme values of a continuous label that no feature predicts.

They add only variance to a squared error, and one of them can hide every difference between subsets.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from sparkfs.engine.folds import Folds
from sparkfs.selectors.automatic import learners
from sparkfs.selectors.automatic.encoding import FOREST, encode
from sparkfs.selectors.automatic.judge import Judge
from sparkfs.selectors.automatic.sampling import Sample

_TAIL = 0.01
_MIN_PREDICTED_PROBABILITY = 0.05  # above the base rate


def drop_unpredictable_outliers(sample: Sample, names: list[str], seed: int) -> Sample:
    """Drop the outliers that a held-out model of the first `names` does not predict to be outliers."""
    if not sample.target.continuous:
        return sample
    is_outlier = _find_dominant_outliers(sample.batch.outcome.y, sample.weight)
    if not is_outlier.any():
        return sample
    batch = replace(sample.batch)
    batch.outcome = sample.batch.outcome._replace(classes=is_outlier.astype(np.intp), y=is_outlier * 1.0)
    # Random folds hold out every row, which folds by time do not.
    indicator_sample = replace(sample, batch=batch, fold=None, folds=Folds("", 3, ""))
    data = encode(indicator_sample, names[: learners.MAX_IN_MODEL], seed)
    judge = Judge(replace(data, trees=(FOREST,)), seed)  # its leaves can be as small as a rare value
    residuals = judge.by_row(judge.verdict([range(len(data.names))]).residuals)
    predicted_share = 1 - residuals[is_outlier, 0] / data.targets[is_outlier, 0]
    dropped_rows = np.flatnonzero(is_outlier)[predicted_share < _MIN_PREDICTED_PROBABILITY]
    return sample.drop_rows(dropped_rows)


def _find_dominant_outliers(y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Mask the labels over one range's width outside the central range, if they hold most variance."""
    order = np.argsort(y)
    cumulative_share = np.cumsum(weight[order]) / weight.sum()
    tail = max(_TAIL, 1.5 / len(y))  # at least one row
    low, high = y[order[np.searchsorted(cumulative_share, [tail, 1 - tail])]]
    width = high - low
    is_outlier = (y < low - width) | (y > high + width)
    if width == 0 or not is_outlier.any():
        return np.zeros(len(y), bool)
    deviations = y - np.average(y[~is_outlier], weights=weight[~is_outlier])
    squares = weight * (deviations / np.abs(deviations).max()) ** 2
    return is_outlier & (squares[is_outlier].sum() > squares.sum() / 2)
