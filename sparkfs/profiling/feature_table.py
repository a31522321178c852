"""One feature's contingency table, with the bin or level of each row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target import Target
from sparkfs.profiling.binning import bin_histograms, build_class_tables
from sparkfs.profiling.formatting import decode_value, format_interval_labels, format_value
from sparkfs.profiling.summaries import ProfileSummaries
from sparkfs.stats.tables import ContingencyTables

MISSING_LABEL = "(missing)"
POOLED_LABEL = "(other)"


@dataclass(frozen=True)
class FeatureTable:
    """The rows are the bins and special values, or the levels and their pool, and then the missing values.

    Empty rows are included. `edges`, `special` and `levels` are batch values, which are not decoded.
    """

    feature: Feature
    table: ContingencyTables
    labels: list[Any]
    edges: np.ndarray
    special: tuple[float, ...] = ()
    levels: pa.Array | None = None
    #: For a categorical, the unweighted number of data rows in each table row.
    row_counts: np.ndarray | None = None

    @property
    def displayed_row_indices(self) -> np.ndarray:
        """The non-empty rows, and also the empty bins or levels unless all of them are empty."""
        ordinary_count = len(self.edges) + 1 if self.levels is None else len(self.levels)
        is_displayed = self.table.counts.sum(axis=1) > 0
        is_displayed[:ordinary_count] = is_displayed[:ordinary_count].any()
        return np.flatnonzero(is_displayed)

    def get_most_frequent_levels(self, limit: int) -> pa.Array:
        """Return at most `limit` levels by descending weight. Ties keep the sorted order of the levels."""
        assert self.levels is not None
        weights = self.table.counts[:-2].sum(axis=1)
        relative_weights = np.round(weights / weights.max(initial=1e-300), 12)
        return self.levels.take(np.argsort(-relative_weights, kind="stable")[:limit])

    def to_frame(self, target: Target) -> pd.DataFrame:
        row_indices = self.displayed_row_indices
        counts = self.table.counts[row_indices]
        index = pd.Index([self.labels[row] for row in row_indices], dtype=object, name=self.feature.name)
        columns = pd.Index(list_class_labels(target), name=target.label and target.label.name)
        return pd.DataFrame(counts if target.weight else counts.round().astype(np.int64), index, columns)


def list_class_labels(target: Target) -> list[Any]:
    """List the decoded classes, or the intervals of a continuous label's bins."""
    assert target.label is not None
    if target.continuous:
        return format_interval_labels(target.label, list(target.edges))
    return [decode_value(target.label, value) for value in target.classes]


def list_group_labels(target: Target) -> list[Any]:
    """List the decoded values of the `by` column."""
    if target.by is None:
        return []
    return [decode_value(target.by, value) for value in target.groups]


def build_feature_table(
    summaries: ProfileSummaries, feature: Feature, group: int | None = None
) -> FeatureTable:
    """Build the table of `feature` for the group with the index `group`, or for all the rows."""
    if feature.is_categorical:
        return _build_categorical_table(summaries, feature, group)
    return _build_numeric_table(summaries, feature, group)


def _build_categorical_table(
    summaries: ProfileSummaries, feature: Feature, group: int | None
) -> FeatureTable:
    level_table = summaries.build_level_table(summaries.entry_indices[feature.name])
    levels, sums, row_counts = level_table.levels, level_table.sums, level_table.row_counts
    labels = [decode_value(feature, level) for level in levels.to_pylist()]
    if feature.is_high_precision_category:  # its levels are numbers that were sorted as text
        order = np.argsort(np.array(labels, object))
        labels.sort()
        levels = levels.take(order)
        sums[:-2] = sums[order]
        row_counts[:-2] = row_counts[order]
    table = build_class_tables(np.array([0, len(sums)]), sums, summaries.target, group)
    labels += [POOLED_LABEL, MISSING_LABEL]
    return FeatureTable(feature, table, labels, np.empty(0), levels=levels, row_counts=row_counts)


def _build_numeric_table(summaries: ProfileSummaries, feature: Feature, group: int | None) -> FeatureTable:
    histogram = summaries.build_histogram(feature)
    rule = summaries.get_binning_rule(feature)
    bins = bin_histograms(histogram, rule, summaries.target, summaries.binning.min_share)
    labels: list[Any] = format_interval_labels(feature, bins.edges.tolist())
    if feature.kind == "boolean" and len(labels) == len(histogram.low):
        labels = [bool(value) for value in histogram.low]
    special = summaries.binning.special.get(feature.name, ())
    labels += [format_value(feature, value) for value in special]
    table = build_class_tables(bins.starts, bins.counts, summaries.target, group)
    return FeatureTable(feature, table, [*labels, MISSING_LABEL], bins.edges, special)
