"""Near copies whose small difference tells of the label, as that of a gross and a net price may."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from sparkfs.selectors.automatic import learners, redundancy
from sparkfs.selectors.automatic.encoding import Encoded
from sparkfs.stats.significance.score_tests import compute_partial_r2, compute_score_test_log10p

NEAR = 0.95
_SAME_ORDER = 0.9999  # one is then a function of the other, such as its log
_MIN_PARTIAL_R2 = 0.01  # times the share of `telling_rows`, so that a long table admits no negligible effect
_MOST = 10
_ROWS_PER_TERM = 10
_ROWS_PER_BAND = 25
_LEAST_VARIANCE = 1e-4


class Contrast(NamedTuple):
    copy: str
    twin: str
    variance: float  # the share of the copy's that the twin lacks
    family: list[str]  # the twin and all its near copies


def find_contrasts(
    data: Encoded, alike: pd.DataFrame, relevant: list[str], rate: float
) -> Iterator[Contrast]:
    """One after another, those that add to a linear model. Any at all is false with chance `rate`."""
    numbers = list(data.names[~data.categorical])
    distinct = redundancy.without_copies(alike, numbers, 0, _SAME_ORDER - 1e-5)
    originals = redundancy.without_copies(alike, distinct, 0, NEAR)
    twins = redundancy.stand_ins(alike, [name for name in distinct if name not in originals], originals, 0)
    if not twins:
        return
    differences = np.array([_difference(data, *data.names.get_indexer(list(pair))) for pair in twins.items()])
    variances = np.maximum(differences.var(axis=1), _LEAST_VARIANCE)
    differences /= np.sqrt(variances)[:, None]

    known = list_modeled(data, alike, relevant)
    bound, pairs = np.log10(rate / len(twins)), list(twins.items())
    for _ in range(min(_MOST, len(data.weight) // _ROWS_PER_TERM)):
        log10p = compute_difference_log10p(data, known, differences)
        if log10p[best := int(log10p.argmin())] > bound:
            return
        known += pairs[best]
        differences[best] = 0
        name, original = pairs[best]
        family = [original, *(other for other in twins if twins[other] == original)]
        yield Contrast(name, original, float(variances[best]), family)


def list_modeled(data: Encoded, correlations: pd.DataFrame, relevant: list[str]) -> list[str]:
    """The relevant features, without near duplicates, of the linear model that a difference must add to."""
    sampled = [name for name in relevant if name in data.names]
    leading = redundancy.without_copies(correlations, sampled, 0, NEAR)
    return leading[: min(learners.MAX_IN_MODEL, len(data.weight) // _ROWS_PER_TERM)]


def compute_difference_log10p(data: Encoded, modeled: list[str], differences: np.ndarray) -> np.ndarray:
    """Score tests of each difference, given a linear model of `modeled`. 0 for a negligible effect."""
    indices = list(data.names.get_indexer(list(dict.fromkeys(modeled))))
    errors, inflation = learners.linear_errors(data, indices)
    regression = data.values[indices], differences, errors, data.weight
    min_partial_r2 = _MIN_PARTIAL_R2 * data.telling_rows / len(data.weight)
    is_large = compute_partial_r2(*regression) >= min_partial_r2
    return np.where(is_large, compute_score_test_log10p(*regression, inflation), 0)


def _difference(data: Encoded, copy: int, twin: int) -> np.ndarray:
    """Less its mean in each band of the twin, since a capped copy would otherwise pass for news."""
    values, bins = data.values[copy], data.codes[twin].astype(int)
    difference = values - data.values[twin] * np.mean(values * data.values[twin])
    band = bins * max(len(bins) // _ROWS_PER_BAND, 1) // (bins.max() + 1)
    means = np.bincount(band, difference) / np.maximum(np.bincount(band), 1)
    return difference - means.astype(np.float32)[band]


def magnified(data: Encoded, contrasts: list[Contrast]) -> Encoded:
    """With their values so large that a ridge penalty shrinks a difference no more than a whole feature."""
    if not contrasts:
        return data
    scales = pd.Series(1.0, data.names)
    for contrast in contrasts:
        present = scales.index.intersection(contrast.family)
        scales[present] = np.maximum(scales[present], contrast.variance**-0.5)
    factors = scales.to_numpy(np.float32)
    return replace(data, values=data.values * factors[:, None], contrasting=factors > 1)
