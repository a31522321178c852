"""Weighted sums of products between two sets of encoded columns, which can be moved to any origin.

A numeric feature x is encoded as z = x - origin, and as 0 where it is missing or infinite. With the origin at
the mean, z is the centered, mean-imputed column. An indicator is the 0/1 column of a level or of a feature's
missing values.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

Indicator = tuple[int, Any]  # a feature's index, and one of its levels or None for missing values


@dataclass(frozen=True, eq=False)
class ProductAxis:
    """Encoded columns, in this order: the constant 1, the numeric features, and the observed indicators."""

    numeric_features: tuple[int, ...]  # feature indices
    origin: np.ndarray  # each numeric feature's weighted mean, up to rounding
    present_weight: np.ndarray  # the weight of the rows in which each numeric feature is present
    indicators: tuple[Indicator, ...] = ()
    high_cardinality: frozenset[int] = frozenset()  # categoricals with too many levels, and so no indicators

    def __len__(self) -> int:
        return self.first_indicator + len(self.indicators)

    @property
    def first_indicator(self) -> int:
        """The position of the first indicator."""
        return 1 + len(self.numeric_features)

    @cached_property
    def numeric_positions(self) -> dict[int, int]:
        return {feature: position for position, feature in enumerate(self.numeric_features, 1)}

    @cached_property
    def indicator_positions(self) -> dict[Indicator, int]:
        positions = enumerate(self.indicators, self.first_indicator)
        return {indicator: position for position, indicator in positions}

    @cached_property
    def incomplete_indices(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the `numeric_features` with missing values, and their indicators' positions."""
        pairs = [
            (self.numeric_positions[feature] - 1, position)
            for (feature, _), position in self.indicator_positions.items()
            if feature in self.numeric_positions
        ]
        numeric_indices, indicator_positions = np.array(pairs, np.intp).reshape(-1, 2).T
        return numeric_indices, indicator_positions

    def union(self, other: ProductAxis, max_levels: int) -> ProductAxis:
        """Return the axis for the rows of both axes. A feature with over `max_levels` levels is dropped."""
        weight = self.present_weight + other.present_weight
        fraction = other.present_weight / np.where(weight > 0, weight, 1.0)
        mean = self.origin + (other.origin - self.origin) * fraction
        origin = np.where(self.present_weight > 0, mean, other.origin)
        indicators = {*self.indicators, *other.indicators}
        level_counts = Counter(feature for feature, level in indicators if level is not None)
        over_limit = {feature for feature, count in level_counts.items() if count > max_levels}
        high_cardinality = self.high_cardinality | other.high_cardinality | over_limit
        kept = sort_indicators(indicator for indicator in indicators if indicator[0] not in high_cardinality)
        return ProductAxis(self.numeric_features, origin, weight, kept, high_cardinality)


def sort_indicators(indicators: Iterable[Indicator]) -> tuple[Indicator, ...]:
    """Sort indicators by feature and then by level, with missing values last."""
    return tuple(sorted(indicators, key=lambda indicator: (indicator[0], indicator[1] is None, indicator[1])))


@dataclass
class CrossProducts:
    """`sums[i, j]` is the weighted sum of column i of the axis `rows` times column j of `columns`."""

    rows: ProductAxis
    columns: ProductAxis
    sums: np.ndarray
    #: For pairwise-complete statistics, the sums of w z^2 * indicator: first for the numeric features of
    #: `rows` by the indicators of `columns`, and then the reverse.
    squares: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def zeros(cls, rows: ProductAxis, columns: ProductAxis, with_squares: bool) -> CrossProducts:
        squares = None
        if with_squares:
            squares = (
                np.zeros((len(rows.numeric_features), len(columns.indicators))),
                np.zeros((len(columns.numeric_features), len(rows.indicators))),
            )
        return cls(rows, columns, np.zeros((len(rows), len(columns))), squares)

    @property
    def nbytes(self) -> int:
        return self.sums.nbytes + sum(array.nbytes for array in self.squares or ())

    def move_to(self, rows: ProductAxis, columns: ProductAxis) -> None:
        """Convert the sums, in place, to the origins and indicators of these axes."""
        # `replace` copies an axis without its cached properties, which would otherwise be pickled.
        rows, columns = replace(rows), replace(columns)
        self._align_indicators(rows, columns)
        shifts = [
            np.where(old.present_weight > 0, old.origin - new.origin, 0.0)
            for old, new in ((self.rows, rows), (self.columns, columns))
        ]
        sides = ((self.sums, rows, columns), (self.sums.T, columns, rows))
        for side, (sums, axis, other_axis) in enumerate(sides):
            shift = shifts[side]
            if not shift.any():
                continue
            incomplete, missing_positions = axis.incomplete_indices
            increment = shift[:, None] * sums[0]  # z increases by the shift wherever it is present
            increment[incomplete] = shift[incomplete, None] * (sums[0] - sums[missing_positions])
            numeric = slice(1, axis.first_indicator)
            indicators = slice(other_axis.first_indicator, None)
            if self.squares is not None:
                squares = self.squares[side]
                squares += shift[:, None] * (2 * sums[numeric, indicators] + increment[:, indicators])
            sums[numeric] += increment
        self.rows, self.columns = replace(rows), replace(columns)

    def merge(self, other: CrossProducts, max_levels: int) -> None:
        rows = self.rows.union(other.rows, max_levels)
        columns = self.columns.union(other.columns, max_levels)
        self.move_to(rows, columns)
        other.move_to(rows, columns)
        self.sums += other.sums
        for squares, other_squares in zip(self.squares or (), other.squares or (), strict=True):
            squares += other_squares

    def _align_indicators(self, rows: ProductAxis, columns: ProductAxis) -> None:
        """Reindex the sums to the indicators of these axes. A new indicator has zero sums."""
        if rows.indicators == self.rows.indicators and columns.indicators == self.columns.indicators:
            return
        old_rows, new_rows = _find_shared_positions(self.rows, rows)
        old_columns, new_columns = _find_shared_positions(self.columns, columns)
        aligned = CrossProducts.zeros(rows, columns, self.squares is not None)
        aligned.sums[np.ix_(new_rows, new_columns)] = self.sums[np.ix_(old_rows, old_columns)]
        if self.squares is not None and aligned.squares is not None:
            sides = (
                (columns.first_indicator, old_columns, new_columns),
                (rows.first_indicator, old_rows, new_rows),
            )
            for side, (start, old, new) in enumerate(sides):
                aligned.squares[side][:, new[start:] - start] = self.squares[side][:, old[start:] - start]
        self.sums, self.squares = aligned.sums, aligned.squares


def _find_shared_positions(old: ProductAxis, new: ProductAxis) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions, in each axis, of the columns that both have."""
    pairs = [(position, position) for position in range(old.first_indicator)]
    for indicator, position in old.indicator_positions.items():
        if indicator in new.indicator_positions:
            pairs.append((position, new.indicator_positions[indicator]))
    old_positions, new_positions = np.array(pairs, np.intp).T
    return old_positions, new_positions
