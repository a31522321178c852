"""A fitted linear or logistic model, and what it implies about the models that omit some of its terms."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg

from sparkfs.stats.linear.least_squares import Gram
from sparkfs.stats.linear.sweep import sweep_variables


class ModelEstimate(NamedTuple):
    """Coefficients of the intercept and then of the standardized `terms`, which are in ascending order."""

    terms: np.ndarray
    coefficients: np.ndarray
    inverse_information: np.ndarray  # of one average row
    deviance: float  # of one average row: the squared error, or twice the log loss

    @classmethod
    def fit_least_squares(cls, gram: Gram, terms: np.ndarray) -> ModelEstimate:
        """Fit the label on `terms`, which must be linearly independent."""
        inverse = np.eye(len(terms) + 1)
        slopes = np.zeros(0)
        if len(terms):
            factor = linalg.cho_factor(gram.train[np.ix_(terms, terms)])
            slopes = linalg.cho_solve(factor, gram.train[terms, -1])
            inverse[1:, 1:] = linalg.cho_solve(factor, inverse[1:, 1:])
        error = gram.train[-1, -1] - slopes @ gram.train[terms, -1]
        return cls(terms, np.r_[gram.scaling.mean[-1], slopes], inverse, float(error))

    def compute_deviance_increases(
        self, term_features: np.ndarray, feature_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return, by feature, the increase in deviance without its terms, and the number of those terms.

        `term_features` maps each term of the design to its feature. The increase is exact for least squares.
        For logistic regression it is Wald's statistic divided by the row count.
        """
        term_counts = np.bincount(term_features[self.terms], minlength=feature_count)
        starts = 1 + np.cumsum(term_counts) - term_counts
        increases = np.zeros(feature_count)
        for term_count in np.unique(term_counts[term_counts > 0]):
            has_count = term_counts == term_count
            indices = starts[has_count, None] + np.arange(term_count)
            coefficients = self.coefficients[indices]
            blocks = self.inverse_information[indices[:, :, None], indices[:, None, :]]
            solved = np.linalg.solve(blocks, coefficients[:, :, None])[:, :, 0]
            increases[has_count] = np.sum(coefficients * solved, axis=1)
        return np.maximum(increases, 0.0), term_counts

    def drop_terms(self, is_dropped: np.ndarray) -> ModelEstimate:
        """Return the fit without the masked terms: exact for least squares, and otherwise to second order."""
        is_pivot = np.r_[False, is_dropped]
        slopes, inverse = sweep_variables(self.inverse_information, is_pivot)
        dropped = self.coefficients[is_pivot]
        increase = dropped @ np.linalg.solve(self.inverse_information[np.ix_(is_pivot, is_pivot)], dropped)
        coefficients = self.coefficients[~is_pivot] - dropped @ slopes
        return ModelEstimate(self.terms[~is_dropped], coefficients, inverse, self.deviance + float(increase))
