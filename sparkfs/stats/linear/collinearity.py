"""Variance inflation factors (VIFs) of a set of features that grows or shrinks by one at a time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sparkfs.stats.linear.sweep import sweep_variables

_RELATIVE_ROUNDING = 1e-10
_MIN_RESIDUAL_VARIANCE = 1e-10  # at or below this fraction, a feature is exactly collinear
_RIDGE = 0.01  # keeps the VIFs of exactly collinear features finite, and therefore comparable


class VifViolation(NamedTuple):
    """Adding a feature would give it, or a feature in the set, the variance inflation factor `vif`."""

    vif: float
    features: np.ndarray  # those in the set
    slopes: np.ndarray  # of the rejected feature on `features`, standardized


class VifTracker:
    """The VIFs of a growing set, limited to `max_vif`.

    `features` gives the feature of each row of `covariance`. Any other feature has no VIF, and is accepted.
    The inverse of the set's Cholesky factor gains one row per feature, which is far cheaper than sweeping
    that feature out of all the remaining candidates.
    """

    def __init__(self, covariance: np.ndarray, features: np.ndarray, max_vif: float) -> None:
        self._covariance = covariance
        self._features = features
        self._max_vif = max_vif * (1 + _RELATIVE_ROUNDING)
        self._std = np.sqrt(np.maximum(covariance.diagonal(), 0))
        self._row_by_feature = {feature: row for row, feature in enumerate(features.tolist())}
        self._added_rows: list[int] = []
        self._inverse_factor = np.zeros_like(covariance)
        self._vifs = np.empty(0)

    def try_add_feature(self, feature: int, *, force: bool) -> VifViolation | None:
        """Add `feature` and return None, or return the violation that prevents it unless `force` is set.

        A VIF that forced features have already put above `max_vif` is not a violation.
        """
        row = self._row_by_feature.get(feature)
        if row is None or not self._std[row]:
            return None
        size = len(self._added_rows)
        inverse_factor = self._inverse_factor[:size, :size]
        correlations = self._covariance[row, self._added_rows] / self._std[self._added_rows] / self._std[row]
        projection = inverse_factor @ correlations
        residual_variance = 1 - projection @ projection
        slopes = projection @ inverse_factor
        is_independent = residual_variance > _MIN_RESIDUAL_VARIANCE
        if is_independent:
            vifs = np.append(self._vifs + slopes**2 / residual_variance, 1 / residual_variance)
        else:
            vifs = np.full(size + 1, np.inf)
        is_limited = np.append(self._vifs <= self._max_vif, True)
        largest_vif = float(vifs[is_limited].max())
        if largest_vif > self._max_vif and not force:
            return VifViolation(largest_vif, self._features[self._added_rows], slopes)
        if is_independent:
            self._inverse_factor[size, : size + 1] = np.append(-slopes, 1) / np.sqrt(residual_variance)
            self._added_rows.append(row)
            self._vifs = vifs
        return None


class RidgeVifs:
    """The VIFs of a shrinking set, under a small ridge. `features` holds the set's rows of `correlation`."""

    def __init__(self, correlation: np.ndarray) -> None:
        self.features = np.arange(len(correlation))
        self._variances = correlation.diagonal()  # 0 for a constant, whose VIF is then 0
        self._inverse = np.linalg.inv(correlation + _RIDGE * np.eye(len(correlation)))

    def compute_vifs(self) -> np.ndarray:
        return self._inverse.diagonal() * self._variances[self.features]

    def remove_feature(self, feature: int) -> None:
        is_removed = self.features == feature
        _, self._inverse = sweep_variables(self._inverse, is_removed)
        self.features = self.features[~is_removed]
