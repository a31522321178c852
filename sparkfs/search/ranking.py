"""The ordering of scores that every selector uses. A signed score is one for which higher is better."""

import numpy as np

_SCORES_RANKED_BY_MAGNITUDE = frozenset({"pearson", "spearman", "t"})
# Scores this close differ only by rounding error, which depends on the order of summation, and so tie.
_RELATIVE_TOLERANCE = 1e-9
_ABSOLUTE_TOLERANCE = 1e-13


def is_lower_better(score_name: str) -> bool:
    return score_name == "missing_rate" or score_name.endswith("log10p")


def describe_ranking(score_name: str) -> str:
    """Name the quantity that `to_signed_scores` ranks by."""
    if score_name in _SCORES_RANKED_BY_MAGNITUDE:
        return f"absolute {score_name}"
    return "distance of auc from 0.5" if score_name == "auc" else score_name


def to_signed_scores(score_name: str, values: np.ndarray) -> np.ndarray:
    """Convert the `values` of a score so that higher is better. NaN becomes -inf.

    >>> to_signed_scores("auc", np.array([0.25, 0.5, np.nan])).tolist()
    [0.25, 0.0, -inf]
    """
    values = np.asarray(values, dtype=float)
    if score_name in _SCORES_RANKED_BY_MAGNITUDE:
        values = np.abs(values)
    elif score_name == "auc":
        values = np.abs(values - 0.5)
    elif is_lower_better(score_name):
        values = -values
    return _replace_nan(values)


def find_best_index(scores: np.ndarray) -> int:
    """Return the index of the highest score. The lowest index wins a tie.

    >>> find_best_index(np.array([1.0, 2.0, 2.0 + 1e-12]))
    1
    """
    scores = _replace_nan(scores)
    return int(np.argmax(scores >= _compute_tie_threshold(scores.max())))


def rank_descending(scores: np.ndarray) -> np.ndarray:
    """Return the indices of `scores` from highest to lowest, with ties in index order and NaN last.

    >>> rank_descending(np.array([1.0, np.nan, 2.0, 2.0 + 1e-12])).tolist()
    [2, 3, 0, 1]
    """
    scores = _replace_nan(scores)
    order = np.argsort(-scores)
    sorted_scores = scores[order]
    tie_thresholds = _compute_tie_threshold(sorted_scores)
    is_group_start = np.ones(len(scores) + 1, dtype=bool)
    is_group_start[1:-1] = sorted_scores[1:] < tie_thresholds[:-1]

    # A chain of pairwise ties can span more than the tolerance. Split it, measuring from each group's best.
    boundaries = np.flatnonzero(is_group_start)
    starts, stops = boundaries[:-1], boundaries[1:]
    is_chain = sorted_scores[stops - 1] < tie_thresholds[starts]
    if is_chain.any():
        tie_stops = np.searchsorted(-sorted_scores, -tie_thresholds, side="right")
        for start, stop in zip(starts[is_chain].tolist(), stops[is_chain].tolist(), strict=True):
            next_start = tie_stops[start]
            while next_start < stop:
                is_group_start[next_start] = True
                next_start = tie_stops[next_start]
    group_offsets = np.cumsum(is_group_start[:-1]) * len(scores)
    return np.sort(group_offsets + order) - group_offsets


def _replace_nan(scores: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(scores), -np.inf, scores)


def _compute_tie_threshold(scores: np.ndarray) -> np.ndarray:
    """Compute the lowest value that ties with each of `scores`."""
    return scores * (1 - _RELATIVE_TOLERANCE * np.sign(scores)) - _ABSOLUTE_TOLERANCE
