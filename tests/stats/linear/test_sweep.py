import numpy as np
import pytest

from sparkfs.stats.linear.sweep import PartialRegression, sweep, sweep_variables

DATA = np.random.default_rng(0).normal(size=(40, 5))
PRODUCTS = DATA.T @ DATA
PIVOTS = [[], [2], [0, 3], [0, 1, 2, 3, 4]]


@pytest.mark.parametrize("pivots", PIVOTS)
def test_sweep_gives_the_regression_slopes_and_residual_products(pivots):
    is_pivot = np.isin(np.arange(5), pivots)
    slopes, residual_products = sweep_variables(PRODUCTS, is_pivot)
    residuals = DATA[:, ~is_pivot] - DATA[:, is_pivot] @ slopes
    np.testing.assert_allclose(DATA[:, is_pivot].T @ residuals, 0, atol=1e-12)
    np.testing.assert_allclose(residual_products, residuals.T @ residuals)


@pytest.mark.parametrize("pivots", PIVOTS)
def test_sweeping_an_inverse_removes_the_pivots_from_the_matrix(pivots):
    is_pivot = np.isin(np.arange(5), pivots)
    _, inverse = sweep_variables(np.linalg.inv(PRODUCTS), is_pivot)
    np.testing.assert_allclose(inverse, np.linalg.inv(PRODUCTS[np.ix_(~is_pivot, ~is_pivot)]))


def test_trailing_axes_are_separate_matrices_and_a_zero_pivot_has_no_effect():
    singular = PRODUCTS.copy()
    singular[0] = singular[:, 0] = 0.0
    stacked = np.stack([PRODUCTS, singular], axis=-1)
    _, residual = sweep(stacked[:1, :1], stacked[:1, 1:], stacked[1:, :1], stacked[1:, 1:])
    np.testing.assert_allclose(residual[..., 0], sweep_variables(PRODUCTS, np.arange(5) == 0)[1])
    np.testing.assert_array_equal(residual[..., 1], PRODUCTS[1:, 1:])


def test_partial_regression_gains_sum_to_r2_despite_a_collinear_variable():
    x = np.column_stack([DATA[:, :2], DATA[:, 0] - DATA[:, 1], DATA[:, 2]])
    y = DATA[:, 4:] / np.linalg.norm(DATA[:, 4])
    regression = PartialRegression(x.T @ x, x.T @ y)
    gains = [float(regression.partial_out(variable)) for variable in range(4)]
    assert gains[2] == 0
    assert sum(gains) == pytest.approx(1 - np.linalg.lstsq(DATA[:, :3], y, rcond=None)[1][0])
