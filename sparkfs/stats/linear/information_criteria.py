"""AIC and BIC of linear and logistic models."""

from __future__ import annotations

import numpy as np

from sparkfs.stats.linear.least_squares import MIN_RELATIVE_ERROR


def compute_information_criterion(
    name: str,
    loss: np.ndarray,
    null_loss: float,
    parameter_counts: np.ndarray,
    *,
    row_count: float,
    class_count: int,
) -> np.ndarray:
    """Compute "aic" or "bic", up to a constant, for models with `parameter_counts` besides the intercept.

    `loss` is the mean squared error if `class_count` is 0, and otherwise the mean log loss. `null_loss` is
    that of the model with no features.
    """
    if class_count:
        deviance = 2 * row_count * loss
    else:
        deviance = row_count * np.log(np.maximum(loss, max(MIN_RELATIVE_ERROR * null_loss, 1e-300)))
    equation_count = max(class_count - 1, 1)
    penalty = 2.0 if name == "aic" else np.log(row_count)
    return deviance + equation_count * (1 + parameter_counts) * penalty
