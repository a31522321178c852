"""The exact lasso on a quadratic objective, by homotopy from the solution of a neighboring problem.

As the linear term and the L1 bound move in a straight line, the solution is piecewise linear, with a knot
wherever a term enters or leaves (Osborne, Presnell and Turlach, 2000; Efron et al., 2004).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg

from sparkfs.stats.linear.least_squares import JITTER
from sparkfs.stats.linear.sweep import COLLINEARITY_TOLERANCE, sweep

_TIE_TOLERANCE = 1e-9
_MAX_STEPS_PER_TERM = 20


class LassoSolution(NamedTuple):
    """The coefficients of the penalized terms, where the objective has the term `l1_bound * abs(b)`."""

    coefficients: np.ndarray
    #: The negative gradient of the smooth part: +-`l1_bound` for active terms, and smaller for the others.
    residual_correlation: np.ndarray
    l1_bound: float

    @classmethod
    def create_null(cls, residual_correlation: np.ndarray) -> LassoSolution:
        """Return the solution at the smallest L1 bound at which every coefficient is 0."""
        l1_bound = float(np.abs(residual_correlation).max(initial=0.0))
        return cls(np.zeros(len(residual_correlation)), residual_correlation, l1_bound)


class Knot(NamedTuple):
    """A point of the homotopy at which a term enters or leaves the active set."""

    term: int  # an index among the penalized terms
    enters: bool
    l1_bound: float


class LassoProblem:
    """The objective b' matrix b / 2 - target' b, with its first `unpenalized_count` terms swept out."""

    def __init__(self, matrix: np.ndarray, target: np.ndarray, unpenalized_count: int) -> None:
        self._scale = float(matrix.diagonal().max(initial=0.0)) or 1.0
        unpenalized, penalized = slice(unpenalized_count), slice(unpenalized_count, None)
        pivot_block = matrix[unpenalized, unpenalized] + JITTER * self._scale * np.eye(unpenalized_count)
        columns = matrix[penalized, unpenalized]
        self._slopes, self.matrix = sweep(
            pivot_block, matrix[unpenalized, penalized], columns, matrix[penalized, penalized]
        )
        offsets, targets = sweep(pivot_block, target[unpenalized, None], columns, target[penalized, None])
        self._offsets = offsets[:, 0]
        self.target = targets[:, 0]

    def prepend_unpenalized(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the optimal unpenalized coefficients, followed by the penalized `coefficients`."""
        return np.r_[self._offsets - self._slopes @ coefficients, coefficients]

    def solve(
        self, start: LassoSolution, l1_bound: float, ridge: float = 0.0
    ) -> tuple[LassoSolution, list[Knot]]:
        """Minimize the objective plus `l1_bound * abs(b) + ridge * b**2 / 2`, from `start`.

        Return the solution and the knots on the way. A term that is collinear with the active terms stays
        inactive, so the earlier of two copies is used.
        """
        coefficients = start.coefficients.copy()
        correlation = start.residual_correlation.copy()
        if not len(coefficients):
            return LassoSolution(coefficients, correlation, l1_bound), []
        # Rates are per unit of the homotopy parameter, which is 0 at `start` and 1 at the solution.
        target_rate = self.target - self.matrix @ coefficients - ridge * coefficients - correlation
        bound_rate = l1_bound - start.l1_bound
        min_rate = 1e-12 * max(abs(bound_rate), np.abs(target_rate).max())
        min_pivot = COLLINEARITY_TOLERANCE * self._scale
        active = _ActiveSet(self.matrix, ridge, np.flatnonzero(coefficients), min_pivot)
        signs = np.sign(coefficients)
        is_collinear = np.zeros(len(coefficients), bool)
        bound = start.l1_bound
        remaining = 1.0
        knots: list[Knot] = []
        max_steps = _MAX_STEPS_PER_TERM * (len(coefficients) + 5)
        for _ in range(max_steps):
            direction = np.zeros(len(coefficients))
            direction[active.terms] = active.solve(
                target_rate[active.terms] - bound_rate * signs[active.terms]
            )
            correlation_rate = target_rate - self.matrix @ direction - ridge * direction
            can_enter = (signs == 0) & ~is_collinear
            upper_rate = np.where(can_enter, correlation_rate - bound_rate, 0.0)
            lower_rate = np.where(can_enter, -correlation_rate - bound_rate, 0.0)
            to_upper = _compute_step_lengths(bound - correlation, upper_rate, upper_rate > min_rate)
            to_lower = _compute_step_lengths(bound + correlation, lower_rate, lower_rate > min_rate)
            to_zero = _compute_step_lengths(-coefficients, direction, signs * direction < 0)
            to_knot = np.minimum(np.minimum(to_upper, to_lower), to_zero)
            term = int(np.argmax(to_knot <= to_knot.min() + _TIE_TOLERANCE))

            step_length = min(to_knot[term], remaining)
            coefficients += step_length * direction
            correlation += step_length * correlation_rate
            bound += step_length * bound_rate
            remaining -= step_length
            if remaining <= 0:
                coefficients[coefficients * signs < 0] = 0.0
                correlation = np.where(coefficients != 0, l1_bound * signs, correlation)
                return LassoSolution(coefficients, correlation, l1_bound), knots
            if signs[term]:
                coefficients[term] = 0.0
                signs[term] = 0.0
                is_collinear[:] = False
                active.remove_term(term)
                knots.append(Knot(term, False, bound))
            elif active.try_add_term(term):
                signs[term] = 1.0 if to_upper[term] <= to_lower[term] else -1.0
                knots.append(Knot(term, True, bound))
            else:
                is_collinear[term] = True
        raise ArithmeticError(f"The lasso path did not converge in max_steps={max_steps}.")


