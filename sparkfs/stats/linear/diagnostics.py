"""Detect the features whose association with the label a linear model cannot use."""

import pandas as pd

_MAX_LOG10P = -6
_MIN_SPEARMAN = 0.1
_MAX_PEARSON_PER_SPEARMAN = 1 / 3
_MAX_LISTED_FEATURES = 5


def describe_nonlinear_rejects(scores: pd.DataFrame) -> list[str]:
    """Return a warning for the rejected features in `scores` that correlate with the label only in rank."""
    spearman = scores["spearman"].abs()
    pearson = scores["pearson"].abs()
    is_monotone = (scores["log10p"] < _MAX_LOG10P) & (spearman >= _MIN_SPEARMAN)
    is_nonlinear = pearson < _MAX_PEARSON_PER_SPEARMAN * spearman
    names = spearman[is_monotone & is_nonlinear].nlargest(_MAX_LISTED_FEATURES).index
    if names.empty:
        return []
    listed = ", ".join(
        f"{name!r} (Spearman {spearman[name]:.2f}, Pearson {pearson[name]:.2f})" for name in names
    )
    return [
        f"Extreme values of the feature or the label hide these from a linear model: {listed}. "
        "Correct those values or take logarithms, or use AutoSelector."
    ]
