"""Thresholds on p-values that control an error rate."""

import numpy as np

from sparkfs.errors import SparkfsError

# Lets a p-value that equals its threshold pass, despite rounding error in their logarithms.
_LOG10_TOLERANCE = 1e-12


def passes_fpr(log10p: np.ndarray, alpha: float) -> np.ndarray:
    """Return a mask of the p-values that are at most `alpha`. NaN never passes.

    >>> passes_fpr(np.log10([0.01, 0.04, 0.2]), 0.05).tolist()
    [True, True, False]
    """
    return np.asarray(log10p) <= _compute_log10_threshold(alpha)


def passes_fwe(log10p: np.ndarray, alpha: float) -> np.ndarray:
    """Apply Bonferroni's correction, for a family-wise error rate of `alpha`. NaN does not count as a test.

    >>> passes_fwe(np.log10([0.01, 0.04, 0.2]), 0.05).tolist()
    [True, False, False]
    """
    test_count = max(1, int(np.count_nonzero(~np.isnan(log10p))))
    return np.asarray(log10p) <= _compute_log10_threshold(alpha) - np.log10(test_count)


def passes_fdr(log10p: np.ndarray, alpha: float) -> np.ndarray:
    """Apply the Benjamini-Hochberg procedure, for a false discovery rate of `alpha`.

    >>> passes_fdr(np.log10([0.01, 0.03, 0.2]), 0.05).tolist()
    [True, True, False]
    """
    log10p = np.asarray(log10p)
    sorted_log10p = np.sort(log10p[~np.isnan(log10p)])
    test_count = len(sorted_log10p)
    thresholds = _compute_log10_threshold(alpha) + np.log10(np.arange(1, test_count + 1) / max(1, test_count))
    return log10p <= thresholds[sorted_log10p <= thresholds].max(initial=-np.inf)


def _compute_log10_threshold(alpha: float) -> float:
    if not 0 <= alpha <= 1:
        raise SparkfsError(f"The error rate alpha must be between 0 and 1, such as 0.05; got {alpha!r}.")
    return float(np.log10(alpha)) + _LOG10_TOLERANCE if alpha else -np.inf
