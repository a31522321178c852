"""F, t and correlation from central moments. Arrays have shape (features, groups) unless stated otherwise."""

import numpy as np

from sparkfs.stats.tables import compute_effective_size, divide_or_zero, sum_each_row
from sparkfs.stats.tails import compute_f_log10p

# A standard deviation below this fraction of the mean is the rounding error of a constant.
_RELATIVE_ROUNDING_ERROR = 4 * np.finfo(float).eps


def compute_anova_f(
    weight: np.ndarray, squared_weight: np.ndarray | None, mean: np.ndarray, m2: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compute one-way ANOVA's F and its log10 p from each group's weight, mean and centered sum of squares.

    `squared_weight` holds the sums of squared weights, or is None without weights. Empty groups are ignored.

    >>> compute_anova_f(np.array([[3.0, 3]]), None, np.array([[0.0, 2]]), np.array([[2.0, 2]]))[0].tolist()
    [6.0]
    """
    between, within = _compute_sums_of_squares(weight, mean, m2)
    total_squared_weight = None if squared_weight is None else sum_each_row(squared_weight)
    effective_row_counts = compute_effective_size(sum_each_row(weight), total_squared_weight)
    return compute_anova_from_sums(between, within, sum_each_row(weight > 0), effective_row_counts)


def compute_anova_from_sums(
    between: np.ndarray, within: np.ndarray, group_counts: np.ndarray, effective_row_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compute F and its log10 p from each feature's sums of squares `between` and `within` the groups.

    F is NaN for a constant, for one group and for one group per row. It is infinite, with a log10 p of
    -inf, when the groups differ and have no variance within them.

    >>> compute_anova_from_sums(np.array([6.0]), np.array([4.0]), np.array([2]), np.array([6]))[0].tolist()
    [6.0]
    """
    df1 = np.asarray(group_counts) - 1.0
    df2 = np.asarray(effective_row_counts, dtype=float) - group_counts
    with np.errstate(divide="ignore", invalid="ignore"):
        f = (np.maximum(between, 0) / df1) / (np.maximum(within, 0) / df2)
    # Kish's size of equal weights is an integer only up to rounding error.
    f = np.where((df1 > 0) & (df2 > 1e-9 * df1), f, np.nan)
    return f, compute_f_log10p(f, df1, df2)


def compute_welch_t(
    weight: np.ndarray,
    squared_weight: np.ndarray | None,
    mean: np.ndarray,
    m2: np.ndarray,
    positive_class: int,
) -> np.ndarray:
    """Compute Welch's t of `positive_class` minus the other group. It is NaN unless both have over one row.

    >>> compute_welch_t(np.array([[2.0, 2]]), None, np.array([[0.0, 3]]), np.array([[1.0, 1]]), 1).tolist()
    [3.0]
    """
    dof = compute_effective_size(weight, squared_weight) - 1
    between, within = _compute_sums_of_squares(weight, mean, m2)
    with np.errstate(divide="ignore", invalid="ignore"):
        standard_error = np.sqrt(sum_each_row(np.where(dof > 1e-9, m2 / weight / dof, np.nan)))
        difference = mean[:, positive_class] - mean[:, 1 - positive_class]
        return np.where(between + within > 0, difference / standard_error, np.nan)


def compute_pearson(m2_x: np.ndarray, m2_y: np.ndarray, comoment: np.ndarray) -> np.ndarray:
    """Compute each feature's correlation from its centered sums. It is NaN if x or y is constant.

    >>> compute_pearson(np.array([4.0]), np.array([9.0]), np.array([-3.0])).tolist()
    [-0.5]
    """
    with np.errstate(invalid="ignore"):
        scale = np.sqrt(m2_x) * np.sqrt(m2_y)
        return np.clip(comoment / np.where(scale > 0, scale, np.nan), -1, 1)


def compute_regression_f(r: np.ndarray, effective_row_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the F of a simple linear regression with correlation `r`, and its log10 p.

    >>> compute_regression_f(np.array([0.5]), np.array([11]))[0].tolist()
    [3.0]
    """
    return compute_anova_from_sums(r * r, (1 - r) * (1 + r), np.full(np.shape(r), 2), effective_row_counts)


def _compute_sums_of_squares(
    weight: np.ndarray, mean: np.ndarray, m2: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the sums of squares between and within the groups. Both are exactly 0 for a constant."""
    is_occupied = weight > 0
    total_weight = sum_each_row(weight)
    # Measuring from the heaviest group's mean avoids cancellation under a large common offset.
    origin = np.take_along_axis(mean, weight.argmax(axis=1)[:, None], axis=1)
    offset = np.where(is_occupied, mean - origin, 0)
    offset -= divide_or_zero(sum_each_row(weight * offset), total_weight)[:, None]
    between = sum_each_row(weight * offset**2)
    within = sum_each_row(np.where(is_occupied, m2, 0))
    is_varying = between + within > total_weight * (_RELATIVE_ROUNDING_ERROR * origin[:, 0]) ** 2
    return between * is_varying, within * is_varying
