"""The bins and levels on which pairs of features are counted, taken from a profile."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import ceil, isqrt
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.indexing import expand_ranges
from sparkfs.aggregates.pairwise.coders import (
    ClusterCoder,
    Coder,
    LevelClusters,
    LevelCoder,
    NumberCoder,
    SlotCoder,
    find_zero_bins,
)
from sparkfs.messages import format_names
from sparkfs.profiling.binning import DEFAULT_BINS, BinnedCounts, bin_histograms, build_class_tables
from sparkfs.profiling.feature_table import FeatureTable
from sparkfs.profiling.scored_summaries import ScoredSummaries
from sparkfs.profiling.summaries import HistogramBlock
from sparkfs.stats.tables import compute_offsets

_ROWS_PER_LEVEL = 300
_MIN_LEVEL_LIMIT = 12
_MAX_LEVEL_CELLS = 600_000  # in the table of two categoricals by class
_MAX_SPARSE_DENSITY = 0.1  # a slot with a smaller share of its rows outside the bin of 0 is counted sparsely
_MAX_UNPADDED_WIDTH = 12  # wider features are padded to a multiple of 8, so that more of them share a coder

# The kinds of coder. The sparse slots of the i-th vector column that has any are of kind `_FIRST_SPARSE + i`.
_CLUSTERED, _NUMERIC, _CATEGORICAL, _FIRST_SPARSE = range(-1, 3)


def compute_level_limit(profile: ScoredSummaries, max_levels: int) -> int:
    """Return the number of levels to keep in pair tables, whose chance association grows with their size."""
    limit_by_rows = max(profile.summaries.row_count // _ROWS_PER_LEVEL, _MIN_LEVEL_LIMIT)
    limit_by_memory = isqrt(_MAX_LEVEL_CELLS // profile.target.class_count)
    return min(limit_by_rows, limit_by_memory, max_levels)


def format_pooling_notes(pooled_names: Sequence[str], level_limit: int) -> list[str]:
    if not pooled_names:
        return []
    names = format_names(pooled_names)
    return [f"In pair tables, all but the {level_limit} most frequent levels of {names} were pooled."]


class ClusteredFeature(NamedTuple):
    clusters: LevelClusters
    counts: np.ndarray  # (codes, channels, classes)


class CoderGroup(NamedTuple):
    """Features that share a coder."""

    members: np.ndarray  # their indices in the codebook
    coder: Coder
    margins: np.ndarray  # (channels, codes, classes, members); the channels are weights and their squares


class _MarginalCounts(NamedTuple):
    """The concatenated tables and bin edges of some features."""

    members: np.ndarray  # their indices in the codebook
    lengths: np.ndarray  # the number of table rows of each
    counts: np.ndarray  # (rows, channels, strata)
    edge_counts: np.ndarray
    edges: np.ndarray


class Codebook:
    """A code for each bin or level of some features, and each feature's table against the label.

    Numeric features keep the profile's bins, unless `bins` is set: then those with more than `DEFAULT_BINS`
    distinct values get that many quantile bins. A categorical keeps its `max_levels` most frequent levels
    and pools the others, unless it is in `clustered`.
    """

    def __init__(
        self,
        profile: ScoredSummaries,
        features: Sequence[Feature],
        max_levels: int,
        bins: int | None = None,
        clustered: Mapping[str, ClusteredFeature] | None = None,
    ) -> None:
        self._clustered = clustered or {}
        self.features = features
        self.pooled_feature_names: list[str] = []
        self._special = profile.summaries.binning.special
        self._levels_by_member: dict[int, pa.Array] = {}
        parts = [*self._tabulate_numeric(profile, bins), *self._tabulate_categorical(profile, max_levels)]
        members, lengths, counts, edge_counts, edges = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(members)
        #: Row i of a feature's table is its code i. A sparse slot's coder rotates the bin of 0 to code 0.
        self.tables = build_class_tables(compute_offsets(lengths), counts, profile.target).take(order)
        self._edges = edges
        self._edge_starts = compute_offsets(edge_counts)[order]
        self._edge_counts = edge_counts[order]
        lengths = np.maximum(self.tables.lengths, 2)
        #: The number of codes of each feature, with padding.
        self.widths = np.where(lengths > _MAX_UNPADDED_WIDTH, (lengths + 7) // 8 * 8, lengths)
        self._coder_kinds = self._assign_coder_kinds()

    def __len__(self) -> int:
        return len(self.features)

    @property
    def is_sparse(self) -> np.ndarray:
        """Whether each feature is a vector slot that is mostly zero."""
        return self._coder_kinds >= _FIRST_SPARSE

    def build_groups(
        self, members: np.ndarray, max_codes: int, max_sparse_codes: int = 0
    ) -> list[CoderGroup]:
        """Partition `members` by coder kind and width, into groups of at most `max_codes` non-zero codes.

        Groups of sparse slots come last, and may hold `max_sparse_codes` if that is larger.
        """
        groups: list[CoderGroup] = []
        keys = self._coder_kinds[members] * (self.widths.max() + 1) + self.widths[members]
        for key in np.unique(keys):
            compatible = members[keys == key]
            is_sparse = self._coder_kinds[compatible[0]] >= _FIRST_SPARSE
            code_limit = max(max_codes, max_sparse_codes) if is_sparse else max_codes
            group_size = max(code_limit // (self.widths[compatible[0]] - 1), 1)
            groups += map(self._build_group, np.array_split(compatible, ceil(len(compatible) / group_size)))
        return groups

    def _tabulate_numeric(self, profile: ScoredSummaries, bins: int | None) -> Iterator[_MarginalCounts]:
        summaries, scores = profile.summaries, profile.unsorted_scores
        row_indices = scores.index.get_indexer([feature.name for feature in self.features])
        entry_indices = scores["entry_index"].to_numpy()[row_indices]
        slots = scores["slot"].to_numpy()[row_indices]
        keys = pd.Index(_pack_feature_keys(entry_indices, slots))
        for block in summaries.iter_blocks():
            members = keys.get_indexer(_pack_feature_keys(block.entry_indices, block.slots))
            is_rebinned = (block.histograms.distinct > DEFAULT_BINS) & (bins is not None)
            for rule, uses_rule in ((block.rule, ~is_rebinned), (bins, is_rebinned)):
                indices = np.flatnonzero(uses_rule & (members >= 0))
                if len(indices) and rule is not None:
                    binned = bin_histograms(
                        block.histograms, rule, profile.target, summaries.binning.min_share
                    )
                    yield _take_bins(binned, block, indices, members[indices])

    def _tabulate_categorical(self, profile: ScoredSummaries, max_levels: int) -> Iterator[_MarginalCounts]:
        for member, feature in enumerate(self.features):
            if not feature.is_categorical:
                continue
            if feature.name in self._clustered:
                counts = self._clustered[feature.name].counts
            else:
                levels, counts = _keep_frequent_levels(profile.build_feature_table(feature.name), max_levels)
                self._levels_by_member[member] = levels
                if len(counts) > len(levels):
                    self.pooled_feature_names.append(feature.name)
            yield _MarginalCounts(
                np.array([member]), np.array([len(counts)]), counts, np.zeros(1, int), np.empty(0)
            )

    def _assign_coder_kinds(self) -> np.ndarray:
        edge_members = np.repeat(np.arange(len(self)), self._edge_counts)
        is_nonpositive = self._edges[expand_ranges(self._edge_starts, self._edge_counts)] <= 0
        zero_rows = self.tables.starts[:-1] + np.bincount(edge_members[is_nonpositive], minlength=len(self))
        mostly_zero_mask = self.tables.row_totals[zero_rows] > (1 - _MAX_SPARSE_DENSITY) * self.tables.totals
        kinds = []
        sparse_kinds: dict[str, int] = {}  # by vector column
        for feature, is_mostly_zero in zip(self.features, mostly_zero_mask.tolist(), strict=True):
            if feature.is_categorical:
                kinds.append(_CLUSTERED if feature.name in self._clustered else _CATEGORICAL)
            elif is_mostly_zero and feature.slot is not None and feature.name not in self._special:
                kinds.append(sparse_kinds.setdefault(feature.column, _FIRST_SPARSE + len(sparse_kinds)))
            else:
                kinds.append(_NUMERIC)
        return np.array(kinds)

    def _build_group(self, members: np.ndarray) -> CoderGroup:
        kind = self._coder_kinds[members[0]]
        width = int(self.widths[members[0]])
        features = [self.features[member] for member in members.tolist()]
        tables = self.tables.take(members)
        edges = self._build_edge_matrix(members)
        codes = np.arange(len(tables.counts)) - tables.broadcast_to_rows(tables.starts[:-1])
        coder: Coder
        if kind == _CLUSTERED:
            coder = ClusterCoder([self._clustered[feature.name].clusters for feature in features], width)
        elif kind == _NUMERIC:
            special = [self._special.get(feature.name, ()) for feature in features]
            coder = NumberCoder(features, width, edges, tables.lengths - 1, special)
        elif kind == _CATEGORICAL:
            coder = LevelCoder(features, width, [self._levels_by_member[member] for member in members])
        else:
            slots = np.array([feature.slot for feature in features])
            coder = SlotCoder(features[0].column, slots, width, edges, tables.lengths - 1)
            codes = (codes - tables.broadcast_to_rows(find_zero_bins(edges))) % width
        margins = np.zeros((len(tables.channels), width, tables.counts.shape[1], len(members)))
        for margin, channel in zip(margins, tables.channels, strict=True):
            margin[codes, :, tables.feature_indices] = channel
        return CoderGroup(members, coder, margins)

    def _build_edge_matrix(self, members: np.ndarray) -> np.ndarray:
        """Return a row of bin edges for each member, padded with NaN."""
        edge_counts = self._edge_counts[members]
        is_edge = np.arange(edge_counts.max()) < edge_counts[:, None]
        edges = np.full(is_edge.shape, np.nan)
        edges[is_edge] = self._edges[expand_ranges(self._edge_starts[members], edge_counts)]
        return edges


def _pack_feature_keys(entry_indices: np.ndarray, slots: np.ndarray) -> np.ndarray:
    return (entry_indices.astype(np.int64) << 32) | (slots + 1)


def _take_bins(
    bins: BinnedCounts, block: HistogramBlock, indices: np.ndarray, members: np.ndarray
) -> _MarginalCounts:
    """Take the features at `indices` in `block`, without their rows for missing values where empty."""
    lengths = np.diff(bins.starts)
    edge_counts = lengths - block.histograms.unbinned_counts.shape[1] - 1
    edges = bins.edges[expand_ranges(compute_offsets(edge_counts)[indices], edge_counts[indices])]
    missing_rows = bins.starts[1:] - 1
    has_missing = bins.counts[missing_rows].any(axis=(1, 2))
    lengths = np.where(has_missing, lengths, lengths - 1)[indices]
    counts = bins.counts[expand_ranges(bins.starts[indices], lengths)]
    return _MarginalCounts(members, lengths, counts, edge_counts[indices], edges)


def _keep_frequent_levels(feature_table: FeatureTable, max_levels: int) -> tuple[pa.Array, np.ndarray]:
    """Return the most frequent levels, with null if it occurs, and their counts.

    If there are other levels, the counts have one more row, which pools them.
    """
    all_counts = np.stack(feature_table.table.channels, axis=1)
    levels = feature_table.get_most_frequent_levels(max_levels)
    row_indices = pc.index_in(levels, value_set=feature_table.levels).to_numpy()
    if all_counts[-1].any():
        levels = pa.concat_arrays([levels, pa.nulls(1, levels.type)])
        row_indices = np.concatenate([row_indices, [-1]])
    counts = all_counts[row_indices]
    pooled_counts = np.delete(all_counts, row_indices, axis=0).sum(axis=0, keepdims=True)
    if pooled_counts.any():
        counts = np.concatenate([counts, pooled_counts])
    return levels, counts
