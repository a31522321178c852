"""Count pairs of features in as few passes as memory allows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement, product
from math import prod
from typing import NamedTuple

import numpy as np

from sparkfs.aggregates.pairwise.counts import PairCounts, PairCountSpec, Tile
from sparkfs.errors import SparkfsError
from sparkfs.profiling.labeled_dataset import LabeledDataset
from sparkfs.profiling.pairs.codebook import Codebook, CoderGroup

#: The maximum size of one pass's tables, in each task and on the driver.
PASS_BYTES = 96_000_000
_TILE_CELLS = 1 << 20
_MAX_GROUP_CODES = 384
_MAX_CELLS_PER_CHUNK = 1 << 18
_RELATIVE_ROUNDING = 1e-12  # of a sum of weights


class PairTables(NamedTuple):
    """The joint tables of some pairs. Pairs are the last axis, which makes sums over the others fast."""

    first: np.ndarray  # indices in the codebook
    second: np.ndarray
    counts: np.ndarray  # (first's codes, second's codes, classes, pairs)
    squares: np.ndarray | None  # the sums of squared weights, if requested and the data is weighted


class PairCounter:
    """Counts the joint tables of pairs of a codebook's features.

    Without `by_class` the tables have one class. With `squares` they include the sums of squared weights,
    which tests of weighted data need.
    """

    def __init__(
        self, labeled_data: LabeledDataset, codebook: Codebook, by_class: bool, squares: bool = False
    ) -> None:
        self._labeled_data = labeled_data
        self._codebook = codebook
        target = labeled_data.target
        weight_powers: tuple[int, ...] = (0,)
        if target.weight is not None:
            weight_powers = (1, 2) if squares else (1,)
        class_count = target.class_count if by_class else 1
        self._spec = PairCountSpec(class_count, weight_powers, labeled_data.label_summary.row_count)
        self._max_tile_cells = _TILE_CELLS // class_count
        self._max_group_codes = min(int(self._max_tile_cells**0.5), _MAX_GROUP_CODES)
        widest = int(codebook.widths.argmax())
        max_codes = codebook.widths[widest] - 1
        if self.estimate_pair_bytes(max_codes, max_codes) > PASS_BYTES / 4:
            raise SparkfsError(
                f"{codebook.features[widest].name!r} has {codebook.tables.lengths[widest]:,} bins or levels, "
                f"too many to count in pairs for each of {class_count:,} classes. "
                "Use fewer bins, or exclude it."
            )

    def estimate_pair_bytes(self, first_codes: float, second_codes: float) -> float:
        """Return the memory needed to pair two sets of features with these totals of non-zero codes."""
        cell_bytes = self._spec.classes * len(self._spec.powers) * self._spec.dtype.itemsize
        return float(first_codes) * float(second_codes) * cell_bytes

    def count_pairs_within(self, members: np.ndarray) -> Iterator[PairTables]:
        """Count each unordered pair of `members` once."""
        groups = self._codebook.build_groups(members, self._max_group_codes)
        return self._count_tiles(groups, list(combinations_with_replacement(range(len(groups)), 2)))

    def count_pairs_between(
        self, first_members: np.ndarray, second_members: np.ndarray
    ) -> Iterator[PairTables]:
        """Count each of `first_members`, which should be the smaller set, with each of `second_members`."""
        first_groups = self._codebook.build_groups(first_members, self._max_group_codes)
        max_first_codes = max(len(group.coder) * (group.coder.width - 1) for group in first_groups)
        max_sparse_codes = self._max_tile_cells // max_first_codes
        second_groups = self._codebook.build_groups(second_members, self._max_group_codes, max_sparse_codes)
        groups = first_groups + second_groups
        tiles = product(range(len(first_groups)), range(len(first_groups), len(groups)))
        return self._count_tiles(groups, list(tiles))

    def _count_tiles(self, groups: Sequence[CoderGroup], tiles: Sequence[Tile]) -> Iterator[PairTables]:
        """Scan for `tiles`, each a pair of indices in `groups`, and yield their tables."""
        for pass_tiles in self._split_into_passes(groups, tiles):
            coders = {index: groups[index].coder for tile in pass_tiles for index in tile}
            features = list(dict.fromkeys(feature for coder in coders.values() for feature in coder.features))
            aggregate = PairCounts(coders, pass_tiles, self._spec)
            counts = self._labeled_data.scan(aggregate, features, "Counting pairs").counts
            for tile_index, (first, second) in enumerate(pass_tiles):
                yield from expand_tile(counts.pop(tile_index), groups[first], groups[second])

    def _split_into_passes(self, groups: Sequence[CoderGroup], tiles: Sequence[Tile]) -> Iterator[list[Tile]]:
        """Split `tiles` into consecutive runs of at most `PASS_BYTES`."""
        pass_tiles: list[Tile] = []
        pass_bytes = 0
        for first, second in tiles:
            tile_bytes = self._spec.get_tile_nbytes(groups[first].coder, groups[second].coder)
            if pass_tiles and pass_bytes + tile_bytes > PASS_BYTES:
                yield pass_tiles
                pass_tiles = []
                pass_bytes = 0
            pass_tiles.append((first, second))
            pass_bytes += tile_bytes
        if pass_tiles:
            yield pass_tiles


def expand_tile(tile: np.ndarray, first: CoderGroup, second: CoderGroup) -> Iterator[PairTables]:
    """Yield the complete tables of a tile in chunks. A tile omits code 0, which follows from the margins."""
    channel_count, class_count, first_codes, first_size, second_codes, second_size = tile.shape
    first_margins = first.margins[:channel_count]
    second_margins = second.margins[:channel_count]
    if class_count == 1:
        first_margins = first_margins.sum(axis=2, keepdims=True)
        second_margins = second_margins.sum(axis=2, keepdims=True)
    table_shape = first_codes + 1, second_codes + 1, class_count
    chunk_size = max(_MAX_CELLS_PER_CHUNK // (prod(table_shape) * second_size), 1)
    for start in range(0, first_size, chunk_size):
        chunk = slice(start, start + chunk_size)
        members = first.members[chunk]
        tables = np.empty((channel_count, *table_shape, len(members), second_size))
        tables[:, 1:, 1:] = tile[:, :, :, chunk].transpose(0, 2, 4, 1, 3, 5)
        tables[:, 1:, 0] = first_margins[:, 1:, :, chunk, None] - tables[:, 1:, 1:].sum(axis=2)
        tables[:, 0] = second_margins[:, :, :, None] - tables[:, 1:].sum(axis=1)
        if tile.dtype == float:
            # Zero the derived cells that hold only rounding error, and keep the others positive.
            tolerance = _RELATIVE_ROUNDING * second_margins[..., :1, None].sum(axis=1, keepdims=True)
            for derived in (tables[:, 0], tables[:, :, 0]):
                derived *= derived[0] > tolerance[0]
                np.maximum(derived, tolerance * (derived[0] > 0), out=derived)
        tables = tables.reshape(channel_count, *table_shape, -1)
        first_members = np.repeat(members, second_size)
        second_members = np.tile(second.members, len(members))
        if first is second:
            unique_pairs = np.flatnonzero(first_members < second_members)
            first_members = first_members[unique_pairs]
            second_members = second_members[unique_pairs]
            tables = tables.take(unique_pairs, axis=-1)
        if len(first_members):
            squared_weights = tables[1] if channel_count > 1 else None
            yield PairTables(first_members, second_members, tables[0], squared_weights)
