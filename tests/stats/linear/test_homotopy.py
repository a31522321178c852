import numpy as np
import pytest

from sparkfs.stats.linear.homotopy import LassoProblem, LassoSolution


def make_collinear_data(row_count, seed):
    """Create standardized columns with duplicates, a sum and full sets of levels, and a label."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 30)) + rng.normal(size=(row_count, 1))
    x[:, 4] = x[:, 3]
    x[:, 5] = x[:, 0]
    x[:, 6] = x[:, 7] + x[:, 8]
    x[:, 10:12] = np.eye(2)[np.arange(row_count) % 2]
    x[:, 12:15] = np.eye(3)[np.arange(row_count) % 3]
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    return x, x[:, :15] @ rng.normal(size=15) + rng.normal(size=row_count)


@pytest.mark.parametrize("seed", range(24))
def test_every_solution_satisfies_the_optimality_conditions(seed):
    row_count = (12, 200)[seed % 2]
    unpenalized_count = seed % 3
    l1_ratio = (1, 1, 0.5, 0.99)[seed // 6]
    x, y = make_collinear_data(row_count, seed)
    problem = LassoProblem(x.T @ x / row_count, x.T @ y / row_count, unpenalized_count)
    solution = LassoSolution.create_null(problem.target)
    for penalty in solution.l1_bound * np.geomspace(0.9, 1e-4, 12):
        l1_bound = penalty * l1_ratio
        ridge = penalty * (1 - l1_ratio)
        solution, _ = problem.solve(solution, l1_bound, ridge)
        coefficients = problem.prepend_unpenalized(solution.coefficients)
        correlation = x.T @ (y - x @ coefficients) / row_count
        np.testing.assert_allclose(correlation[:unpenalized_count], 0, atol=1e-8)
        penalized = coefficients[unpenalized_count:]
        correlation = correlation[unpenalized_count:] - ridge * penalized
        is_active = penalized != 0
        np.testing.assert_allclose(
            correlation[is_active], l1_bound * np.sign(penalized[is_active]), atol=1e-8
        )
        assert np.abs(correlation).max() <= l1_bound + 1e-8
        assert l1_ratio < 1 or coefficients[4] == 0  # the later of two duplicates
