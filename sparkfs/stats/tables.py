"""The contingency tables of many features, stacked so that one NumPy call processes them all."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from sparkfs.aggregates.indexing import expand_ranges

# Processing this many cells at a time keeps temporaries in the CPU cache, and bounds memory.
BLOCK_CELLS = 1 << 16


def divide_or_zero(
    numerator: np.ndarray | np.number | float, denominator: np.ndarray | np.number
) -> np.ndarray:
    """Divide by a non-negative `denominator`, and return 0 where it is 0."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def sum_each_row(matrix: np.ndarray) -> np.ndarray:
    """Sum each row of `matrix`. With few columns this is much faster than `sum(axis=1)`."""
    return matrix @ np.ones(matrix.shape[1])


def compute_effective_size(weight: np.ndarray, squared_weight: np.ndarray | None) -> np.ndarray:
    """Compute Kish's effective sample size from the sums of the weights and of the squared weights."""
    return weight if squared_weight is None else weight * divide_or_zero(weight, squared_weight)


def iter_row_slices(row_count: int, column_count: int) -> Iterator[slice]:
    """Yield slices that split the rows of a matrix into blocks of about `BLOCK_CELLS` cells."""
    block_size = max(1, BLOCK_CELLS // max(1, column_count))
    return (slice(start, start + block_size) for start in range(0, row_count, block_size))


def compute_offsets(lengths: np.ndarray | Sequence[int]) -> np.ndarray:
    """Return the start of each consecutive segment of the given `lengths`, and the end of the last."""
    offsets = np.zeros(len(lengths) + 1, dtype=np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


@dataclass(frozen=True, eq=False)
class ContingencyTables:
    """A table per feature, with a row per bin or level and a column per class.

    Feature `i` has rows `starts[i]:starts[i + 1]` of `counts`, at least one. `squared_weights` holds the sums
    of squared weights, or is None without weights. Empty rows and classes are allowed, and change no score.
    `multiplicities` repeats each row that many times, for effect sizes estimated from a sample of rows.
    Totals are cached, so the arrays must not be mutated.

    >>> tables = ContingencyTables.stack([[[3, 1], [0, 4]], [[3, 5]]])
    >>> len(tables), tables.feature_indices.tolist(), tables.totals.tolist()
    (2, [0, 0, 1], [8.0, 8.0])
    """

    starts: np.ndarray
    counts: np.ndarray
    squared_weights: np.ndarray | None = None
    multiplicities: np.ndarray | None = None

    @classmethod
    def stack(
        cls, counts: Sequence[np.ndarray], squared_weights: Sequence[np.ndarray] | None = None
    ) -> ContingencyTables:
        """Stack one table per feature. All must have the same classes."""
        if not len(counts):
            return cls(compute_offsets([]), np.zeros((0, 1)))
        return cls(
            compute_offsets([len(table) for table in counts]),
            np.concatenate(counts, dtype=np.float64),
            None if squared_weights is None else np.concatenate(squared_weights, dtype=np.float64),
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def channels(self) -> list[np.ndarray]:
        """`counts`, followed by `squared_weights` if the tables are weighted."""
        return [self.counts] if self.squared_weights is None else [self.counts, self.squared_weights]

    @cached_property
    def lengths(self) -> np.ndarray:
        """The number of table rows of each feature."""
        return np.diff(self.starts)

    @cached_property
    def feature_indices(self) -> np.ndarray:
        """The feature index of each table row."""
        return self.broadcast_to_rows(np.arange(len(self)))

    @cached_property
    def row_totals(self) -> np.ndarray:
        """The weight in each table row."""
        return sum_each_row(self.counts)

    @cached_property
    def class_totals(self) -> np.ndarray:
        """The weight in each class, per feature."""
        return self.sum_by_feature(self.counts)

    @cached_property
    def totals(self) -> np.ndarray:
        """The weight in each table."""
        return sum_each_row(self.class_totals)

    @cached_property
    def class_shares(self) -> np.ndarray:
        """The share of each class, per feature."""
        return divide_or_zero(self.class_totals, self.totals[:, None])

    @cached_property
    def effective_row_counts(self) -> np.ndarray:
        """Kish's effective number of data rows in each table."""
        if self.squared_weights is None:
            return self.totals
        return compute_effective_size(self.totals, self.sum_by_feature(sum_each_row(self.squared_weights)))

    @cached_property
    def occupied_shape(self) -> tuple[np.ndarray, np.ndarray]:
        """The number of non-empty rows, and of non-empty classes, in each table."""
        return self.sum_by_feature((self.row_totals > 0).astype(float)), sum_each_row(self.class_totals > 0)

    @cached_property
    def dof(self) -> np.ndarray:
        """The degrees of freedom of each table."""
        row_counts, class_counts = self.occupied_shape
        return np.maximum(row_counts - 1, 0) * np.maximum(class_counts - 1, 0)

    def sum_by_feature(self, values: np.ndarray) -> np.ndarray:
        """Sum per-row `values` within each feature."""
        if self.multiplicities is not None:
            values = (values.T * self.multiplicities).T
        if values.ndim == 2 and values.size > BLOCK_CELLS * len(self) > 0 and values.shape[1] > 16:
            # reduceat processes one column at a time, which is slow on large tables with many classes.
            return np.array([values[start:stop].sum(axis=0) for start, stop in pairwise(self.starts)])
        return np.add.reduceat(values, self.starts[:-1], axis=0)

    def max_by_feature(self, values: np.ndarray) -> np.ndarray:
        """Return the maximum of per-row `values` within each feature."""
        return np.maximum.reduceat(values, self.starts[:-1], axis=0)

    def broadcast_to_rows(self, values: np.ndarray) -> np.ndarray:
        """Repeat per-feature `values` for each of the feature's rows."""
        return np.repeat(values, self.lengths, axis=0)

    def normalize_by_feature(self, values: np.ndarray) -> np.ndarray:
        """Divide per-row `values` by their sum within each feature."""
        return values * self.broadcast_to_rows(divide_or_zero(1.0, self.sum_by_feature(values)))

    def cumsum_by_feature(self, shares: np.ndarray) -> np.ndarray:
        """Compute the cumulative sums of per-row `shares` within each feature."""
        first_rows = self.starts[:-1]
        sums = shares.copy()
        # Subtracting the previous feature's total keeps the sums small, so later features lose no precision.
        sums[first_rows[1:]] -= self.sum_by_feature(shares)[:-1]
        np.cumsum(sums, out=sums)
        sums -= self.broadcast_to_rows(sums[first_rows] - shares[first_rows])
        return sums

    def merge_rows(self, is_bin_start: np.ndarray) -> ContingencyTables:
        """Sum adjacent rows into bins. `is_bin_start` is True at each bin's first row."""
        first_rows = np.flatnonzero(is_bin_start)
        channels = (np.add.reduceat(channel, first_rows, axis=0) for channel in self.channels)
        return ContingencyTables(np.searchsorted(first_rows, self.starts), *channels)

    def remove_class_weights(self) -> ContingencyTables:
        """Rescale each class to its effective size, which cancels weights that only balance the classes."""
        if self.squared_weights is None:
            return self
        class_scales = divide_or_zero(self.class_totals, self.sum_by_feature(self.squared_weights))
        scale = self.broadcast_to_rows(class_scales)
        return ContingencyTables(
            self.starts, self.counts * scale, self.squared_weights * scale * scale, self.multiplicities
        )

    def take(self, features: np.ndarray) -> ContingencyTables:
        """Return the tables at the indices in `features`."""
        if len(features) == len(self) and np.array_equal(features, np.arange(len(self))):
            return self
        rows = expand_ranges(self.starts[features], self.lengths[features])
        return ContingencyTables(
            compute_offsets(self.lengths[features]),
            self.counts.take(rows, axis=0),
            None if self.squared_weights is None else self.squared_weights.take(rows, axis=0),
            None if self.multiplicities is None else self.multiplicities[rows],
        )

    def iter_blocks(self) -> Iterator[tuple[slice, slice, ContingencyTables]]:
        """Split the stack between features, and yield each block's feature slice, row slice and tables."""
        block_size = max(1, BLOCK_CELLS // max(1, self.counts.shape[1]))
        first_features = np.searchsorted(self.starts, np.arange(0, len(self.counts), block_size))
        for start, stop in pairwise(np.unique(np.append(first_features, len(self)))):
            rows = slice(self.starts[start], self.starts[stop])
            block = ContingencyTables(
                self.starts[start : stop + 1] - rows.start,
                self.counts[rows],
                None if self.squared_weights is None else self.squared_weights[rows],
                None if self.multiplicities is None else self.multiplicities[rows],
            )
            yield slice(start, stop), rows, block
