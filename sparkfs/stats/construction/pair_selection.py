"""Forward selection among shortlisted numeric pairs, each tested given those selected before it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sparkfs.aggregates.pairwise.power_sums import PairSums
from sparkfs.aggregates.pairwise.terms import ProductTerm
from sparkfs.stats.construction.pair_screen import PairCandidate
from sparkfs.stats.construction.term_scores import PowerMoments, compute_williams_log10p
from sparkfs.stats.linear.sweep import PartialRegression
from sparkfs.stats.tables import divide_or_zero
from sparkfs.stats.tails import compute_f_log10p

_ADDITIVE_COEFFICIENTS = {"sum": (1, 0, 1, 0), "difference": (1, 0, -1, 0)}


class PairThresholds(NamedTuple):
    """The thresholds that a constructed feature must meet."""

    min_gain: float
    max_log10p: float
    max_correlation: float  # with any feature selected earlier


class SelectedPair(NamedTuple):
    candidate: PairCandidate  # with its gain at the step that selected it
    log10p: float


class PairShortlist:
    """The `terms` that a second pass must sum for the candidates, and the selection from those sums.

    Each candidate is a linear combination of four terms: its first column, its second column, the second or
    its reciprocal, and the centered product of the first and third.
    """

    def __init__(
        self, candidates: Sequence[PairCandidate], screen_terms: Sequence[ProductTerm], means: np.ndarray
    ) -> None:
        """Collect the candidates' distinct terms. `means` holds the mean of each of `screen_terms`."""
        self.candidates = candidates
        index_by_term: dict[ProductTerm, int] = {}
        term_indices = []
        coefficients: list[tuple] = []
        for operation, first, second, *_ in candidates:
            operand = second + len(screen_terms) // 2 if operation == "ratio" else second
            if operation in _ADDITIVE_COEFFICIENTS:
                product = screen_terms[first]  # a placeholder, with coefficient 0
                coefficients.append(_ADDITIVE_COEFFICIENTS[operation])
            else:
                product = tuple(
                    screen_terms[term][0]._replace(center=means[term]) for term in (first, operand)
                )
                coefficients.append((means[operand], 0, means[first], 1))
            terms = (screen_terms[first], screen_terms[second], screen_terms[operand], product)
            term_indices.append([index_by_term.setdefault(term, len(index_by_term)) for term in terms])
        self.terms = list(index_by_term)
        self._term_indices = np.array(term_indices).T  # (4, candidates)
        self._coefficients = np.zeros((len(candidates), len(self.terms)))
        candidate_indices = np.arange(len(candidates))[:, np.newaxis]
        np.add.at(self._coefficients, (candidate_indices, self._term_indices.T), coefficients)

    def select_pairs(
        self, moments: PowerMoments, pair_sums: PairSums, thresholds: PairThresholds
    ) -> Iterator[SelectedPair]:
        """Yield interactions first, then combinations, and at most one feature from each pair of columns."""
        initial_regression = self._build_regression(moments, pair_sums)
        candidate_variables = len(self.terms) + np.arange(len(self.candidates))
        conflicts = self._find_conflicts(initial_regression, candidate_variables, thresholds.max_correlation)
        inflation = moments.inflation[self._term_indices, 0]
        is_interaction = np.array([candidate.is_interaction for candidate in self.candidates])
        selected: list[int] = []
        for tests_interactions in (True, False):
            regression = PartialRegression(initial_regression.products, initial_regression.label_products)
            r2 = sum(
                [float(regression.partial_out(int(candidate_variables[index]))) for index in selected], 0.0
            )
            while True:
                row_count = moments.effective_row_count - 4 * len(selected)
                if tests_interactions:
                    subsets = regression.select_subsets(self._term_indices)
                    gains, log10p = _test_interaction(subsets, r2, row_count, inflation[3])
                else:
                    subsets = regression.select_subsets(
                        np.vstack([self._term_indices[:3], candidate_variables])
                    )
                    gains, log10p = _test_combination(subsets, r2, row_count, inflation.max(axis=0))
                is_eligible = (gains >= max(thresholds.min_gain, 1e-9)) & (log10p <= thresholds.max_log10p)
                is_eligible &= (is_interaction == tests_interactions) & ~conflicts[selected].any(axis=0)
                if not is_eligible.any():
                    break
                best = int(np.argmax(np.where(is_eligible, gains.round(11), -1)))
                selected.append(best)
                candidate = self.candidates[best]._replace(gain=float(gains[best]))
                yield SelectedPair(candidate, float(log10p[best]))
                added_variables = (
                    self._term_indices[:, best] if tests_interactions else [candidate_variables[best]]
                )
                for variable in added_variables:
                    r2 += float(regression.partial_out(int(variable)))

    def _build_regression(self, moments: PowerMoments, pair_sums: PairSums) -> PartialRegression:
        """Build the regression whose variables are the terms, followed by the candidates."""
        pair_sums.move_to(np.nan_to_num(moments.mean[:, 0]))
        is_varying = moments.sum_of_squares[:, 0] > 0
        products = np.where(np.outer(is_varying, is_varying), pair_sums.sums[1, 1], 0)
        label_products = moments.correlation[:, 0] * np.sqrt(moments.sum_of_squares)
        coefficients = np.vstack([np.eye(len(self.terms)), self._coefficients])
        return PartialRegression(coefficients @ products @ coefficients.T, coefficients @ label_products)

    def _find_conflicts(
        self, regression: PartialRegression, variables: np.ndarray, max_correlation: float
    ) -> np.ndarray:
        """Return the matrix of which two candidates exceed `max_correlation` or have the same parents."""
        norms = np.sqrt(regression.total_squares[variables])
        correlations = divide_or_zero(
            regression.products[np.ix_(variables, variables)], np.outer(norms, norms)
        )
        parents = np.sort(self._term_indices[:2], axis=0)
        has_same_parents = (parents[:, :, np.newaxis] == parents[:, np.newaxis]).all(axis=0)
        return (np.abs(correlations) > max_correlation) | has_same_parents


