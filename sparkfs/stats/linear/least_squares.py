"""Least squares from co-moments, for many subsets of terms at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparkfs.aggregates.covariance.design import Scaling, Term
from sparkfs.aggregates.covariance.products import CrossProducts
from sparkfs.stats.linear.sweep import COLLINEARITY_TOLERANCE, sweep, sweep_variables

#: Added to a correlation matrix's diagonal, so that collinear terms get the least-norm solution.
JITTER = 1e-11
#: An error below this fraction of the label's variance is rounding error, so perfect fits tie at it.
MIN_RELATIVE_ERROR = 1e-12
_MAX_BATCH_VALUES = 1 << 18
_MAX_SWEEP_WIDTH = 12  # LAPACK is faster for subsets of more terms
_MIN_SHARED_TERMS = 24
_REFINEMENT_STEPS = 3


class TermMoments(NamedTuple):
    """Weighted moments of some terms and, last, the label."""

    origin: np.ndarray
    offset: np.ndarray  # mean - origin, stored separately to preserve precision
    covariance: np.ndarray  # of the population

    @classmethod
    def from_products(cls, products: CrossProducts, terms: Sequence[Term]) -> TermMoments:
        axis = products.rows
        term_indices = [
            axis.indicator_positions.get((feature, level), -1)
            if is_indicator
            else axis.numeric_positions[feature]
            for feature, is_indicator, level in terms
        ]
        indices = np.array([*term_indices, len(axis.numeric_features)])
        weight = products.sums[0, 0]
        covariance = products.sums[np.ix_(indices, indices)] / weight
        offset = np.where(indices > 0, products.sums[0, indices] / weight, 0.0)
        is_absent = indices < 0  # indicators that are 0 in all of these rows
        covariance[is_absent] = 0.0
        covariance[:, is_absent] = 0.0
        covariance -= np.outer(offset, offset)
        origin = np.concatenate([[0.0], axis.origin, np.zeros(len(axis.indicators) + 1)])[indices]
        return cls(origin, offset, covariance)

    @property
    def scaling(self) -> Scaling:
        """The scaling of the terms and, last, the label."""
        variance = self.covariance.diagonal()
        is_varying = variance > np.maximum((1e-13 * self.origin) ** 2, 1e-13 * self.offset**2)
        return Scaling(self.origin + self.offset, is_varying / np.sqrt(np.where(is_varying, variance, 1.0)))


class Gram(NamedTuple):
    """Mean products of the standardized terms and, last, the label, which is centered but not scaled.

    `test` covers the held-out rows, standardized with the `scaling` of the training rows.
    """

    train: np.ndarray
    test: np.ndarray
    scaling: Scaling

    @classmethod
    def from_moments(cls, train: TermMoments, test: TermMoments | None = None) -> Gram:
        """Standardize the moments. `test` must have the origin of `train`, and defaults to `train`."""
        scaling = train.scaling
        factor = np.append(scaling.factor[:-1], scaling.factor[-1] > 0)
        train_products = train.covariance * factor * factor[:, None]
        if test is None:
            return cls(train_products, train_products, scaling)
        shift = test.offset - train.offset
        test_products = (test.covariance + np.outer(shift, shift)) * factor * factor[:, None]
        return cls(train_products, test_products, scaling)

    def compute_test_error(self, slopes: np.ndarray) -> float:
        """Compute the mean squared test error of the standardized coefficients `slopes`."""
        residual = np.append(slopes, -1.0)
        return float(max(residual @ self.test @ residual, MIN_RELATIVE_ERROR * self.test[-1, -1]))


def find_independent_terms(correlation: np.ndarray) -> np.ndarray:
    """Return a mask of the terms that vary and are not a linear combination of earlier terms."""
    jitter = 1e-14
    while True:
        try:
            factor = np.linalg.cholesky(correlation + jitter * np.eye(len(correlation)))
            return factor.diagonal() ** 2 > max(COLLINEARITY_TOLERANCE, 100 * jitter)
        except np.linalg.LinAlgError:  # not positive definite, because of rounding error
            jitter *= 10


def compute_subset_errors(gram: Gram, ridge: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    """Compute the mean squared test error of the ridge fit on each row of term indices in `subsets`."""
    subset_count, width = subsets.shape
    use_counts = np.bincount(subsets.ravel(), minlength=len(ridge))
    used_terms = np.flatnonzero(use_counts)
    variables = np.append(used_terms, len(ridge))  # the label is last
    train = gram.train[np.ix_(variables, variables)]
    test = gram.test[np.ix_(variables, variables)]
    train[np.diag_indices(len(used_terms))] += ridge[used_terms] + JITTER
    subsets = (np.cumsum(use_counts > 0) - 1)[subsets]

    is_shared = np.append(use_counts[used_terms] == subset_count, False)
    shared_count = is_shared.sum()
    if subset_count > 1 and shared_count >= _MIN_SHARED_TERMS and 2 * shared_count >= width:
        train, test = _partial_out_shared_terms(train, test, is_shared)
        unshared_terms = subsets[~is_shared[subsets]]
        subsets = (np.cumsum(~is_shared) - 1)[unshared_terms].reshape(subset_count, -1)
        width = subsets.shape[1]

    omitted_count = len(train) - 1 - width
    if subset_count > 1 and width > _MAX_SWEEP_WIDTH and 4 * omitted_count < width:
        errors = _compute_errors_by_downdating(train, test, subsets)
    else:
        errors = np.empty(subset_count)
        batch_size = max(_MAX_BATCH_VALUES // (width + 1) ** 2, 1)
        for start in range(0, subset_count, batch_size):
            batch = slice(start, start + batch_size)
            errors[batch] = _compute_errors_directly(train, test, subsets[batch])
    return np.maximum(errors, MIN_RELATIVE_ERROR * gram.test[-1, -1])


def _partial_out_shared_terms(
    train: np.ndarray, test: np.ndarray, is_shared: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and test products of the other variables' residuals on the shared terms."""
    slopes, residual_train = sweep_variables(train, is_shared)
    shared_products = test[np.ix_(is_shared, is_shared)]
    cross_products = test[np.ix_(is_shared, ~is_shared)]
    half_change = slopes.T @ (shared_products @ slopes / 2 - cross_products)
    return residual_train, test[np.ix_(~is_shared, ~is_shared)] + half_change + half_change.T


