"""Each row's stratum, and the amounts that it adds to the channels of a count."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparkfs.aggregates.indexing import take_values

#: The sums kept for any set of rows, where w is a row's weight and y its centered continuous label.
WEIGHT, SQUARES, Y, YY = CHANNELS = range(4)  # w, w^2, w y, w y^2
ROW_COUNT = len(CHANNELS)  # an extra channel, only in the sparse counts of a weighted categorical
_MAX_COMPARED_STRATA = 3  # up to this count, a comparison with each stratum is faster than a sort


class CountLayout(NamedTuple):
    """The strata and channels of a count. A stratum is a class, or a label bin, within a group."""

    strata: int = 1
    weighted: bool = False
    continuous: bool = False
    has_row_count: bool = False

    @property
    def depth(self) -> int:
        """The number of channels in a contingency table: WEIGHT, and SQUARES if rows are weighted."""
        return 2 if self.weighted else 1

    @property
    def channels(self) -> list[int]:
        channels = list(range(self.depth))
        if self.continuous:
            channels += [Y, YY]
        if self.has_row_count:
            channels.append(ROW_COUNT)
        return channels


class RowRuns:
    """A partition of rows into consecutive runs, with the per-run sums that all features share."""

    def __init__(self, starts: np.ndarray, row_count: int, amounts: dict[int, np.ndarray]) -> None:
        self.starts = starts
        self.amounts = amounts
        self.lengths = np.append(starts[1:], row_count) - starts
        weight = np.add.reduceat(amounts[WEIGHT], starts) if WEIGHT in amounts else self.lengths
        self.totals = np.zeros((len(CHANNELS), *weight.shape))
        self.totals[WEIGHT] = self.totals[SQUARES] = weight
        for channel in amounts.keys() - {WEIGHT}:
            self.totals[channel] = np.add.reduceat(amounts[channel], starts)
        self.divisor = np.where(weight > 0, weight, 1.0)

    @cached_property
    def slices(self) -> list[slice]:
        return list(map(slice, self.starts.tolist(), (self.starts + self.lengths).tolist()))


@dataclass(frozen=True)
class StratifiedRows:
    """Each row's stratum, and its amount in each channel. Without a WEIGHT channel, every weight is 1."""

    layout: CountLayout
    stratum: np.ndarray
    amounts: dict[int, np.ndarray]

    @classmethod
    def from_totals(cls, layout: CountLayout, totals: np.ndarray) -> StratifiedRows:
        """Build one row for each non-empty stratum of `totals`, a (channels, strata) array."""
        strata = np.flatnonzero(totals[WEIGHT])
        return cls(layout, strata, {channel: totals[channel, strata] for channel in layout.channels})

    def __len__(self) -> int:
        return len(self.stratum)

    def take(self, indices: np.ndarray) -> StratifiedRows:
        return StratifiedRows(
            self.layout,
            take_values(self.stratum, indices),
            {channel: take_values(amount, indices) for channel, amount in self.amounts.items()},
        )

    def cast_to_float(self) -> StratifiedRows:
        """Return the rows with amounts as doubles. `SparseCounts` may store them as narrow integers."""
        amounts = {channel: amount.astype(float) for channel, amount in self.amounts.items()}
        return StratifiedRows(self.layout, self.stratum, amounts)

    @cached_property
    def sorted_by_stratum(self) -> tuple[np.ndarray, StratifiedRows]:
        """The stable order that sorts the rows by stratum, and the rows in that order."""
        if self.layout.strata > _MAX_COMPARED_STRATA:
            order = radix_argsort(self.stratum)
        else:
            strata = range(self.layout.strata)
            order = np.concatenate([(self.stratum == stratum).nonzero()[0] for stratum in strata])
        return order, self.take(order)

    @cached_property
    def runs(self) -> tuple[np.ndarray, RowRuns]:
        """The non-empty strata and their runs. The rows must be sorted by stratum."""
        bounds = np.searchsorted(self.stratum, np.arange(self.layout.strata + 1))
        strata = np.flatnonzero(np.diff(bounds))
        return strata, RowRuns(bounds[strata], len(self), self.amounts)

    @cached_property
    def run_slices(self) -> list[tuple[int, slice]]:
        """Each stratum of `runs`, with the slice of its rows."""
        strata, runs = self.runs
        return list(zip(strata.tolist(), runs.slices, strict=True))

    def sum_channel(self, channel: int, cells: np.ndarray, cell_count: int) -> np.ndarray:
        """Sum one channel by cell, where `cells` holds each row's cell."""
        return np.bincount(cells, self.amounts.get(channel), cell_count)

    def sum_channels(self, cells: np.ndarray | int = 0, cell_count: int = 1) -> np.ndarray:
        """Sum every channel by cell and stratum, as a (cells, channels, strata) array."""
        stratum_count = self.layout.strata
        flat_cells = np.multiply(cells, stratum_count, dtype=np.intp) + self.stratum
        sums = np.zeros((cell_count, len(CHANNELS), stratum_count))
        flat_count, shape = cell_count * stratum_count, (cell_count, stratum_count)
        for channel in self.layout._replace(has_row_count=False).channels:
            sums[:, channel] = self.sum_channel(channel, flat_cells, flat_count).reshape(shape)
        if not self.layout.weighted:
            sums[:, SQUARES] = sums[:, WEIGHT]
        return sums


def radix_argsort(codes: np.ndarray) -> np.ndarray:
    """Return the stable sort order of integers below 2^16, which NumPy finds in linear time."""
    return np.argsort(codes.astype(np.uint16), kind="stable")


def downcast_integers(values: np.ndarray) -> np.ndarray:
    """Cast non-negative integers to the narrowest type that holds them."""
    maximum = int(values.max(initial=0))
    return values.astype(np.min_scalar_type(maximum) if maximum < 2**32 else np.int64)


def scatter_strata(sums: np.ndarray, stratum_indices: np.ndarray, stratum_count: int) -> np.ndarray:
    """Copy the last axis of `sums` to `stratum_indices` of a zero array with `stratum_count` strata."""
    expanded = np.zeros((*sums.shape[:-1], stratum_count), sums.dtype)
    expanded[..., stratum_indices] = sums
    return expanded
