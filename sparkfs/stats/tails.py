"""Tail probabilities as log10, accurate where the probability itself underflows."""

from collections.abc import Callable

import numpy as np
from scipy import special

LN10 = float(np.log(10))
_MIN_DIRECT_P_VALUE = 1e-250  # smaller p-values are computed in log space, by a continued fraction
_MAX_TERMS = 500


def compute_chi2_log10p(x: np.ndarray | float, dof: np.ndarray | float) -> np.ndarray:
    """Compute log10 P(chi-square > `x`). The result is 0 where `dof` is 0.

    >>> round(float(compute_chi2_log10p(10_000, 2)), 2)
    -2171.47
    """
    x, dof = np.broadcast_arrays(np.asarray(x, dtype=float), np.asarray(dof, dtype=float))
    # The p-value is the regularized upper incomplete gamma function Q(a, z).
    a = dof.ravel() / 2
    z = np.maximum(x.ravel(), 0) / 2
    log_p = np.full(len(a), np.nan)
    # SciPy's incomplete gamma function is slow for the most frequent case, which has a closed form.
    has_one_dof = a == 0.5
    log_p[has_one_dof] = special.log_ndtr(-np.sqrt(2 * z[has_one_dof])) + np.log(2)
    is_low = ~has_one_dof & (z < a)
    is_high = ~has_one_dof & (z >= a)
    log_p[is_low] = np.log1p(-special.gammainc(a[is_low], z[is_low]))
    with np.errstate(divide="ignore"):
        log_p[is_high] = np.log(special.gammaincc(a[is_high], z[is_high]))
    log_p[a == 0] = 0

    underflows = is_high & (log_p < np.log(_MIN_DIRECT_P_VALUE)) & np.isfinite(z)
    a, z = a[underflows], z[underflows]
    fraction = _evaluate_continued_fraction(z + 1 - a, lambda k: (k * (a - k), z + 2 * k + 1 - a))
    log_p[underflows] = a * np.log(z) - z - special.gammaln(a) - np.log(fraction)
    return (np.minimum(log_p, 0) / LN10 + 0.0).reshape(x.shape)


def compute_f_log10p(f: np.ndarray | float, df1: np.ndarray | float, df2: np.ndarray | float) -> np.ndarray:
    """Compute log10 P(F > `f`). The result is -inf only where `f` is infinite.

    >>> round(float(compute_f_log10p(9, 2, 2)), 9)
    -1.0
    """
    f, df1, df2 = np.broadcast_arrays(*(np.asarray(value, dtype=float) for value in (f, df1, df2)))
    # The p-value is the regularized incomplete beta function I(a, b) at 1 / (1 + odds).
    a = df2.ravel() / 2
    b = df1.ravel() / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        odds = np.where((a > 0) & (b > 0), f.ravel() * (b / a), np.nan)
        log_p = np.full(len(a), np.nan)
        is_low = f.ravel() < 1
        is_high = f.ravel() >= 1
        log_p[is_low] = np.log1p(-special.betainc(b[is_low], a[is_low], odds[is_low] / (1 + odds[is_low])))
        log_p[is_high] = np.log(special.betainc(a[is_high], b[is_high], 1 / (1 + odds[is_high])))

    underflows = (log_p < np.log(_MIN_DIRECT_P_VALUE)) & np.isfinite(odds)
    a, b, odds = a[underflows], b[underflows], odds[underflows]
    x = 1 / (1 + odds)

    def compute_term(k: int) -> tuple[np.ndarray, float]:
        m = k // 2
        numerator = -(a + m) * (a + b + m) if k % 2 else m * (b - m)
        return numerator * x / ((a + k - 1) * (a + k)), 1.0

    log_prefactor = -a * np.log1p(odds) - b * np.log1p(1 / odds) - np.log(a) - special.betaln(a, b)
    log_p[underflows] = log_prefactor - np.log(_evaluate_continued_fraction(np.ones_like(x), compute_term))
    return (log_p / LN10 + 0.0).reshape(f.shape)


def compute_t_log10p(t: np.ndarray | float, dof: np.ndarray | float) -> np.ndarray:
    """Compute the two-sided log10 p-value of Student's `t`.

    >>> round(10 ** float(compute_t_log10p(-1, 1)), 9)
    0.5
    """
    return compute_f_log10p(np.square(t, dtype=float), 1, dof)


def _evaluate_continued_fraction(
    b0: np.ndarray, compute_term: Callable[[int], tuple[np.ndarray, np.ndarray | float]]
) -> np.ndarray:
    """Evaluate b0 + a1 / (b1 + a2 / (b2 + ...)) by Lentz's method. `compute_term(k)` returns (ak, bk).

    In the far tail it converges in a few terms.
    """
    value = previous_value = numerator_ratio = b0
    denominator_ratio = np.zeros_like(b0)
    for k in range(1, _MAX_TERMS):
        a, b = compute_term(k)
        denominator_ratio = 1 / (b + a * denominator_ratio)
        numerator_ratio = b + a / numerator_ratio
        value = value * numerator_ratio * denominator_ratio
        if k % 2 == 0:
            if np.all(np.abs(value - previous_value) <= 1e-13 * np.abs(value)):
                break
            previous_value = value
    return value
