"""The aggregate state of every feature of a profile, and its histograms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target import Target
from sparkfs.aggregates.univariate.grid import CELL_BUDGET
from sparkfs.aggregates.univariate.levels import LevelTable
from sparkfs.aggregates.univariate.numeric import Histograms, NumberSummary
from sparkfs.aggregates.univariate.slots import SparseHistograms
from sparkfs.engine.schemas.features import FeatureSet
from sparkfs.profiling.binning import Binning, BinningRule
from sparkfs.profiling.high_cardinality import pool_id_levels

NO_SLOT = -1
_MAX_COUNTS_PER_BLOCK = 1 << 19


class HistogramBlock(NamedTuple):
    """The histograms of numeric features that share a binning rule."""

    entry_indices: np.ndarray  # in the feature set
    slots: np.ndarray  # within a vector column, or NO_SLOT
    histograms: Histograms
    rule: BinningRule


@dataclass
class ProfileSummaries:
    """A state for each entry of `feature_set`, which is a column, a single slot, or a whole vector column.

    A feature is identified by its entry index and its slot, which is `NO_SLOT` unless the entry is a vector.
    """

    target: Target
    feature_set: FeatureSet
    binning: Binning
    row_count: int
    unlabeled_row_count: int
    states: list[Any]
    #: The summaries of all the rows, for `psi`, if `by` is set and some rows have no label. It has the same
    #: strata, but only their groups are meaningful.
    population: ProfileSummaries | None = None
    _sparse_histograms: dict[int, SparseHistograms] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        self.entry_indices = {feature.name: index for index, feature in enumerate(self.feature_set.features)}

    def get_feature(self, entry_index: int, slot: int) -> Feature:
        entry = self.feature_set.features[entry_index]
        return entry if slot == NO_SLOT else self.feature_set.get_slot(entry.column, slot)

    def get_binning_rule(self, feature: Feature) -> BinningRule:
        return self.binning.get_rule(feature.name, feature.column)

    def build_level_table(self, entry_index: int) -> LevelTable:
        """Build the table of a categorical feature, with its ID values pooled."""
        return pool_id_levels(self.states[entry_index].to_table())

    def build_histogram(self, feature: Feature) -> Histograms:
        if feature.slot is None or feature.name in self.entry_indices:
            return self.states[self.entry_indices[feature.name]].to_histogram()
        entry_index = self.entry_indices[feature.column]
        if feature.slot in self.states[entry_index].dense_slots:
            return self.states[entry_index].get_complete_summary(feature.slot).to_histogram()
        return self._get_sparse_histograms(entry_index).get_histogram(feature.slot)

    def iter_blocks(self) -> Iterator[HistogramBlock]:
        """Yield the histograms of all the numeric features, in blocks of bounded size."""
        yield from self.iter_grid_blocks()
        for entry_index, feature in enumerate(self.feature_set.features):
            if feature.kind == "vector":
                for slots, histograms in self._get_sparse_histograms(entry_index).iter_blocks():
                    yield HistogramBlock(
                        np.full(len(slots), entry_index), slots, histograms, self.get_binning_rule(feature)
                    )

    def iter_grid_blocks(self, cell_share: float | None = None) -> Iterator[HistogramBlock]:
        """Yield the blocks of the features that have a grid, which excludes sparse slots.

        With `cell_share`, yield only features with a multi-valued cell above that share of the weight.
        """
        max_feature_counts = min(self.row_count, CELL_BUDGET) * self.target.layout.strata
        block_size = max(_MAX_COUNTS_PER_BLOCK // max_feature_counts, 1)
        pending: dict[tuple[BinningRule, int], list[tuple[int, int, Histograms]]] = defaultdict(list)
        for entry_index, slot, summary in self._iter_numeric_summaries():
            if cell_share is not None and not summary.has_heavy_cell(cell_share):
                continue
            rule = self.get_binning_rule(self.feature_set.features[entry_index])
            key = rule, len(summary.special)
            pending[key].append((entry_index, slot, summary.to_histogram()))
            if len(pending[key]) == block_size:
                yield _build_block(pending.pop(key), rule)
        for (rule, _), members in pending.items():
            yield _build_block(members, rule)

    def _iter_numeric_summaries(self) -> Iterator[tuple[int, int, NumberSummary]]:
        for entry_index, (feature, state) in enumerate(
            zip(self.feature_set.features, self.states, strict=True)
        ):
            if feature.kind == "vector":
                excluded_slots = set(self.feature_set.excluded_slots.get(feature.column, ()))
                for slot in sorted(state.dense_slots.keys() - excluded_slots):
                    yield entry_index, slot, state.get_complete_summary(slot)
            elif not feature.is_categorical:
                yield entry_index, NO_SLOT, state

    def _get_sparse_histograms(self, entry_index: int) -> SparseHistograms:
        if entry_index not in self._sparse_histograms:
            excluded_slots = self.feature_set.excluded_slots.get(
                self.feature_set.features[entry_index].column, ()
            )
            self._sparse_histograms[entry_index] = SparseHistograms(self.states[entry_index], excluded_slots)
        return self._sparse_histograms[entry_index]


def _build_block(members: Iterable[tuple[int, int, Histograms]], rule: BinningRule) -> HistogramBlock:
    entry_indices, slots, histograms = zip(*members, strict=True)
    return HistogramBlock(np.array(entry_indices), np.array(slots), Histograms.concatenate(histograms), rule)
