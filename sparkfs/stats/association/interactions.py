"""The information that each pair of features has about the label, beyond that of its two members."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sparkfs.stats.association.synergy import compute_adjusted_joint_information, compute_synergy_log10p
from sparkfs.stats.information import compute_mutual_information
from sparkfs.stats.significance.null_distribution import compute_expected_mutual_information
from sparkfs.stats.tables import ContingencyTables


class InteractionScores(NamedTuple):
    """Each array but `marginal` has an entry per pair. Information is in bits, and adjusted for chance."""

    first: np.ndarray
    second: np.ndarray
    marginal: np.ndarray  # by feature
    joint: np.ndarray
    log10p: np.ndarray  # corrected for the number of pairs

    @property
    def gain(self) -> np.ndarray:
        return self.joint - self.marginal[self.first] - self.marginal[self.second]


def compute_adjusted_mutual_information(tables: ContingencyTables) -> np.ndarray:
    """Compute each table's mutual information, less its expectation under independence."""
    return compute_mutual_information(tables) - compute_expected_mutual_information(tables)


def score_interactions(marginal: np.ndarray, blocks: Iterable[tuple[Any, ...]]) -> InteractionScores:
    """Score every pair of the features, whose adjusted mutual information with the label is `marginal`.

    Each of `blocks` has its pairs' first and second indices, their counts by class and their squared weights.
    """
    feature_count = len(marginal)
    first, second = np.triu_indices(feature_count, 1)
    pair_count = len(first)
    joint, log10p = np.zeros(pair_count), np.zeros(pair_count)
    for block_first, block_second, counts, squared_weights in blocks:
        low, high = np.minimum(block_first, block_second), np.maximum(block_first, block_second)
        pairs = low * (2 * feature_count - low - 3) // 2 + high - 1  # in the order of triu_indices
        joint[pairs] = compute_adjusted_joint_information(counts, squared_weights)
        gain = joint[pairs] - marginal[block_first] - marginal[block_second]
        log10p[pairs] = compute_synergy_log10p(counts, squared_weights, gain, pair_count)
    return InteractionScores(first, second, marginal, joint, log10p)
