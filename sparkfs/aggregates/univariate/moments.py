"""The centered moments of one feature, by stratum.

Moments are arrays whose first axis holds the four `CHANNELS`, then the fields below. A mean is stored as an
origin plus a small offset, so that differences between means keep their precision when the values are large.
"""

from __future__ import annotations

from math import isfinite

import numpy as np

from sparkfs.aggregates.rows import CHANNELS, WEIGHT, RowRuns, StratifiedRows, Y, scatter_strata

ORIGIN, OFFSET, M2, XY = range(len(CHANNELS), len(CHANNELS) + 4)  # XY is the sum of w y (x - origin)
FIELD_COUNT = XY + 1
_MAX_PENDING_PARTS = 8
_MIN_BLAS_RUN_LENGTH = 2048  # from this mean length up, a BLAS call per run beats one multiplication for all
_MAX_CANCELED_FRACTION = 0.9  # of a sum of squares, so that it loses at most one digit


def compute_run_moments(values: np.ndarray, runs: RowRuns) -> np.ndarray:
    """Compute the moments of each run of values. Amounts may have a second axis, which the result keeps."""
    weight = runs.amounts.get(WEIGHT)
    moments = np.zeros((FIELD_COUNT, *runs.divisor.shape))
    moments[:ORIGIN] = runs.totals
    deviations = values
    for is_centered in (False, True):  # values near zero are precise enough about the origin 0
        weighted = deviations if weight is None else weight * deviations
        sums = np.add.reduceat(weighted, runs.starts)
        squares = _sum_run_products(weighted, deviations, runs)
        correction = sums * np.divide(sums, runs.divisor, out=moments[OFFSET])
        if is_centered or ((correction <= _MAX_CANCELED_FRACTION * squares) & (squares < np.inf)).all():
            break
        if values.ndim == 1 and np.isnan(sums).any():  # the caller removes the missing values and retries
            break
        moments[ORIGIN] = moments[OFFSET]
        deviations = np.repeat(moments[ORIGIN], runs.lengths, axis=0)
        np.subtract(values, deviations, out=deviations)
    np.maximum(squares - correction, 0, out=moments[M2])
    if Y in runs.amounts:
        moments[XY] = _sum_run_products(runs.amounts[Y], deviations, runs)
    return moments


def _sum_run_products(first: np.ndarray, second: np.ndarray, runs: RowRuns) -> np.ndarray:
    """Sum `first * second` over each run."""
    if first.ndim > 1 or len(first) < _MIN_BLAS_RUN_LENGTH * len(runs.starts):
        return np.add.reduceat(first * second, runs.starts)
    return np.array([first[run].dot(second[run]) for run in runs.slices])


def rebase_moments(moments: np.ndarray, axis: int) -> np.ndarray:
    """Return the moments with a common origin along `axis`: that of the entry with the most weight."""
    max_weight_index = np.expand_dims(moments[WEIGHT].argmax(axis - 1), axis - 1)
    origin = np.take_along_axis(moments[ORIGIN], max_weight_index, axis - 1)
    shift = np.where(moments[WEIGHT] > 0, moments[ORIGIN] - origin, 0.0)
    rebased = moments.copy()
    rebased[ORIGIN] = origin
    rebased[OFFSET] += shift
    rebased[XY] += shift * moments[Y]
    return rebased


def pool_moments(moments: np.ndarray, axis: int) -> np.ndarray:
    """Combine the moments along `axis`, which must be at least 1."""
    parts = rebase_moments(moments, axis)
    pooled = parts.sum(axis, keepdims=True)
    pooled[ORIGIN] = parts[ORIGIN].take([0], axis - 1)
    divisor = np.where(pooled[WEIGHT] > 0, pooled[WEIGHT], 1.0)
    pooled[OFFSET] = (parts[WEIGHT] * parts[OFFSET]).sum(axis - 1, keepdims=True) / divisor
    pooled[M2] += (parts[WEIGHT] * (parts[OFFSET] - pooled[OFFSET]) ** 2).sum(axis - 1, keepdims=True)
    return pooled.squeeze(axis)


class Moments:
    """Mergeable moments. Batches are pooled several at a time: pooling costs as much as thousands of rows."""

    def __init__(self, sums: np.ndarray | None = None) -> None:
        self._parts = [] if sums is None else [sums]

    @classmethod
    def from_values(cls, values: np.ndarray, rows: StratifiedRows) -> Moments:
        """Compute the moments of `values`, whose `rows` must be sorted by stratum."""
        strata, runs = rows.runs
        sums = compute_run_moments(values, runs)
        if len(strata) != rows.layout.strata:
            sums = scatter_strata(sums, strata, rows.layout.strata)
        return cls(sums)

    def is_finite(self) -> bool:
        """Return whether all the values, and their sum, were finite."""
        return all(isfinite(sum(part[OFFSET].tolist())) for part in self._parts)

    def merge(self, other: Moments) -> None:
        self._parts += other._parts
        if len(self._parts) >= _MAX_PENDING_PARTS:
            self.compact()

    def compact(self) -> None:
        """Pool the pending parts into one."""
        if len(self._parts) > 1:
            self._parts = [pool_moments(np.stack(self._parts, axis=1), 1)]

    def get_sums(self, stratum_count: int) -> np.ndarray:
        """Return the moments as a (fields, strata) array."""
        self.compact()
        return self._parts[0] if self._parts else np.zeros((FIELD_COUNT, stratum_count))

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self._parts)
