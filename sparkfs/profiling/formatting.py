"""Convert batch values, which are text or doubles, to their column's type, and format them for display."""

from __future__ import annotations

from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from math import ceil, inf, isfinite
from typing import Any

import numpy as np

from sparkfs.aggregates.feature import Feature

_MIN_SIGNIFICANT_DIGITS = 4  # the digits before the decimal point are always kept


def decode_value(feature: Feature, value: Any) -> Any:
    """Convert a batch value to the Python type of its column. Timestamps become naive datetimes in UTC."""
    if value is None or (isinstance(value, float) and not isfinite(value)):
        return value
    if feature.dtype == "boolean":
        return bool(value)
    if feature.is_wide_decimal and isinstance(value, str):
        return _parse_decimal(value)
    if feature.is_integer and (isinstance(value, str) or float(value).is_integer()):
        return int(value)
    try:
        if feature.dtype == "date":
            return date(1970, 1, 1) + timedelta(days=ceil(value))
        if feature.dtype.startswith("timestamp"):
            return datetime(1970, 1, 1) + timedelta(seconds=value)
    except OverflowError:  # outside the range of datetime
        return value
    return value


def _parse_decimal(text: str) -> float | int | Decimal:
    """Return a float if it prints as the same number, else an int or a Decimal."""
    exact = Decimal(text)
    if abs(exact) < 2**53 and Decimal(repr(float(text))) == exact:
        return float(text)
    return exact if "." in text else int(text)


def format_value(feature: Feature, value: float) -> str:
    """Return the shortest text that is exact in the column's type."""
    if feature.dtype == "float" and abs(value) < 1e38 and float(np.float32(value)) == value:
        value = float(str(np.float32(value)))
    return str(decode_value(feature, value)).removesuffix(".0")


def format_interval_labels(feature: Feature, edges: list[float]) -> list[str]:
    """Return a `[low, high)` label for each bin, with the fewest digits that keep the edges exact."""
    bounds = ["-inf", *(format_value(feature, edge) for edge in edges), "inf"]
    return [f"[{low}, {high})" for low, high in pairwise(bounds)]


def format_rounded_labels(feature: Feature, edges: list[float]) -> dict[str, str]:
    """Map each exact bin label to a rounded one. No edge moves by more than 1% of an adjacent bin's width."""
    if feature.type_family in ("date", "timestamp"):
        return {}
    widths = [inf, *(high - low for low, high in pairwise(edges)), inf]
    rounded_edges = [
        _round_within_tolerance(edge, min(adjacent_widths) / 100)
        for edge, adjacent_widths in zip(edges, pairwise(widths), strict=False)
    ]
    exact_labels = format_interval_labels(feature, edges)
    return dict(zip(exact_labels, format_interval_labels(feature, rounded_edges), strict=True))


def _round_within_tolerance(value: float, tolerance: float) -> float:
    """Round `value` to the fewest significant digits that change it by at most `tolerance`."""
    integer_digits = len(f"{abs(value):.0f}")
    for digits in range(max(integer_digits, _MIN_SIGNIFICANT_DIGITS), 17):
        rounded = float(f"{value:.{digits}g}")
        if abs(rounded - value) <= tolerance:
            return rounded
    return value
