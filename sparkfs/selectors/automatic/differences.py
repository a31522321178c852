"""Near duplicates whose difference predicts the label, but is lost in their bins and imputed values.

The start and end times of short events are such a pair. The models get the residual of one feature's
regression on the other in place of that feature, and the pair is selected as a whole.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from sparkfs.selectors.automatic import contrasts, redundancy
from sparkfs.selectors.automatic.encoding import Encoded, standardize
from sparkfs.selectors.automatic.sampling import MAX_VALUES, Sample

_MIN_CORRELATION = 0.999  # below it, `contrasts` resolves the difference of two complete columns
_MIN_ATTENUATION = 0.005  # of the correlation, by rows in which only one feature is missing
_MIN_BINS = 10
_MIN_ROWS = 20
_MAX_PAIRS = 500
_MAX_AUTOCORRELATION = 0.9
_TAIL = 0.002
_ROUNDING = 1e-14


def find_differences(
    sample: Sample, data: Encoded, correlations: pd.DataFrame, modeled: list[str], rate: float
) -> dict[str, str]:
    """Map features to baselines whose difference adds to a linear model of `modeled`.

    `rate` is the family-wise error rate.
    """
    numbers = {feature.name: feature for feature in sample.features}
    pairs, residuals = [], []
    for name, baseline in _list_pairs(data, correlations):
        baseline_values = sample.get_numbers(numbers[baseline])[data.rows]
        residual = _compute_residual(sample.get_numbers(numbers[name])[data.rows], baseline_values)
        if not _is_function_of(residual, baseline_values):
            pairs.append((name, baseline))
            residuals.append(standardize(residual, data.weight))
    if not pairs:
        return {}
    log10p = contrasts.compute_difference_log10p(data, modeled, np.array(residuals))
    baselines: dict[str, str] = {}
    for index in np.argsort(log10p, kind="stable"):
        if log10p[index] <= np.log10(rate / len(pairs)):
            baselines.setdefault(*pairs[index])
    return baselines


def subtract_baselines(sample: Sample, baselines: dict[str, str]) -> Sample:
    """Replace each feature in `baselines` by the residual of its regression on its baseline."""
    by_name = {feature.name: feature for feature in sample.features}
    columns = dict(sample.batch.number_columns)
    for name, baseline in baselines.items():
        values = sample.get_numbers(by_name[name])
        columns[by_name[name].column] = _compute_residual(values, sample.get_numbers(by_name[baseline]))
    batch = replace(sample.batch, number_columns=columns)
    batch.outcome = sample.batch.outcome
    special = {name: values for name, values in sample.special.items() if name not in baselines}
    return replace(sample, batch=batch, special=special)


def add_baselines(names: list[str], baselines: dict[str, str], forced: list[str], k: int | None) -> list[str]:
    """`forced`, then each of `names` with its baseline, skipping those that would exceed `k` features."""
    selected = list(forced)
    for name in names:
        extended = list(dict.fromkeys([*selected, name, baselines.get(name, name)]))
        if k is None or len(extended) <= k:
            selected = extended
    return selected


def _list_pairs(data: Encoded, correlations: pd.DataFrame) -> list[tuple[str, str]]:
    """(feature, baseline) pairs, the most relevant first. The baseline has no more missing values."""
    data = data.only(np.flatnonzero(~data.categorical & (data.codes.max(axis=1) >= _MIN_BINS)))
    complete = redundancy.compute_pairwise_complete_correlations(data)
    attenuation = complete - correlations.loc[data.names, data.names].to_numpy()
    is_attenuated = (complete >= contrasts.NEAR) & (attenuation >= _MIN_ATTENUATION)
    indices = np.argwhere(np.tril((complete >= _MIN_CORRELATION) | is_attenuated, -1))
    missing_counts = data.missing.sum(axis=1)
    pairs = []
    for index, baseline_index in indices[: min(_MAX_PAIRS, MAX_VALUES // len(data.weight))]:
        if missing_counts[baseline_index] > missing_counts[index]:
            index, baseline_index = baseline_index, index
        pairs.append((data.names[index], data.names[baseline_index]))
    return pairs


def _compute_residual(values: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """NaN where either is not finite. Extreme rows are left out of the least squares fit."""
    residual = np.full(len(values), np.nan)
    complete = np.isfinite(values) & np.isfinite(baseline)
    if np.count_nonzero(complete) < _MIN_ROWS:
        return residual
    pair = np.array([values[complete], baseline[complete]])
    low, high = np.quantile(pair, [_TAIL, 1 - _TAIL], axis=1, keepdims=True)
    is_central = ((pair >= low) & (pair <= high)).all(axis=0)
    magnitude = np.maximum(np.abs(pair[:, is_central]).max(axis=1, keepdims=True), 1e-300)
    y, x = (pair - pair[:, is_central].mean(axis=1, keepdims=True)) / magnitude
    slope = (x[is_central] @ y[is_central]) / ((x[is_central] @ x[is_central]) or 1.0)
    difference = y - slope * x
    residual[complete] = np.where(np.abs(difference) > _ROUNDING, difference, 0)
    return residual


def _is_function_of(residual: np.ndarray, baseline: np.ndarray) -> bool:
    """Whether the residual is constant or smooth in `baseline`, as for a logarithm or a capped copy."""
    complete = ~np.isnan(residual)
    if len(np.unique(residual[complete])) < 2:
        return True
    ranks = stats.rankdata(residual[complete][np.argsort(baseline[complete], kind="stable")])
    # Von Neumann's ratio is 2 * (1 - the lag-1 autocorrelation).
    ratio = np.mean(np.diff(ranks) ** 2) / ranks.var()
    return bool(1 - ratio / 2 > _MAX_AUTOCORRELATION)
