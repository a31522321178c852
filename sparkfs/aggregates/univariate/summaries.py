"""The aggregate of a profile: a summary of each feature by stratum."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from sparkfs.aggregates.base import Aggregate, merge_by_key
from sparkfs.aggregates.batch import Batch
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.rows import CountLayout
from sparkfs.aggregates.univariate.grid import CELL_BUDGET
from sparkfs.aggregates.univariate.levels import LevelSummary
from sparkfs.aggregates.univariate.numeric import NumberSummary
from sparkfs.aggregates.univariate.slots import ALL_SLOTS, SlotSummaries
from sparkfs.errors import SparkfsError

MAX_PASS_BYTES = 250e6
_FEATURES_PER_PART = 32
_ROWS_PER_BUCKET = 1_000_000
_MAX_BUCKETS = 1024
_SLOTS_PER_MATRIX = 32
# Above these limits, the states are merged in Spark and not on the driver.
_MAX_SMALL_STATE_BYTES = 100e6
_MAX_SMALL_CATEGORICAL_ROWS = 50_000


@dataclass(frozen=True)
class SummaryPlan:
    """The features to summarize, and the totals that the label summary found."""

    features: Sequence[Feature]
    layout: CountLayout
    rows: int = 0  # the row count
    total_weight: float = 0.0
    splits: Mapping[str, Sequence[float]] = field(default_factory=dict)
    special: Mapping[str, Sequence[float]] = field(default_factory=dict)
    max_levels: int | None = None  # rejects an ID column given as the label, before its levels fill memory
    slots: range = ALL_SLOTS  # of each vector

    @property
    def grid_bytes(self) -> int:
        """The approximate size of one numeric feature's grid."""
        bytes_per_stratum = 16 if self.layout.weighted else 2
        return min(self.rows, CELL_BUDGET) * (8 + self.layout.strata * bytes_per_stratum)

    @property
    def grids_per_pass(self) -> int:
        return max(int(MAX_PASS_BYTES // max(self.grid_bytes, 1)), 1)

    @property
    def state_bytes(self) -> int:
        return len(self.features) * self.grid_bytes


class FeatureSummaries(Aggregate):
    """A summary of each feature: `states[i]` is that of `plan.features[i]`, after at least one row."""

    by_column = True
    supports_large_batches = True

    def __init__(self, plan: SummaryPlan) -> None:
        self.plan = plan
        self.states: dict[int, Any] = {}
        # Sizes are updated incrementally, since a batch may update few of many states.
        self._nbytes_by_state: dict[int, int] = {}
        self._nbytes = 0
        self._max_grids = plan.grids_per_pass
        self._bucket_count = min(plan.rows // _ROWS_PER_BUCKET + 1, _MAX_BUCKETS)
        self._indices_by_column: dict[str, list[int]] = defaultdict(list)
        for index, feature in enumerate(plan.features):
            self._indices_by_column[feature.column].append(index)

    def update(self, batch: Batch) -> None:
        rows = batch.outcome.rows
        slot_feature_indices = []
        for column in dict.fromkeys([*batch.number_columns, *batch.text_columns, *batch.vector_columns]):
            for index in self._indices_by_column.get(column, ()):
                feature = self.plan.features[index]
                if not batch.has_feature(feature):
                    continue
                if feature.kind == "vector":
                    self._update_state(index, batch.get_vectors(column), rows)
                elif feature.is_categorical:
                    self._update_state(index, *batch.encode_levels(feature), rows)
                    self._validate_level_count(index)
                elif feature.slot is None:
                    self._update_state(index, batch.get_numbers(feature), rows)
                else:
                    slot_feature_indices.append(index)
        for start in range(0, len(slot_feature_indices), _SLOTS_PER_MATRIX):
            indices = slot_feature_indices[start : start + _SLOTS_PER_MATRIX]
            matrix = batch.build_matrix([self.plan.features[index] for index in indices])
            for index, values in zip(indices, matrix.T, strict=True):
                self._update_state(index, values, rows)

    def merge(self, other: FeatureSummaries) -> None:
        merge_by_key(self.states, other.states)

    def get_moment_columns(self) -> Collection[str]:
        return self._moment_column_indices.keys()

    def get_column_moments(self, column: str) -> np.ndarray:
        return self.states[self._moment_column_indices[column]].moments.get_sums(self.plan.layout.strata)

    def split(self) -> dict[int, Aggregate]:
        # Parts omit the list of features, which for a wide table would be larger than their states.
        part_plan = SummaryPlan((), self.plan.layout, self.plan.rows, self.plan.total_weight)
        parts: dict[int, FeatureSummaries] = defaultdict(lambda: FeatureSummaries(part_plan))
        for index, state in self.states.items():
            if isinstance(state, NumberSummary):
                state.compact()
                state.moments.compact()  # here, where tasks run in parallel
                parts[index // _FEATURES_PER_PART * 2 * _MAX_BUCKETS].states[index] = state
                continue
            for bucket, bucket_state in state.split(self._bucket_count).items():
                parts[(2 * index + 1) * _MAX_BUCKETS + bucket].states[index] = bucket_state
        return dict(parts)

    def finalize(self) -> None:
        self.compact_states(self._bucket_count)

    def compact_states(self, bucket_count: int = 1) -> None:
        """Bring merged states, or one of `bucket_count` buckets, to a form independent of partitioning."""
        for state in self.states.values():
            if isinstance(state, LevelSummary):
                state.pool_rare_levels(self.plan.total_weight, bucket_count)
            elif isinstance(state, SlotSummaries):
                state.compact()

    @property
    def nbytes(self) -> int:
        return self._nbytes

    def may_be_large(self) -> bool:
        plan = self.plan
        kinds = {feature.kind for feature in plan.features}
        return (
            plan.state_bytes > _MAX_SMALL_STATE_BYTES
            or ("categorical" in kinds and plan.rows > _MAX_SMALL_CATEGORICAL_ROWS)
            or ("vector" in kinds and (self._bucket_count > 1 or plan.slots != ALL_SLOTS))
        )

    @cached_property
    def _moment_column_indices(self) -> dict[str, int]:
        """The feature index of each column whose moments count every finite value once."""
        if self.plan.layout.weighted:
            return {}
        return {
            feature.column: index
            for index, feature in enumerate(self.plan.features)
            if feature.storage_type == "number"
            and not feature.is_categorical
            and not self.plan.special.get(feature.name)
        }

    def _update_state(self, index: int, *arguments: Any) -> None:
        """Call `add(*arguments)` on the state of feature `index`, and record its new size."""
        if index not in self.states:
            self.states[index] = self._create_state(self.plan.features[index])
        state = self.states[index]
        state.add(*arguments)
        is_numeric = isinstance(state, NumberSummary)
        nbytes = state.compact_if_large(len(self.plan.features)) if is_numeric else state.nbytes
        self._nbytes += nbytes - self._nbytes_by_state.get(index, 0)
        self._nbytes_by_state[index] = nbytes

    def _create_state(self, feature: Feature) -> SlotSummaries | LevelSummary | NumberSummary:
        plan = self.plan
        if feature.kind == "vector":
            return SlotSummaries(feature.column, plan.layout, plan.slots, self._max_grids)
        if feature.is_categorical:
            return LevelSummary(plan.layout)
        return NumberSummary(
            plan.layout, plan.splits.get(feature.name, ()), plan.special.get(feature.name, ())
        )

    def _validate_level_count(self, index: int) -> None:
        limit, state = self.plan.max_levels, self.states[index]
        if limit is not None and len(state.sparse_counts) > limit and len(state.get_levels()) > limit:
            raise make_cardinality_error(self.plan.features[index].name, limit)


def make_cardinality_error(column: str, limit: int) -> SparkfsError:
    return SparkfsError(
        f"Column {column!r} has more than {limit:,} distinct values, which is the limit for classes and for "
        "groups. Check that it is the right column, or merge its rare values."
    )
