"""The scores that need only a feature's contingency table against the classes."""

import numpy as np

from sparkfs.stats.deduplication import deduplicate_tables
from sparkfs.stats.information import (
    compute_entropy_terms,
    compute_feature_entropy,
    compute_mutual_information,
    iter_expected_counts,
)
from sparkfs.stats.significance.independence import compute_independence_log10p, compute_unweighted_log10p
from sparkfs.stats.significance.null_distribution import NullDistribution, compute_expected_mutual_information
from sparkfs.stats.tables import ContingencyTables, divide_or_zero, sum_each_row
from sparkfs.stats.tails import compute_chi2_log10p


def compute_table_scores(tables: ContingencyTables) -> dict[str, np.ndarray]:
    """Score every table. All scores are 0 for a table with only one non-empty row or class.

    `log10p` is NaN for tables with `multiplicities`, whose repeated rows are not independent observations.

    >>> scores = compute_table_scores(ContingencyTables.stack([[[30, 10], [10, 30]]]))
    >>> float(scores["chi2"][0]), float(scores["cramers_v"][0])
    (20.0, 0.5)
    """
    tables, inverse = deduplicate_tables(tables)
    information = compute_mutual_information(tables)
    if tables.multiplicities is not None:
        expected_information = compute_expected_mutual_information(tables)
        log10p = np.full(len(tables), np.nan)
    elif tables.squared_weights is None:
        null_distribution = NullDistribution(tables)
        expected_information = null_distribution.mutual_information
        log10p = compute_unweighted_log10p(tables, information, null_distribution)
    else:
        expected_information = compute_expected_mutual_information(tables)
        log10p = compute_independence_log10p(tables)
    phi_squared, gini_gain = _compute_phi_squared_and_gini_gain(tables)
    max_phi_squared = np.minimum(*tables.occupied_shape) - 1
    chi2 = phi_squared * tables.effective_row_counts
    feature_entropy = compute_feature_entropy(tables)
    class_entropy = sum_each_row(compute_entropy_terms(tables.class_shares))
    scores = {
        "chi2": chi2,
        "chi2_dof": tables.dof,
        "chi2_log10p": compute_chi2_log10p(chi2, tables.dof),
        "cramers_v": np.sqrt(np.minimum(divide_or_zero(phi_squared, max_phi_squared), 1)),
        "mutual_info": information,
        "adjusted_mutual_info": information - expected_information,
        "symmetric_uncertainty": np.minimum(
            divide_or_zero(2 * information, feature_entropy + class_entropy), 1
        ),
        "gain_ratio": np.minimum(divide_or_zero(information, feature_entropy), 1),
        "gini_gain": gini_gain,
        "log10p": log10p,
    }
    return {name: values[inverse] for name, values in scores.items()}


def _compute_phi_squared_and_gini_gain(tables: ContingencyTables) -> tuple[np.ndarray, np.ndarray]:
    """Compute chi-square per unit of weight, and the Gini gain: two weightings of (observed - expected)^2."""
    chi2_terms, gini_terms = np.empty((2, len(tables.counts)))
    for rows, expected in iter_expected_counts(tables):
        squared_residuals = (tables.counts[rows] - expected) ** 2
        chi2_terms[rows] = sum_each_row(divide_or_zero(squared_residuals, expected))
        gini_terms[rows] = divide_or_zero(sum_each_row(squared_residuals), tables.row_totals[rows])
    scale = divide_or_zero(1.0, tables.totals) * (tables.dof > 0)
    return tables.sum_by_feature(chi2_terms) * scale, tables.sum_by_feature(gini_terms) * scale
