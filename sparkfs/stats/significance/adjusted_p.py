"""P-values adjusted for multiple testing, as base-10 logarithms. NaN does not count as a test."""

from __future__ import annotations

import numpy as np


def adjust_benjamini_hochberg(log10p: np.ndarray, family: np.ndarray) -> np.ndarray:
    """Compute the q-value of each of `log10p`, which are among the log10 p-values in `family`.

    >>> log10p = np.log10([0.01, 0.04, 0.03, np.nan])
    >>> (10 ** adjust_benjamini_hochberg(log10p, log10p)).round(3).tolist()
    [0.03, 0.04, 0.04, nan]
    """
    ordered = np.sort(family[~np.isnan(family)])
    scaled = ordered + np.log10(len(ordered) / np.arange(1, len(ordered) + 1))
    log10q = np.minimum.accumulate(scaled[::-1])[::-1]
    return np.append(log10q, np.nan)[np.searchsorted(ordered, log10p)]  # NaN sorts last


def adjust_bonferroni(log10p: np.ndarray, family: np.ndarray) -> np.ndarray:
    """Multiply each of `log10p` by the number of tests in `family`, up to a p-value of 1."""
    test_count = max(int(np.count_nonzero(~np.isnan(family))), 1)
    return np.minimum(log10p + np.log10(test_count), 0.0)
