"""Detect degenerate features: those that are empty, constant, IDs or row indices."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd

from sparkfs.aggregates.feature import Feature
from sparkfs.profiling.binning import build_class_tables
from sparkfs.profiling.high_cardinality import MIN_UNIQUE_SHARE
from sparkfs.profiling.summaries import ProfileSummaries

ROW_INDEX_REASON = "ID: a row index, with unique integers in the order of the label"

_MIN_ROWS_FOR_ROW_INDEX = 50  # in a shorter table, a column of years could be mistaken for one
_MIN_EXPECTED_TIES = 10  # with fewer, the absence of ties is no evidence of a row index


def find_degenerate_features(
    scores: pd.DataFrame, row_count: int, follows_label_order: Callable[[str], bool]
) -> pd.Series:
    """Return the reason for each feature that is empty, constant or an ID, indexed by name.

    A unique integer is a row index only if `follows_label_order` is true for its name.
    """
    missing_rates = scores["missing_rate"].to_numpy()
    distinct_counts = scores["distinct"].to_numpy()
    # With weights, either estimate can be far below the number of non-missing rows.
    present_counts = np.maximum(row_count * (1 - missing_rates), scores["effective_count"].to_numpy())
    is_unique = distinct_counts >= MIN_UNIQUE_SHARE * present_counts
    is_integer = (scores["is_integer"].to_numpy() == 1) & (scores["kind"].to_numpy() == "numeric")
    # The range of a uniform distribution is sqrt(12 * variance).
    is_nearly_consecutive = 12 * scores["variance"].to_numpy() <= (1.2 * present_counts) ** 2
    is_index = is_unique & is_integer & is_nearly_consecutive & (present_counts >= _MIN_ROWS_FOR_ROW_INDEX)
    is_index[is_index] = [follows_label_order(name) for name in scores.index[is_index]]

    reasons = np.full(len(scores), "", object)  # where several apply, the last one is kept
    reasons[is_index] = ROW_INDEX_REASON
    for index in np.flatnonzero(scores["is_id"].to_numpy() == 1):
        reasons[index] = (
            f"ID: {distinct_counts[index]:,} distinct values in {row_count:,} rows "
            f"(threshold: {MIN_UNIQUE_SHARE:.0%} unique)"
        )
    reasons[(distinct_counts == 1) & (missing_rates == 0)] = (
        f"constant: 1 distinct value in {row_count:,} rows"
    )
    reasons[distinct_counts == 0] = f"empty: missing in all {row_count:,} rows"
    is_degenerate = reasons != ""
    return pd.Series(reasons[is_degenerate], scores.index[is_degenerate], dtype=object)


def is_row_index(values: np.ndarray) -> bool:
    """Return whether sampled integers are so dense that measurements would tie, and yet have almost no ties.

    This detects a row index with skipped values, as a filter or `monotonically_increasing_id` produces.

    >>> is_row_index(np.arange(0.0, 3000, 3)), is_row_index(np.arange(0.0, 3000, 3) ** 2)
    (True, False)
    """
    values = np.sort(values[np.isfinite(values)])
    if len(values) < _MIN_ROWS_FOR_ROW_INDEX or (values != np.rint(values)).any():
        return False
    differences = np.diff(values)
    # Half the values have a neighbor within the median difference d, and would tie with probability 1 / 2d.
    expected_ties = len(differences) / 4 / max(np.median(differences), 1)
    tie_count = np.count_nonzero(differences == 0)
    return bool(expected_ties >= _MIN_EXPECTED_TIES and tie_count <= expected_ties / 100)


def reproduces_label_order(values: np.ndarray, labels: np.ndarray, *, continuous: bool) -> bool:
    """Return whether sorting by `values` sorts a continuous label, or makes each class contiguous.

    Either direction counts, and so does any order of the classes. NaN values are left out.

    >>> reproduces_label_order(np.arange(4.0), np.array([2, 0, 0, 1]), continuous=False)
    True
    >>> reproduces_label_order(np.arange(4.0), np.array([2, 0, 0, 1]), continuous=True)
    False
    """
    ranges = pd.Series(values).groupby(labels).agg(["min", "max"]).dropna()
    if len(ranges) < 2:
        return False
    if continuous:
        return _are_consecutive(ranges) or _are_consecutive(ranges.iloc[::-1])
    return _are_consecutive(ranges.sort_values(["min", "max"]))


def histogram_reproduces_label_order(summaries: ProfileSummaries, feature: Feature) -> bool:
    """Apply `reproduces_label_order` to a feature's histogram cells and the classes or label bins."""
    histogram = summaries.build_histogram(feature)
    table = build_class_tables(histogram.starts, histogram.counts, summaries.target)
    cells, classes = np.nonzero(table.counts)
    return reproduces_label_order(cells, classes, continuous=summaries.target.continuous)


def _are_consecutive(ranges: pd.DataFrame) -> bool:
    """Return whether each range ends at or before the start of the next. Two may share a histogram cell."""
    return bool(np.all(ranges["max"].to_numpy()[:-1] <= ranges["min"].to_numpy()[1:]))
