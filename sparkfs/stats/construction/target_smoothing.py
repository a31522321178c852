"""Choose the smoothing of a target encoding by its cross-validated squared error."""

from __future__ import annotations

import numpy as np
from scipy import optimize, special

from sparkfs.aggregates.target_encoding import CrossFittedEncoding

#: The held-out gain, in units of the residual variance, below which an encoding is 0 for every level.
#: A positive gain of noise is about twice a chi-square with 1 degree of freedom. Under 1% exceed this.
MIN_GAIN = 15.0
_SMOOTHING_GRID = 2.0 ** np.arange(-4, 21)  # in rows
_FULL_HASH_RANGE = 2**32


def choose_bucket_count(level_count: int, max_keys: int) -> int:
    """Return the hash range in which `level_count` levels occupy at most `max_keys` buckets on average."""

    def count_excess_keys(bucket_count: float) -> float:
        return -bucket_count * np.expm1(-level_count / bucket_count) - max_keys

    if count_excess_keys(_FULL_HASH_RANGE) <= 0:
        return _FULL_HASH_RANGE
    return round(optimize.brentq(count_excess_keys, max_keys, _FULL_HASH_RANGE))


def fit_target_encoding(
    keys: np.ndarray,
    sums: np.ndarray,
    sources: np.ndarray,
    *,
    bucket_count: int,
    row_weight: float,
    is_classification: bool,
) -> CrossFittedEncoding:
    """Fit a cross-fitted target encoding, with a smoothing for each output.

    `keys` and `sums` are from `LevelSums.to_table`. `row_weight` is the mean weight of a row.
    """
    weights = sums[..., :1]
    totals = sums.sum(axis=0)
    # Residuals from each fold's own mean, so that neither a trend nor the fold shows in the values.
    fold_means = totals[:, 1:] / np.maximum(totals[:, :1], 1e-300)
    residuals = sums[..., 1:] - weights * fold_means
    output_count = residuals.shape[2]
    min_gain = MIN_GAIN + 2 * np.log(output_count)
    smoothing = np.array(
        [
            _choose_smoothing(weights[..., 0], residuals[..., output], sources, row_weight, min_gain)
            for output in range(output_count)
        ]
    )
    priors = None
    if is_classification:
        priors = np.clip(totals[:, 1:].sum(axis=0) / max(totals[:, 0].sum(), 1e-300), 1e-12, 1 - 1e-12)
    key_count = len(keys) if np.isfinite(smoothing).any() else 0
    centered = np.concatenate([weights[:key_count], residuals[:key_count]], axis=2)
    return CrossFittedEncoding(bucket_count, keys[:key_count].copy(), centered, sources, smoothing, priors)


def _choose_smoothing(
    weights: np.ndarray, residuals: np.ndarray, sources: np.ndarray, row_weight: float, min_gain: float
) -> float:
    """Return the best smoothing for (keys, folds) sums, or infinity if its gain is at most `min_gain`."""
    source_weights, source_residuals = weights @ sources.T, residuals @ sources.T
    is_predicted = (weights > 0) & (source_weights > 0)
    if not is_predicted.any():
        return np.inf
    # With few cells their variance is uncertain, so the normal quantile in `min_gain` becomes Student's.
    dof = max(int(is_predicted.sum() - is_predicted.any(axis=1).sum()), 1)
    min_gain = 2 * special.stdtrit(dof, special.ndtr(-np.sqrt(min_gain / 2))) ** 2
    weights, residuals, source_weights, source_residuals = (
        array[is_predicted] for array in (weights, residuals, source_weights, source_residuals)
    )

    def predict_cells(smoothing: float) -> np.ndarray:
        return source_residuals / (source_weights + smoothing)

    grid = row_weight * _SMOOTHING_GRID
    gains = [values @ (2 * residuals - weights * values) for values in map(predict_cells, grid)]
    best = int(np.argmax(gains))
    # From the cells' errors, the variance allows for weights and for rows that repeat within a group.
    variance = np.sum((residuals - weights * predict_cells(grid[best])) ** 2) / weights.sum()
    return float(grid[best]) if gains[best] > min_gain * variance else np.inf
