"""Design effects of features, from sums by cluster that are collected on demand."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from sparkfs.stats.significance.design_effect import (
    ClusterSums,
    estimate_design_effect,
    has_within_cluster_association,
)

LABEL_INDEX = -1  # stands for the label among the feature indices


class DesignEffectEstimator:
    """Calls `collect_sums` only for the features whose sums are not yet cached.

    `collect_sums` returns, for each of its features and then each clustering, the fields of `ClusterSums`.
    """

    def __init__(
        self, collect_sums: Callable[[list[int]], list[list[np.ndarray]]], error_rate: float
    ) -> None:
        self._collect_sums = collect_sums
        self._error_rate = error_rate
        self._sums: dict[int, list[np.ndarray]] = {}

    def get_design_effect(self, feature: int, members: Sequence[int], relative_loss: float) -> float:
        """Return the largest design effect over the clusterings, for `feature` in a model of `members`."""
        uncached = [index for index in (LABEL_INDEX, *members) if index not in self._sums]
        if uncached:
            self._sums.update(zip(uncached, self._collect_sums(uncached), strict=True))
        feature_sums = self._concatenate_sums([feature])
        # An association inside the clusters cannot be a chance alignment of whole clusters.
        if any(has_within_cluster_association(sums, self._error_rate) for sums in feature_sums):
            return 1.0
        label_sums = self._concatenate_sums([LABEL_INDEX])
        model_sums = self._concatenate_sums(members)
        return max(
            estimate_design_effect(*sums, relative_loss, self._error_rate)
            for sums in zip(label_sums, feature_sums, model_sums, strict=True)
        )

    def _concatenate_sums(self, features: Sequence[int]) -> list[ClusterSums]:
        by_clustering = zip(*(self._sums[feature] for feature in features), strict=True)
        return [ClusterSums(*np.concatenate(parts, axis=1)) for parts in by_clustering]
