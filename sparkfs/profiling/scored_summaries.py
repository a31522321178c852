"""The summaries of a profile with their scores: the input of the diagnostics and the report tables."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target import Target
from sparkfs.errors import SparkfsError, build_unknown_name_error
from sparkfs.profiling.diagnostics.degenerate import (
    find_degenerate_features,
    histogram_reproduces_label_order,
)
from sparkfs.profiling.feature_table import FeatureTable, build_feature_table
from sparkfs.profiling.scoring import score_features
from sparkfs.profiling.summaries import ProfileSummaries
from sparkfs.stats.information import compute_entropy

_MAX_SUGGESTION_CANDIDATES = 100_000


class ScoredSummaries:
    """Summaries, their cached scores, and lookups by feature name. `Profile` adds the public interface."""

    def __init__(self, summaries: ProfileSummaries) -> None:
        self.summaries = summaries

    @property
    def target(self) -> Target:
        return self.summaries.target

    @cached_property
    def unsorted_scores(self) -> pd.DataFrame:
        """The scores in column order, with the `INTERNAL_COLUMNS`. Callers share this one frame."""
        return score_features(self.summaries)

    @cached_property
    def degenerate_features(self) -> pd.Series:
        """The reason for each feature that is empty, constant or an ID, indexed by name."""
        return find_degenerate_features(
            self.unsorted_scores,
            self.summaries.row_count,
            lambda name: histogram_reproduces_label_order(self.summaries, self.get_feature(name)),
        )

    def get_feature(self, name: str) -> Feature:
        return self.get_features([name])[0]

    def get_features(self, names: Sequence[str]) -> list[Feature]:
        """Return the column or vector slot that each of `names` refers to."""
        scores = self.unsorted_scores
        feature_set = self.summaries.feature_set
        row_indices = scores.index.get_indexer(list(names))
        for position in np.flatnonzero(row_indices < 0).tolist():
            name = names[position]
            resolved_name = feature_set.resolve_name(name)
            if resolved_name in scores.index:
                row_indices[position] = scores.index.get_loc(resolved_name)
            elif name in feature_set.skipped:
                raise SparkfsError(f"{name!r} was skipped: {feature_set.skipped[name]}.")
            else:
                raise build_unknown_name_error("feature", name, scores.index[:_MAX_SUGGESTION_CANDIDATES])
        entry_indices = scores["entry_index"].to_numpy()[row_indices].tolist()
        slots = scores["slot"].to_numpy()[row_indices].tolist()
        return list(map(self.summaries.get_feature, entry_indices, slots))

    def build_feature_table(self, name: str) -> FeatureTable:
        return build_feature_table(self.summaries, self.get_feature(name))

    def compute_class_weights(self) -> np.ndarray:
        """Return the total weight of each class, or of each bin of a continuous label."""
        names = self.unsorted_scores.index
        if names.empty:
            return np.ones(1)
        return self.build_feature_table(names[0]).table.counts.sum(axis=0)

    def compute_label_entropy(self) -> float:
        """Return the entropy of the classes or label bins, in bits."""
        return float(compute_entropy(self.compute_class_weights()))