def _compute_errors_directly(train: np.ndarray, test: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    """Solve each subset's normal equations. Subsets lie along the last axis, so one sweep serves them all."""
    subset_count, width = subsets.shape
    variables = np.vstack([subsets.T, np.full(subset_count, len(train) - 1)])
    flat_indices = variables[:, None] * len(train) + variables
    system = train.take(flat_indices[:width])
    coefficients = np.full((width + 1, subset_count), -1.0)  # the label's stays -1
    if width > _MAX_SWEEP_WIDTH:
        stacked = system.transpose(2, 0, 1)
        coefficients[:width] = np.linalg.solve(stacked[:, :, :width], stacked[:, :, width:])[:, :, 0].T
    else:
        slopes_by_pivot = []
        for _ in range(width):
            slopes, system = sweep(system[:1, :1], system[:1, 1:], system[1:, :1], system[1:, 1:])
            slopes_by_pivot.append(slopes[0])
        for pivot in reversed(range(width)):
            coefficients[pivot] = -np.einsum("ts,ts->s", slopes_by_pivot[pivot], coefficients[pivot + 1 :])
    products = np.einsum("tus,us->ts", test.take(flat_indices), coefficients)
    return np.einsum("ts,ts->s", products, coefficients)


def _compute_errors_by_downdating(train: np.ndarray, test: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    """Solve subsets that each omit a few terms with one inverse, by constraining those terms to 0."""
    subset_count = len(subsets)
    matrix = train[:-1, :-1]
    is_omitted = np.ones((subset_count, len(matrix)), bool)
    np.put_along_axis(is_omitted, subsets, False, axis=1)
    omitted = np.nonzero(is_omitted)[1].reshape(subset_count, -1)
    inverse = np.linalg.inv(matrix)
    omitted_blocks = inverse[omitted[:, :, None], omitted[:, None, :]]
    coefficients = np.zeros(is_omitted.shape)
    multipliers = np.zeros(is_omitted.shape)  # Lagrange multipliers of the constraints
    # Collinear terms make the inverse inaccurate, and iterative refinement restores the precision.
    for _ in range(_REFINEMENT_STEPS):
        step = np.where(is_omitted, 0.0, train[-1, :-1] - coefficients @ matrix) @ inverse.T
        violations = np.take_along_axis(step, omitted, axis=1)
        solved = np.linalg.solve(omitted_blocks, violations[:, :, None])[:, :, 0]
        np.put_along_axis(multipliers, omitted, solved, axis=1)
        coefficients += np.where(is_omitted, 0.0, step - multipliers @ inverse.T)
    residual = np.column_stack([coefficients, -np.ones(subset_count)])
    return np.sum(residual @ test * residual, axis=1)
