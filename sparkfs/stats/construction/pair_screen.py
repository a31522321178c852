"""Score every product, ratio, sum and difference of numeric pairs, from their pair sums.

Each is a linear combination of three variables: a centered column, a centered column or reciprocal, and their
product. Term i is column i, and term `column_count + i` is its reciprocal.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from sparkfs.aggregates.pairwise.power_sums import PairSums
from sparkfs.stats.construction.term_scores import PowerMoments
from sparkfs.stats.linear.sweep import COLLINEARITY_TOLERANCE, PartialRegression
from sparkfs.stats.tables import divide_or_zero

OPERATIONS = ("sum", "difference", "product", "ratio")
# The operations on an unordered pair. The last is the second column divided by the first.
_PAIR_OPERATIONS = (*OPERATIONS, "ratio")
_REVERSED_RATIO_INDEX = 4
# Among a pair's operations, a more complex one must win by _COMPLEXITY_PENALTY, in chi-square, per step.
_OPERATION_COMPLEXITY = np.array([0, 0, 1, 2, 2])
_COMPLEXITY_PENALTY = 4.0
# A divisor needs this share of non-zero values. Otherwise the ratio mostly indicates where its zeros are.
_MIN_NONZERO_DIVISOR_SHARE = 0.9


class PairCandidate(NamedTuple):
    operation: str
    first: int
    second: int
    is_interaction: bool  # whether it is tested as an interaction, or as a combination of its parents
    gain: float


class PairScreen:
    """Gains in R^2 by operation, first column and second column, filled in by blocks of first columns."""

    def __init__(self, terms: PowerMoments, operations: Collection[str]) -> None:
        self.terms = terms
        self._operations = operations
        self._column_count = len(terms.mean) // 2
        coverage, reciprocal_coverage = terms.coverage[:, 0].reshape(2, -1)
        self._is_usable = terms.sum_of_squares[:, 0] > 0
        self._is_usable[self._column_count :] &= reciprocal_coverage >= _MIN_NONZERO_DIVISOR_SHARE * coverage
        self._marginal_r2 = np.zeros((len(OPERATIONS), self._column_count, self._column_count))
        self._interaction_gains = np.zeros_like(self._marginal_r2)  # over both parents together

    @property
    def candidate_count(self) -> int:
        column_count, divisor_count = self._is_usable.reshape(2, -1).sum(axis=1).tolist()
        pair_count = column_count * (column_count - 1) // 2
        ratio_count = divisor_count * (column_count - 1)
        return sum(ratio_count if name == "ratio" else pair_count for name in self._operations)

    def update(self, state: PairSums) -> None:
        """Score the pairs whose first column is in `state.left`."""
        mean = np.nan_to_num(self.terms.mean[:, 0])
        rows = slice(state.left.start, state.left.stop)
        state.move_to(mean)
        with np.errstate(all="ignore"):
            regression = self._build_regression(state)
            # The coefficients of the sum, the difference and the product. A ratio is a product with 1 / x.
            combinations = [(1, 1, 0), (1, -1, 0), (mean, mean[rows, np.newaxis], 1)]
            marginal_r2 = [_compute_combination_r2(regression, coefficients) for coefficients in combinations]
            regression.partial_out(0)
            regression.partial_out(1)
            product_gain = regression.compute_gain(2)
        interaction_gains = [np.zeros_like(product_gain), np.zeros_like(product_gain), product_gain]
        is_usable = self._is_usable[rows, np.newaxis] & self._is_usable
        for output, values in (
            (self._marginal_r2, marginal_r2),
            (self._interaction_gains, interaction_gains),
        ):
            stacked = np.asarray(values)
            stacked = np.where(is_usable & np.isfinite(stacked), stacked, 0)
            output[:3, rows] = stacked[..., : self._column_count]
            output[3, rows] = stacked[2, :, self._column_count :]

    def find_candidates(self, max_count: int, min_gain: float) -> list[PairCandidate]:
        """Return the best `max_count` interactions, then combinations, each with its best operation."""
        first, second = np.triu_indices(self._column_count, 1)
        is_requested = np.array([name in self._operations for name in _PAIR_OPERATIONS])[:, np.newaxis]
        marginal_r2, interaction_gains = (
            is_requested * np.vstack([values[:, first, second], values[3, second, first]])
            for values in (self._marginal_r2, self._interaction_gains)
        )
        term_r2 = self.terms.absolute_correlation[:, 0] ** 2
        parent_r2 = np.tile(np.maximum(term_r2[first], term_r2[second]), (len(_PAIR_OPERATIONS), 1))
        parent_r2[3:] = np.maximum(parent_r2[3:], term_r2[self._column_count + np.array([second, first])])
        penalty = _OPERATION_COMPLEXITY[:, np.newaxis] * (
            _COMPLEXITY_PENALTY * np.maximum(1 - marginal_r2, 0) / self.terms.effective_row_count + 1e-9
        )
        # A pair's operations often have similar interaction gains. The marginal R^2 then decides.
        is_competitive = interaction_gains >= interaction_gains.max(axis=0) / 4
        interaction_scores = np.where(is_competitive, interaction_gains + marginal_r2 - penalty, -np.inf)
        combination_scores = np.where(is_requested, marginal_r2 - penalty, -np.inf)

        candidates = []
        for is_interaction, gains, scores in (
            (True, interaction_gains, interaction_scores),
            (False, marginal_r2 - parent_r2, combination_scores),
        ):
            best_operations = scores.argmax(axis=0)
            best_gains = gains[best_operations, np.arange(len(first))]
            for pair in np.argsort(-best_gains.round(11), kind="stable")[:max_count]:
                if best_gains[pair] > max(min_gain, 1e-9):
                    operation = _PAIR_OPERATIONS[best_operations[pair]]
                    left, right = int(first[pair]), int(second[pair])
                    if best_operations[pair] == _REVERSED_RATIO_INDEX:
                        left, right = right, left
                    candidates.append(PairCandidate(operation, left, right, is_interaction, best_gains[pair]))
        return candidates

    def _build_regression(self, state: PairSums) -> PartialRegression:
        """Regress the label on both terms and their product, over the rows where neither is missing."""
        sums = state.sums
        powers = ((1, 0), (0, 1), (1, 1))
        means = [divide_or_zero(sums[power], sums[0, 0]) for power in powers]
        products = [
            [sums[p + r, q + s] - mean * sums[r, s] for r, s in powers]
            for (p, q), mean in zip(powers, means, strict=True)
        ]
        label_products = [
            state.label_sums[power] - mean * state.label_sums[0, 0]
            for power, mean in zip(powers, means, strict=True)
        ]
        total_squares = np.array([sums[2 * p, 2 * q] for p, q in powers])
        return PartialRegression(
            np.array(products),
            divide_or_zero(np.array(label_products), np.sqrt(self.terms.label_sum_of_squares)),
            total_squares,
        )


def _compute_combination_r2(regression: PartialRegression, coefficients: tuple) -> np.ndarray:
    """Compute the label's R^2 on the linear combination of the three variables with `coefficients`."""
    label_product = sum(coefficients[i] * regression.label_products[i] for i in range(3))
    squares = sum(
        coefficients[i] * coefficients[j] * regression.products[i, j] for i in range(3) for j in range(3)
    )
    total_squares = sum(coefficients[i] ** 2 * regression.total_squares[i] for i in range(3))
    is_varying = squares > 1e-4 * COLLINEARITY_TOLERANCE * total_squares
    return divide_or_zero(np.square(label_product).sum(axis=0), np.where(is_varying, squares, 0))
