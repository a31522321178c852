"""Formatting that the reasons in `summary()` and the warnings share."""

from collections.abc import Sequence
from math import isnan

#: A selector that may have millions of candidates formats per-feature statistics for this many leading ones.
#: The others share a reason that has only the threshold.
MAX_DETAILED_REASONS = 10_000
_MIN_LOG10P = -300


def format_p_value(log10p: float, symbol: str = "p") -> str:
    """Format a p-value or a q-value, given its base-10 logarithm.

    >>> format_p_value(-2), format_p_value(-5000, "q")
    ('p = 0.01', 'q < 1e-300')
    """
    if isnan(log10p):
        return f"{symbol} undefined"
    if log10p <= _MIN_LOG10P:
        return f"{symbol} < 1e{_MIN_LOG10P}"
    return f"{symbol} = {10**log10p:.2g}"


def format_names(names: Sequence[str], max_count: int = 5) -> str:
    """Quote the first `max_count` names, and count the others.

    >>> format_names(list("abcd"), max_count=2)
    "'a', 'b' and 2 more"
    """
    listed = ", ".join(map(repr, names[:max_count]))
    unlisted_count = len(names) - max_count
    return f"{listed} and {unlisted_count:,} more" if unlisted_count > 0 else listed
