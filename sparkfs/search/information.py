"""Information criteria such as mRMR, and the greedy search that they share.

A criterion weighs the relevance of a candidate X to the label Y against its redundancy with each selected
feature S.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from sparkfs.search.ranking import find_best_index, rank_descending

#: These keep a quotient finite, and have the values of the authors' own programs.
MIQ_OFFSET = 1e-4
FCQ_FLOOR = 1e-3
_MAX_CACHED_VALUES = 8_000_000  # candidates times prefetched features


class PairInformation(NamedTuple):
    """Every candidate paired with one selected feature. Criteria not `by_class` use only `redundancy`."""

    redundancy: np.ndarray  # I(X; S), or for fcq the absolute correlation
    joint_information: np.ndarray  # I(X, S; Y)
    joint_entropy: np.ndarray  # H(X, S, Y)


class Criterion(NamedTuple):
    """Each selected feature contributes a term, and the accumulated terms give the candidates' scores."""

    #: From the pair information, I(X; Y) and I(S; Y).
    compute_term: Callable[[PairInformation, np.ndarray, float], np.ndarray]
    accumulator: np.ufunc
    #: From I(X; Y), the accumulated terms and the number of selected features.
    compute_score: Callable[[np.ndarray, np.ndarray, int], np.ndarray]
    by_class: bool = True  # whether the terms need pair tables split by class


def _get_redundancy(pair: PairInformation, relevance: np.ndarray, selected_relevance: float) -> np.ndarray:
    return pair.redundancy


def _get_joint_information(
    pair: PairInformation, relevance: np.ndarray, selected_relevance: float
) -> np.ndarray:
    return pair.joint_information


def _compute_conditional_information(
    pair: PairInformation, relevance: np.ndarray, selected_relevance: float
) -> np.ndarray:
    """Compute I(X; Y | S)."""
    return pair.joint_information - selected_relevance


def _compute_negative_interaction(
    pair: PairInformation, relevance: np.ndarray, selected_relevance: float
) -> np.ndarray:
    """Compute I(X; S) - I(X; S | Y), which equals I(X; Y) + I(S; Y) - I(X, S; Y), or 0 if it is negative."""
    return np.maximum(relevance + selected_relevance - pair.joint_information, 0)


def _average_terms(relevance: np.ndarray, total: np.ndarray, term_count: int) -> np.ndarray:
    return total / term_count


def _subtract_terms(relevance: np.ndarray, total: np.ndarray, term_count: int) -> np.ndarray:
    return relevance - total


def _compute_correlation_quotient(relevance: np.ndarray, total: np.ndarray, term_count: int) -> np.ndarray:
    """Divide `relevance` by the mean absolute correlation. A copy of every selected feature scores 0."""
    return np.where(total < term_count * (1 - 1e-12), relevance * term_count / total, 0.0)


CRITERIA = {
    "mrmr": Criterion(
        _get_redundancy, np.add, lambda relevance, total, count: relevance - total / count, by_class=False
    ),
    "miq": Criterion(
        _get_redundancy,
        np.add,
        lambda relevance, total, count: relevance / (total / count + MIQ_OFFSET),
        by_class=False,
    ),
    "fcq": Criterion(
        lambda pair, *_: np.fmax(pair.redundancy, FCQ_FLOOR),
        np.add,
        _compute_correlation_quotient,
        by_class=False,
    ),
    "mifs": Criterion(_get_redundancy, np.add, _subtract_terms, by_class=False),
    "jmi": Criterion(_get_joint_information, np.add, _average_terms),
    "jmim": Criterion(_get_joint_information, np.minimum, lambda relevance, minimum, count: minimum),
    "cmim": Criterion(
        _compute_conditional_information,
        np.minimum,
        lambda relevance, minimum, count: np.minimum(relevance, minimum),
    ),
    "disr": Criterion(
        lambda pair, *_: pair.joint_information / np.maximum(pair.joint_entropy, 1e-12),
        np.add,
        _average_terms,
    ),
    "icap": Criterion(_compute_negative_interaction, np.add, _subtract_terms),
}


class PairInformationSource(Protocol):
    def measure_pairs(
        self, ranked_features: np.ndarray, remaining_count: int, /
    ) -> dict[int, PairInformation]:
        """Compute in one pass the pair information of `ranked_features[0]`, and prefetch some of the next.

        `remaining_count` is the number of features still to be selected after the first.
        """


class InformationStep(NamedTuple):
    feature: int
    scores: np.ndarray  # of every candidate, before this step; NaN for the features selected earlier
    pair_information: PairInformation | None  # with `feature`; at the last step, only if it was prefetched


def iter_greedy_steps(
    criterion: Criterion,
    relevance: np.ndarray,
    source: PairInformationSource,
    step_count: int,
    forced: Sequence[int] = (),
) -> Iterator[InformationStep]:
    """Select the `forced` features, then the best-scoring one at each step. Prefetching only saves passes."""
    scores = np.array(relevance, float)
    accumulated = None
    is_selected = np.zeros(len(relevance), bool)
    cache: dict[int, PairInformation] = {}
    for step in range(step_count):
        feature = forced[step] if step < len(forced) else find_best_index(scores)
        remaining_count = step_count - 1 - step
        if feature not in cache and remaining_count:
            ranked = np.concatenate([[feature, *forced[step + 1 :]], rank_descending(scores)])
            ranked = ranked[np.sort(np.unique(ranked, return_index=True)[1])]  # first occurrences
            retained = ranked[np.isin(ranked, list(cache))][: _MAX_CACHED_VALUES // len(ranked)]
            cache = {index: cache[index] for index in retained.tolist()}
            cache |= source.measure_pairs(
                ranked[~is_selected[ranked] & ~np.isin(ranked, retained)], remaining_count
            )
        pair_information = cache.pop(feature, None)
        yield InformationStep(feature, scores, pair_information)
        is_selected[feature] = True
        if pair_information is not None:
            term = criterion.compute_term(pair_information, relevance, relevance[feature])
            accumulated = term if accumulated is None else criterion.accumulator(accumulated, term)
            scores = np.where(is_selected, np.nan, criterion.compute_score(relevance, accumulated, step + 1))
