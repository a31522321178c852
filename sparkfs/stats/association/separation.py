"""How well a feature separates the classes: weight of evidence and rank statistics.

Rank statistics take fine histograms: tables whose rows are cells in ascending order of value. The values
within a cell count as tied, so the results are exact when each cell holds one value.
"""

import numpy as np
from scipy import special

from sparkfs.stats.tables import ContingencyTables, compute_effective_size, divide_or_zero, sum_each_row

# Forman's bound, which keeps the normal quantile of a rate finite.
_MIN_RATE = 0.0005


def split_positive_class(values: np.ndarray, positive_class: int) -> tuple[np.ndarray, np.ndarray]:
    """Split a (rows, classes) matrix into the column of `positive_class` and the sum of the others."""
    if values.shape[1] == 2:
        return values[:, positive_class], values[:, 1 - positive_class]
    return values[:, positive_class], sum_each_row(np.delete(values, positive_class, axis=1))


def compute_effective_class_sizes(
    tables: ContingencyTables, positive_class: int
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the effective number of positive rows, and of negative rows, in each table."""
    positives, negatives = split_positive_class(tables.class_totals, positive_class)
    if tables.squared_weights is None:
        return positives, negatives
    squared_weights = tables.sum_by_feature(tables.squared_weights)
    positive_squares, negative_squares = split_positive_class(squared_weights, positive_class)
    return compute_effective_size(positives, positive_squares), compute_effective_size(
        negatives, negative_squares
    )


def compute_smoothed_woe(
    positive_shares: np.ndarray,
    negative_shares: np.ndarray,
    positive_size: np.ndarray,
    negative_size: np.ndarray,
) -> np.ndarray:
    """Compute ln(positive_shares / negative_shares), for two classes of the given effective sizes.

    A bin with one class gets ln(1 + 2 e), signed, where e is the expected number of rows of the absent class
    under independence. That equals the customary half-row correction in a large bin, and tends to 0 in a
    small one, where half a row of a rare class would reverse the sign.
    """
    has_both = (positive_shares > 0) & (negative_shares > 0)
    numerator = np.where(has_both, positive_shares, 1 + 2 * positive_shares * negative_size)
    denominator = np.where(has_both, negative_shares, 1 + 2 * negative_shares * positive_size)
    return np.log(numerator / denominator)


def compute_weight_of_evidence(tables: ContingencyTables, positive_class: int) -> np.ndarray:
    """Compute ln(share of the positives / share of the negatives) for each row, or 0 for an empty row.

    >>> compute_weight_of_evidence(ContingencyTables.stack([[[30, 10], [10, 30]]]), 1).round(4).tolist()
    [-1.0986, 1.0986]
    """
    woe = np.empty(len(tables.counts))
    for _, rows, block in tables.iter_blocks():
        woe[rows] = _compute_differences_and_woe(block, positive_class)[1]
    return woe


def compute_information_value(tables: ContingencyTables, positive_class: int) -> np.ndarray:
    """Sum (share of the positives - share of the negatives) x weight of evidence over each table's rows.

    >>> compute_information_value(ContingencyTables.stack([[[30, 10], [10, 30]]]), 1).round(4).tolist()
    [1.0986]
    """
    information_values = np.empty(len(tables))
    for features, _, block in tables.iter_blocks():
        differences, woe = _compute_differences_and_woe(block, positive_class)
        information_values[features] = block.sum_by_feature(differences * woe)
    return information_values


def compute_population_stability(
    expected_counts: np.ndarray,
    actual_counts: np.ndarray,
    starts: np.ndarray,
    expected_squared_weights: np.ndarray | None = None,
    actual_squared_weights: np.ndarray | None = None,
) -> np.ndarray:
    """Compute each feature's population stability index: the information value between two samples.

    With weights, pass the sums of their squares too, so that the smoothing of empty bins is scale invariant.

    >>> counts = np.array([30, 10])
    >>> compute_population_stability(counts, counts[::-1], np.array([0, 2])).round(4).tolist()
    [1.0986]
    """
    counts = np.column_stack([expected_counts, actual_counts]).astype(float)
    squared_weights = None
    if expected_squared_weights is not None and actual_squared_weights is not None:
        squared_weights = np.column_stack([expected_squared_weights, actual_squared_weights])
    return compute_information_value(ContingencyTables(starts, counts, squared_weights), 1)


def compute_bi_normal_separation(
    tables: ContingencyTables, positive_class: int, is_ordered: np.ndarray
) -> np.ndarray:
    """Compute Forman's abs(z(true positive rate) - z(false positive rate)) at each feature's best split.

    A feature's last row holds its missing values. An ordered feature splits at a threshold, with the
    missing values on either side or alone. Any other splits one level from the rest.

    >>> tables = ContingencyTables.stack([[[30, 10], [10, 30], [0, 0]]])
    >>> compute_bi_normal_separation(tables, 1, np.array([True])).round(3).tolist()
    [1.349]
    """
    scores = np.empty(len(tables))
    for features, _, block in tables.iter_blocks():
        is_threshold = block.broadcast_to_rows(np.asarray(is_ordered[features], dtype=bool))
        missing_rows = block.starts[1:] - 1
        positive_shares, negative_shares = _normalize_classes(block, positive_class)
        missing_positives = block.broadcast_to_rows(positive_shares[missing_rows])
        missing_negatives = block.broadcast_to_rows(negative_shares[missing_rows])
        tpr = np.where(is_threshold, block.cumsum_by_feature(positive_shares), positive_shares)
        fpr = np.where(is_threshold, block.cumsum_by_feature(negative_shares), negative_shares)
        distances = _compute_probit_distance(tpr, fpr)
        # The last cumulative sum already includes the missing values.
        is_threshold[missing_rows] = False
        rows = np.flatnonzero(is_threshold & (missing_positives + missing_negatives > 0))
        distances_with_missing = _compute_probit_distance(
            tpr[rows] + missing_positives[rows], fpr[rows] + missing_negatives[rows]
        )
        distances[rows] = np.maximum(distances[rows], distances_with_missing)
        has_both_classes = np.minimum(*split_positive_class(block.class_totals, positive_class)) > 0
        scores[features] = block.max_by_feature(distances) * has_both_classes
    return scores


def compute_auc_and_ks(cells: ContingencyTables, positive_class: int) -> dict[str, np.ndarray]:
    """Compute the `auc` and `ks` of each feature, or NaN for a feature that lacks a class.

    `auc` is the probability that a positive row has a higher value than a negative one, with ties counting
    half. `ks` is the maximum distance between the two classes' distribution functions.

    >>> scores = compute_auc_and_ks(ContingencyTables.stack([[[3, 1], [1, 3]]]), 1)
    >>> scores["auc"].tolist(), scores["ks"].tolist()
    ([0.75], [0.5])
    """
    auc, ks = np.empty((2, len(cells)))
    for features, _, block in cells.iter_blocks():
        positive_shares, negative_shares = _normalize_classes(block, positive_class)
        share_differences = negative_shares - positive_shares
        cdf_differences = block.cumsum_by_feature(share_differences)
        is_defined = (
            np.minimum(block.max_by_feature(positive_shares), block.max_by_feature(negative_shares)) > 0
        )
        # The AUC of the positives against themselves is 0.5, so only the difference needs to be summed.
        excess_area = block.sum_by_feature(positive_shares * (cdf_differences - share_differences / 2))
        auc[features] = np.where(is_defined, 0.5 + excess_area, np.nan)
        ks[features] = np.where(is_defined, block.max_by_feature(np.abs(cdf_differences)), np.nan)
    return {"auc": np.clip(auc, 0, 1), "ks": np.minimum(ks, 1)}


def compute_spearman(cells: ContingencyTables) -> np.ndarray:
    """Correlate mid-ranks, with the columns as ordered classes. NaN if the feature or label is constant.

    >>> compute_spearman(ContingencyTables.stack([[[3, 1], [1, 3]]])).round(9).tolist()
    [0.5]
    """
    correlations = np.empty(len(cells))
    for features, _, block in cells.iter_blocks():
        shares = block.normalize_by_feature(block.row_totals)
        ranks = block.cumsum_by_feature(shares) - (shares + 1) / 2
        label_ranks = np.cumsum(block.class_shares, axis=1) - (block.class_shares + 1) / 2
        rank_sums = np.column_stack([block.sum_by_feature(column * ranks) for column in block.counts.T])
        covariance = divide_or_zero(sum_each_row(rank_sums * label_ranks), block.totals)
        feature_variance = block.sum_by_feature(shares * ranks * ranks)
        label_variance = sum_each_row(block.class_shares * label_ranks**2)
        scale = np.sqrt(feature_variance * label_variance)
        correlations[features] = np.where(block.dof > 0, divide_or_zero(covariance, scale), np.nan)
    return np.clip(correlations, -1, 1)


def _normalize_classes(tables: ContingencyTables, positive_class: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's share of its feature's positives, and of its negatives."""
    positives, negatives = split_positive_class(tables.counts, positive_class)
    return tables.normalize_by_feature(positives), tables.normalize_by_feature(negatives)


def _compute_probit_distance(tpr: np.ndarray, fpr: np.ndarray) -> np.ndarray:
    tpr = np.clip(tpr, _MIN_RATE, 1 - _MIN_RATE)
    fpr = np.clip(fpr, _MIN_RATE, 1 - _MIN_RATE)
    # Both rates of a rare word are clipped to the same value, and need no quantile.
    unequal = np.flatnonzero(tpr != fpr)
    distances = np.zeros(len(tpr))
    distances[unequal] = np.abs(special.ndtri(tpr[unequal]) - special.ndtri(fpr[unequal]))
    return distances


def _compute_differences_and_woe(
    tables: ContingencyTables, positive_class: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's positive share minus its negative share, and its weight of evidence."""
    positives, negatives = split_positive_class(tables.counts, positive_class)
    positive_total, negative_total = split_positive_class(tables.class_totals, positive_class)
    positive_shares = positives * tables.broadcast_to_rows(divide_or_zero(1.0, positive_total))
    negative_shares = negatives * tables.broadcast_to_rows(divide_or_zero(1.0, negative_total))
    class_sizes = map(tables.broadcast_to_rows, compute_effective_class_sizes(tables, positive_class))
    woe = compute_smoothed_woe(positive_shares, negative_shares, *class_sizes)
    return positive_shares - negative_shares, woe
