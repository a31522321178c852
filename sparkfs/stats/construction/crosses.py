"""The interaction effect of two categorical features: what their cross adds to their main effects."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sparkfs.stats.association.pairwise import compute_corrected_cramers_v
from sparkfs.stats.construction.term_scores import SUM_OF_SQUARES_TOLERANCE
from sparkfs.stats.tables import divide_or_zero


class CrossScore(NamedTuple):
    gain: float  # in R^2
    chi2: float
    dof: int
    cramers_v: float  # between the two features, without bias correction


def compute_cross_score(table: np.ndarray, effective_row_count: float) -> CrossScore:
    """Test the interaction by two-way analysis of variance, from one `table` of `CrossSums`."""
    weight = table[0]
    first_levels, second_levels = np.nonzero(weight)
    cell_weights = weight[first_levels, second_levels]
    label_sums = table[1:-1, first_levels, second_levels].T
    label_squares = table[-1, first_levels, second_levels]
    total_weight = cell_weights.sum()
    axis_count = label_sums.shape[1]
    min_level_count = min(len(set(first_levels)), len(set(second_levels)))
    cramers_v = float(compute_corrected_cramers_v(weight[:, :, np.newaxis, np.newaxis], row_count=np.inf)[0])
    sum_of_squares = (label_squares.sum() - (label_sums.sum(axis=0) ** 2).sum() / total_weight) / axis_count
    if min_level_count < 2 or sum_of_squares <= SUM_OF_SQUARES_TOLERANCE * label_squares.sum():
        return CrossScore(0.0, 0.0, 0, cramers_v)

    means = label_sums / cell_weights[:, np.newaxis]
    design = np.hstack([np.eye(weight.shape[0])[first_levels], np.eye(weight.shape[1])[second_levels]])
    squared_residuals, rank = _fit_additive_model(design, means, cell_weights)
    dof = (len(cell_weights) - rank) * axis_count
    gain = cell_weights @ squared_residuals / sum_of_squares - dof / effective_row_count
    # Each cell's variance is at least its own, or a single row of a rare class would be significant.
    cell_variances = (label_squares / cell_weights - (means**2).sum(axis=1) + squared_residuals) / axis_count
    cell_variances = np.maximum(cell_variances, sum_of_squares / total_weight)
    precisions = cell_weights * divide_or_zero(effective_row_count / total_weight, cell_variances)
    chi2 = precisions @ _fit_additive_model(design, means, precisions)[0]
    return CrossScore(gain, chi2, dof, cramers_v)


def _fit_additive_model(design: np.ndarray, means: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, int]:
    """Fit main effects by weighted least squares. Return each cell's squared residual, and the fit's rank."""
    weighted_design = design.T * weight
    effects, _, rank, _ = np.linalg.lstsq(weighted_design @ design, weighted_design @ means, rcond=1e-13)
    return ((means - design @ effects) ** 2).sum(axis=1), int(rank)
