"""The sweep operator, which partials variables out of a matrix of cross products."""

from __future__ import annotations

import numpy as np

from sparkfs.stats.tables import divide_or_zero

#: A variable is collinear with others if they leave at most this fraction of its sum of squares.
COLLINEARITY_TOLERANCE = 1e-9


def sweep(
    pivot_block: np.ndarray, pivot_rows: np.ndarray, pivot_columns: np.ndarray, remainder: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sweep the pivots out of the matrix [[pivot_block, pivot_rows], [pivot_columns, remainder]].

    Return the slopes of the other variables on the pivots, and their residual cross products (the Schur
    complement). Applied to an inverse, this gives the inverse of the matrix that lacks the pivots.

    With one pivot, any trailing axes hold separate matrices, and a pivot that is not positive has no effect.
    """
    if len(pivot_block) == 1:
        slopes = divide_or_zero(pivot_rows, pivot_block)
        explained = pivot_columns * slopes
    else:
        slopes = np.linalg.solve(pivot_block, pivot_rows)
        explained = pivot_columns @ slopes
    return slopes, np.subtract(remainder, explained, out=explained)


def sweep_variables(matrix: np.ndarray, is_pivot: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Apply `sweep` to the variables of a square matrix that the mask `is_pivot` selects."""
    pivots, others = np.flatnonzero(is_pivot), np.flatnonzero(~is_pivot)
    upper, lower = matrix.take(pivots, axis=0), matrix.take(others, axis=0)
    return sweep(
        upper.take(pivots, axis=1),
        upper.take(others, axis=1),
        lower.take(pivots, axis=1),
        lower.take(others, axis=1),
    )


class PartialRegression:
    """Cross products among variables and with the label, from which variables can be partialed out.

    `products` has the shape (variables, variables, ...) and `label_products` (variables, label axes, ...).
    The label has a sum of squares of 1 on each of its axes. Any trailing axes hold separate regressions.
    """

    def __init__(
        self, products: np.ndarray, label_products: np.ndarray, total_squares: np.ndarray | None = None
    ) -> None:
        self.products = products
        self.label_products = label_products
        if total_squares is None:
            total_squares = np.einsum("ii...->i...", products).copy()
        self.total_squares = total_squares

    def get_residual_squares(self, variable: int) -> np.ndarray:
        """Return the residual sum of squares of `variable`, or 0 if it is collinear with the pivots."""
        squares = self.products[variable, variable]
        return np.where(squares > COLLINEARITY_TOLERANCE * self.total_squares[variable], squares, 0)

    def compute_correlation(self, variable: int) -> np.ndarray:
        """Compute the semipartial correlation of `variable` with each axis of the label."""
        return divide_or_zero(self.label_products[variable], np.sqrt(self.get_residual_squares(variable)))

    def compute_gain(self, variable: int) -> np.ndarray:
        """Compute the fraction of the label's variance that `variable` would explain next."""
        return (self.compute_correlation(variable) ** 2).sum(axis=0)

    def partial_out(self, variable: int) -> np.ndarray:
        """Sweep out `variable`, and return the fraction of the label's variance that it explains."""
        gain = self.compute_gain(variable)
        pivot = self.get_residual_squares(variable)[np.newaxis, np.newaxis]
        index = slice(variable, variable + 1)
        column = self.products[:, index]
        _, self.label_products = sweep(pivot, self.label_products[index], column, self.label_products)
        _, self.products = sweep(pivot, self.products[index], column, self.products)
        return gain

    def select_subsets(self, variables: np.ndarray) -> PartialRegression:
        """Return a separate regression for each column of the (variables, subsets) index array."""
        return PartialRegression(
            self.products[variables[:, np.newaxis], variables],
            self.label_products[variables].swapaxes(1, 2),
            self.total_squares[variables],
        )
