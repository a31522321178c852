"""Drop the features that others make redundant, by similarity or by variance inflation factor (VIF)."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from sparkfs.search.ranking import find_best_index, rank_descending

_SIMILARITY_ROUNDING = 1e-10
_MAX_PARTNERS = 3
_MAX_DERIVED_VIF = 10


class PairwiseRedundancy(NamedTuple):
    """The dropped feature is too similar to the feature `kept`."""

    kept: int


class Multicollinearity(NamedTuple):
    """Keeping the dropped feature would give it, or a kept feature, the variance inflation factor `vif`."""

    vif: float
    partners: list[int]  # the kept features with the largest slopes in predicting it


class GrowingVifSet(Protocol):
    def try_add_feature(self, feature: int, *, force: bool) -> tuple[float, np.ndarray, np.ndarray] | None:
        """Add `feature`, or return the excessive VIF, the features in the set, and its slopes on them."""


class ShrinkingVifSet(Protocol):
    features: np.ndarray

    def compute_vifs(self) -> np.ndarray:
        """Compute the VIF of each of `features`."""

    def remove_feature(self, feature: int) -> None:
        """Remove `feature` from `features`."""


def prune_redundant(
    order: np.ndarray,
    forced_count: int,
    similarity: np.ndarray,
    threshold: float | None,
    vif_set: GrowingVifSet | None,
    is_exempt: Callable[[int, list[int]], bool] = lambda feature, kept: False,
) -> tuple[list[int], dict[int, PairwiseRedundancy | Multicollinearity]]:
    """Visit the features in `order`, and return those kept and the redundancy of each dropped one.

    `similarity[i, j]` is how well j substitutes for i, from 0 to 1. Duplicates exceed any `threshold`. The
    first `forced_count` features are always kept, and so is a redundant one if `is_exempt(feature, kept)`.
    """
    kept: list[int] = []
    dropped: dict[int, PairwiseRedundancy | Multicollinearity] = {}
    max_similarity = np.inf
    if threshold is not None:
        max_similarity = min(threshold + _SIMILARITY_ROUNDING, 1 - _SIMILARITY_ROUNDING)
    for rank, feature in enumerate(order.tolist()):
        is_forced = rank < forced_count
        similarities = similarity[feature, kept]
        redundancy: PairwiseRedundancy | Multicollinearity | None = None
        if not is_forced and (similarities > max_similarity).any():
            redundancy = PairwiseRedundancy(kept[find_best_index(similarities)])
        elif vif_set is not None:
            violation = vif_set.try_add_feature(feature, force=is_forced)
            redundancy = None if violation is None else _summarize_violation(*violation)
        if redundancy is not None:
            if not is_exempt(feature, kept):
                dropped[feature] = redundancy
                continue
            if vif_set is not None:
                vif_set.try_add_feature(feature, force=True)
        kept.append(feature)
    return kept, dropped


def _summarize_violation(vif: float, features: np.ndarray, slopes: np.ndarray) -> Multicollinearity:
    """Select as partners the few `features` whose slopes are above a tenth of the largest."""
    magnitudes = np.abs(slopes)
    partner_count = min(_MAX_PARTNERS, np.count_nonzero(magnitudes > magnitudes.max() / 10))
    return Multicollinearity(vif, features[rank_descending(magnitudes)[:partner_count]].tolist())


def drop_derived_features(vif_set: ShrinkingVifSet, forced_count: int) -> list[int]:
    """Remove the feature with the largest VIF while that exceeds 10, and return the remaining features.

    This removes linear combinations and keeps their terms. The first `forced_count` features are kept.
    """
    while len(vif_set.features) > max(forced_count, 1):
        vifs = vif_set.compute_vifs()[forced_count:]
        if vifs.max() <= _MAX_DERIVED_VIF:
            break
        index_from_end = find_best_index(vifs[::-1])  # in a tie, the later feature is removed
        vif_set.remove_feature(vif_set.features[-1 - index_from_end])
    return vif_set.features.tolist()