def _compute_residual_variance(regression: PartialRegression, r2: float | np.ndarray) -> np.ndarray:
    """Compute 1 - `r2`. For a label with several axes, return 1, the bound that holds for each."""
    has_one_axis = regression.label_products.shape[1] == 1
    return np.maximum(1 - r2 * has_one_axis, 1e-12)


def _test_interaction(
    regression: PartialRegression, r2: float, row_count: float, inflation: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gain of the fourth variable over the first three together, and its F-test's log10 p."""
    parent_gain = sum(regression.partial_out(variable) for variable in range(3))
    gain = regression.compute_gain(3)
    axis_count = regression.label_products.shape[1]
    # `inflation` was measured on the entire product, and may all lie in its residual given the parents.
    product_vif = divide_or_zero(regression.total_squares[3], regression.get_residual_squares(3))
    inflation = inflation * np.maximum(product_vif, 1)
    residual_variance = _compute_residual_variance(regression, r2 + parent_gain + gain)
    f = gain / axis_count * max(row_count - 5, 0) / (residual_variance * inflation)
    return gain, compute_f_log10p(f, axis_count, (row_count - 5) * axis_count)


def _test_combination(
    regression: PartialRegression, r2: float, row_count: float, inflation: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gain of the fourth variable over the best of the first three, and Williams's log10 p."""
    gains = np.array([regression.compute_gain(variable) for variable in range(4)])
    squares = np.array([regression.get_residual_squares(variable) for variable in range(4)])
    correlations = np.array([regression.compute_correlation(variable) for variable in range(4)])
    best_parents = gains[:3].argmax(axis=0)
    candidates = np.arange(gains.shape[1])
    mutual_correlation = divide_or_zero(
        regression.products[3, best_parents, candidates],
        np.sqrt(squares[3] * squares[best_parents, candidates]),
    )
    partial_correlations = correlations.swapaxes(1, 2) / np.sqrt(_compute_residual_variance(regression, r2))
    log10p = compute_williams_log10p(
        partial_correlations[3],
        partial_correlations[best_parents, candidates],
        mutual_correlation,
        row_count,
        inflation,
    )
    return gains[3] - gains[best_parents, candidates], log10p
