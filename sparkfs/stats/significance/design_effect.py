"""How much the dependence of rows within clusters, such as groups or periods, inflates a test statistic."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

_CLUSTERING_ERROR_RATE = 1e-3  # of finding an intraclass correlation in a term that has none
_MIN_DEGREES_OF_FREEDOM = 8  # with fewer, the F quantile is so large that it rejects every feature
_MIN_VARIANCE_SHARE = 1e-9  # anything less is rounding error
_MAX_LEVERAGE = 0.99
_MAX_AUTOCORRELATION = 0.95


class ClusterSums(NamedTuple):
    """Each field is (terms, buckets). A bucket holds whole clusters, and `w` is a row's weight."""

    weight: np.ndarray  # sum(w)
    squared_weight: np.ndarray  # sum(w^2)
    squared_cluster_weight: np.ndarray  # the sum over clusters of sum(w)^2
    total: np.ndarray  # sum(w x)
    squares: np.ndarray  # sum(w x^2)
    within_squares: np.ndarray  # the same, with x centered within each cluster
    within_products: np.ndarray  # sum(w x y), with x centered within each cluster

    @property
    def variance(self) -> np.ndarray:
        weight = self.weight.sum(axis=1)
        return self.squares.sum(axis=1) / weight - (self.total.sum(axis=1) / weight) ** 2


def estimate_design_effect(
    label: ClusterSums, tested: ClusterSums, model: ClusterSums, relative_loss: float, error_rate: float
) -> float:
    """Return Moulton's (1986) factor for the terms of `tested`: 1 - rho + rho * the residuals' design effect.

    rho is the terms' largest intraclass correlation. `model` has all the model's terms, and `relative_loss`
    is the share of the label's variance that they leave unexplained. The factor also widens the chi-square
    quantile at `error_rate` to the F quantile that the number of clusters allows.
    """
    weight = label.weight[0]
    squared_weight = label.squared_weight[0].sum()
    cluster_size = label.squared_cluster_weight[0].sum() / squared_weight
    variances = tested.variance
    is_varying = variances > _MIN_VARIANCE_SHARE * tested.squares.sum(axis=1) / weight.sum()
    if cluster_size < 1 + _MIN_VARIANCE_SHARE or len(weight) < 2 or not is_varying.any():
        return 1.0
    deviations = _compute_residuals(tested.total[is_varying], weight[None])
    term_effects = (deviations**2).sum(axis=1) / variances[is_varying] / squared_weight
    term_effect = term_effects.max()
    bucket_count = squared_weight**2 / (label.squared_weight[0] ** 2).sum()  # Satterthwaite's
    degrees = max(bucket_count - 1, 1.0)
    if term_effect <= special.chdtri(degrees, _CLUSTERING_ERROR_RATE) / degrees:
        return 1.0
    correlation = min((term_effect - 1) / (cluster_size - 1), 1.0)

    # The label's bucket totals, minus the part that the model explains if enough buckets remain.
    term_totals = next(
        totals for totals in (model.total, tested.total, tested.total[:0]) if 2 * len(totals) < len(weight)
    )
    (residuals,) = _compute_residuals(label.total, np.vstack([weight, term_totals]))
    residual_variance = label.variance[0] * np.clip(relative_loss, _MIN_VARIANCE_SHARE, 1.0)
    residual_effect = min(residuals @ residuals / (residual_variance * squared_weight), cluster_size)
    # Neighboring intervals of a trend or a random walk depend on each other too (Bartlett, 1935).
    term_autocorrelation = _estimate_autocorrelation(deviations[term_effects.argmax()])
    serial_correlation = term_autocorrelation * _estimate_autocorrelation(residuals)
    serial_effect = (1 + serial_correlation) / (1 - serial_correlation)
    residual_effect *= serial_effect
    degrees = max(max(degrees - len(term_totals), _MIN_DEGREES_OF_FREEDOM) / serial_effect, 2.0)
    quantile_ratio = special.stdtrit(degrees, error_rate / 2) ** 2 / special.chdtri(1, error_rate)
    return float(max(1 - correlation + correlation * residual_effect * quantile_ratio, 1.0))


def has_within_cluster_association(tested: ClusterSums, error_rate: float) -> bool:
    """Test whether a term covaries with the label within clusters, by a t-test whose units are buckets."""
    is_varying = tested.within_squares.sum(axis=1) > _MIN_VARIANCE_SHARE * tested.squares.sum(axis=1)
    products = tested.within_products[is_varying]
    term_count, bucket_count = products.shape
    if not term_count or bucket_count < 2:
        return False
    standard_errors = products.std(axis=1, ddof=1) / np.sqrt(bucket_count)
    quantile = -special.stdtrit(bucket_count - 1, error_rate / (2 * term_count))
    return bool((np.abs(products.mean(axis=1)) > quantile * standard_errors).any())


def _estimate_autocorrelation(values: np.ndarray) -> float:
    """Estimate the lag-1 autocorrelation from the Durbin-Watson statistic, with Kendall's bias correction."""
    estimate = 1 - (np.diff(values) ** 2).sum() / max(2 * values @ values, 1e-300)
    return float(np.clip(estimate + (1 + 3 * estimate) / len(values), 0.0, _MAX_AUTOCORRELATION))


def _compute_residuals(targets: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    """Regress each row of `targets` on the rows of `regressors`. Residuals are scaled for leverage (HC2)."""
    norms = np.linalg.norm(regressors, axis=1, keepdims=True)
    _, singular_values, basis = np.linalg.svd(regressors / np.where(norms > 0, norms, 1), full_matrices=False)
    basis = basis[singular_values > _MIN_VARIANCE_SHARE * singular_values[0]]
    residuals = targets - targets @ basis.T @ basis
    return residuals / np.sqrt(1 - np.minimum((basis**2).sum(axis=0), _MAX_LEVERAGE))