def _compute_step_lengths(distances: np.ndarray, rates: np.ndarray, is_approaching: np.ndarray) -> np.ndarray:
    """Compute `distances` / `rates`, at least 0, where `is_approaching`, and infinity elsewhere."""
    lengths = np.divide(distances, rates, out=np.full(len(rates), np.inf), where=is_approaching)
    return np.maximum(lengths, 0.0)


class _ActiveSet:
    """The terms with nonzero coefficients, and the Cholesky factor of their submatrix."""

    def __init__(self, matrix: np.ndarray, ridge: float, terms: np.ndarray, min_pivot: float) -> None:
        self._matrix = matrix
        self._ridge = ridge
        self._min_pivot = min_pivot
        self._factorize_terms(terms)

    def _factorize_terms(self, terms: np.ndarray) -> None:
        diagonal = (self._ridge + 1e-5 * self._min_pivot) * np.eye(len(terms))
        self.terms = terms
        self._factor = np.linalg.cholesky(self._matrix[np.ix_(terms, terms)] + diagonal)

    def remove_term(self, term: int) -> None:
        self._factorize_terms(self.terms[self.terms != term])

    def try_add_term(self, term: int) -> bool:
        """Add `term` unless it is collinear with the active terms, and return whether it was added."""
        row = self._solve_triangular(self._matrix[term, self.terms])
        pivot = self._matrix[term, term] + self._ridge - row @ row
        if pivot <= self._min_pivot:
            return False
        factor = np.zeros((len(row) + 1, len(row) + 1))
        factor[:-1, :-1] = self._factor
        factor[-1] = np.append(row, np.sqrt(pivot))
        self.terms = np.append(self.terms, term)
        self._factor = factor
        return True

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """Solve the active terms' linear system for the right-hand side `vector`."""
        return self._solve_triangular(self._solve_triangular(vector), transposed=True)

    def _solve_triangular(self, vector: np.ndarray, transposed: bool = False) -> np.ndarray:
        if not len(vector):
            return vector
        return linalg.solve_triangular(self._factor, vector, int(transposed), lower=True, check_finite=False)
