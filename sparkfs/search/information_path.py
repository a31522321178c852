"""The record of a greedy search by an information criterion."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from sparkfs.search.information import InformationStep, PairInformation
from sparkfs.search.ranking import rank_descending

#: The similarity matrix covers this many of the first features selected.
MAX_MATRIX_SIZE = 500
_ROUNDING_ERROR = 1e-9


class InformationPath(NamedTuple):
    selected: list[int]  # in the order selected
    rejected: np.ndarray  # best first
    scores: np.ndarray  # by feature: at the step that selected it, or else at the last step
    most_similar: np.ndarray  # by feature, the most similar selected one
    max_similarity: np.ndarray  # by feature, its similarity to that one
    matrix: np.ndarray  # the similarities among the first `MAX_MATRIX_SIZE` of `selected`


def record_information_path(
    steps: Iterable[InformationStep],
    feature_count: int,
    compute_similarity: Callable[[int, PairInformation], np.ndarray],
) -> InformationPath:
    """Consume `steps`, of which there is at least one, and track each feature's redundancy."""
    selected: list[int] = []
    selected_scores = []
    similarity_rows = {}
    most_similar = np.zeros(feature_count, int)
    max_similarity = np.zeros(feature_count)
    for feature, scores, pair_information in steps:
        selected.append(feature)
        selected_scores.append(scores[feature])
        if pair_information is None:
            continue
        similarity = compute_similarity(feature, pair_information)
        is_closer = similarity > max_similarity + _ROUNDING_ERROR
        most_similar[is_closer] = feature
        max_similarity[is_closer] = similarity[is_closer]
        if len(selected) <= MAX_MATRIX_SIZE:
            similarity_rows[feature] = similarity

    ranking = rank_descending(scores)
    rejected = ranking[~np.isin(ranking, selected)]
    final_scores = scores.copy()
    final_scores[selected] = selected_scores
    matrix = _build_similarity_matrix(selected[:MAX_MATRIX_SIZE], similarity_rows)
    return InformationPath(selected, rejected, final_scores, most_similar, max_similarity, matrix)


def _build_similarity_matrix(features: list[int], similarity_rows: dict[int, np.ndarray]) -> np.ndarray:
    """Build a symmetric matrix. Each feature was measured against the later ones; the last has no row."""
    size = len(features)
    matrix = np.zeros((size, size))
    for row, feature in enumerate(features):
        if feature in similarity_rows:
            matrix[row] = similarity_rows[feature][features]
    upper = np.triu(matrix, 1)
    return upper + upper.T + np.eye(size)
