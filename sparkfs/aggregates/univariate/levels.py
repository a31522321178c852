"""The summary of one categorical feature."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfs.aggregates.hashing import hash_integers
from sparkfs.aggregates.rows import CHANNELS, WEIGHT, CountLayout, StratifiedRows, scatter_strata
from sparkfs.aggregates.univariate.level_sample import LevelSample, get_sample_size, hash_levels
from sparkfs.aggregates.univariate.sparse_counts import CountEntries, SparseCounts

#: A feature with more levels keeps those with 1 / MAX_NAMED_LEVELS of the weight or more, and pools the rest.
MAX_NAMED_LEVELS = 20_000
_MAX_POOLED_EXAMPLES = 100


class LevelTable(NamedTuple):
    """A categorical feature's sums, as a dense table."""

    levels: pa.Array  # sorted
    sums: np.ndarray  # (levels + 2, channels, strata): each level, then the pooled ones, then missing values
    pooled_levels: int  # the number of levels in the pool
    row_counts: np.ndarray  # the unweighted number of data rows in each row of `sums`
    sample: LevelSample | None

    def pool_levels(self, is_pooled: np.ndarray) -> LevelTable:
        """Move the levels where `is_pooled` is True to the pool."""
        is_kept = np.append(~is_pooled, [True, True])
        sums, row_counts = self.sums[is_kept], self.row_counts[is_kept]
        sums[-2] += self.sums[~is_kept].sum(axis=0)
        row_counts[-2] += self.row_counts[~is_kept].sum()
        levels = self.levels.take(np.flatnonzero(~is_pooled))
        return LevelTable(levels, sums, self.pooled_levels + int(is_pooled.sum()), row_counts, self.sample)


class LevelSummary:
    """Exact sums by level.

    Tasks hash levels to buckets, so that the decision to pool a level uses its count over all the rows.
    """

    def __init__(self, layout: CountLayout, sparse_counts: SparseCounts | None = None) -> None:
        self.layout = layout._replace(has_row_count=layout.weighted)
        self.sparse_counts = SparseCounts(self.layout) if sparse_counts is None else sparse_counts
        self.pool = np.zeros((len(CHANNELS), layout.strata))  # the sums of the pooled levels
        self.pooled_levels = 0
        self.pooled_row_count = 0.0
        #: A sample of all the levels, drawn when some are pooled. A profile saved by release 0.1.0 has none.
        self.sample: LevelSample | None = None
        self.pooled_examples: list[Any] = []  # a few pooled levels, from which to infer the type of text

    def add(self, level_indices: np.ndarray, levels: pa.Array, rows: StratifiedRows) -> None:
        rows = StratifiedRows(self.layout, rows.stratum, rows.amounts)
        slots = np.zeros(len(level_indices), np.uint8)
        self.sparse_counts.add(CountEntries(levels, level_indices, slots, rows))

    def merge(self, other: LevelSummary) -> None:
        if self.sample is not None or other.sample is not None:  # two finalized buckets: they share no level
            first, second = self.get_sample(), other.get_sample()
            self.sample = None if first is None or second is None else first.concatenate(second)
        self.sparse_counts.merge(other.sparse_counts)
        self.pooled_row_count += other.pooled_row_count
        self.pool = self.pool + other.pool
        self.pooled_levels += other.pooled_levels
        self.pooled_examples = self.pooled_examples or other.pooled_examples

    def split(self, bucket_count: int) -> dict[int, LevelSummary]:
        entries = self.sparse_counts.get_entries()
        if bucket_count == 1:
            return {0: self}
        buckets = (hash_integers(hash_levels(entries.values), 16) % bucket_count).take(entries.value_indices)
        parts = self.sparse_counts.split_by_bucket(buckets)
        return {bucket: LevelSummary(self.layout, counts) for bucket, counts in parts.items()}

    def pool_rare_levels(self, total_weight: float, bucket_count: int = 1) -> None:
        """Pool the rare levels if there are too many levels. This state is one of `bucket_count` buckets."""
        weights = self._get_level_weights()
        max_levels = _get_bucket_limit(MAX_NAMED_LEVELS, bucket_count)
        if self.pooled_levels or np.count_nonzero(weights) > max_levels:
            self.sample = self.get_sample(
                _get_bucket_limit(get_sample_size(self.layout.strata), bucket_count)
            )
            self._pool_levels(weights * MAX_NAMED_LEVELS < total_weight * (1 - 1e-9))

    def get_sample(self, sample_size: int | None = None) -> LevelSample | None:
        """Return the level sample, reduced to `sample_size`, or None if levels were pooled without one."""
        if not self.pooled_levels:
            entries = self.sparse_counts.get_entries()
            return LevelSample.from_levels(entries, sample_size or len(entries.values))
        if self.sample is None or sample_size is None:
            return self.sample
        return self.sample.truncate(sample_size)

    def pool_all_except(self, kept_levels: pa.Array) -> None:
        """Pool every level that is not in `kept_levels`."""
        values = self.sparse_counts.get_entries().values
        is_kept = pc.is_in(values, value_set=kept_levels.cast(values.type)).to_numpy(zero_copy_only=False)
        self._pool_levels(~is_kept)

    def get_levels(self) -> pa.Array:
        """Return the levels that occur and are not pooled, in no particular order."""
        return self.sparse_counts.get_entries().values.take(np.flatnonzero(self._get_level_weights()))

    def to_table(self) -> LevelTable:
        entries = self.sparse_counts.get_entries()
        named_indices = np.flatnonzero(self._get_level_weights())
        named_indices = named_indices[pc.sort_indices(entries.values.take(named_indices)).to_numpy()]
        table_size = len(named_indices) + 2
        table_rows = np.full(len(entries.values), table_size - 1)
        table_rows[named_indices] = np.arange(len(named_indices))
        sums = entries.rows.sum_channels(table_rows.take(entries.value_indices), table_size)
        sums[-2] = self.pool
        row_counts = np.bincount(table_rows, entries.count_rows(), table_size).astype(float)
        row_counts[-2] = self.pooled_row_count
        levels = entries.values.take(named_indices)
        return LevelTable(levels, sums, self.pooled_levels, row_counts, self.sample)

    def expand_strata(self, stratum_indices: np.ndarray, layout: CountLayout) -> None:
        """Move to a `layout` with more strata, in which the current ones are at `stratum_indices`."""
        layout = self.layout._replace(strata=layout.strata)
        self.sparse_counts.expand_strata(stratum_indices, layout)
        if self.sample is not None:
            sample_counts = SparseCounts(self.layout, self.sample.entries)
            sample_counts.expand_strata(stratum_indices, layout)
            self.sample = replace(self.sample, entries=sample_counts.get_entries())
        self.pool = scatter_strata(self.pool, stratum_indices, layout.strata)
        self.layout = layout

    @property
    def nbytes(self) -> int:
        return self.sparse_counts.nbytes

    def _get_level_weights(self) -> np.ndarray:
        """Return the weight of each of the entries' values, with 0 for the missing value."""
        entries = self.sparse_counts.get_entries()
        weights = entries.rows.sum_channel(WEIGHT, entries.value_indices, len(entries.values))
        return weights * entries.values.is_valid().to_numpy(zero_copy_only=False)

    def _pool_levels(self, is_pooled: np.ndarray) -> None:
        entries = self.sparse_counts.get_entries()
        is_pooled = is_pooled & (self._get_level_weights() > 0)
        is_pooled_entry = is_pooled.take(entries.value_indices)
        self.pool = self.pool + entries.rows.take(np.flatnonzero(is_pooled_entry)).sum_channels()[0]
        self.pooled_levels += int(is_pooled.sum())
        self.pooled_row_count += float(entries.count_rows()[is_pooled].sum())
        examples = entries.values.take(np.flatnonzero(is_pooled)[:_MAX_POOLED_EXAMPLES])
        self.pooled_examples = self.pooled_examples or examples.to_pylist()
        self.sparse_counts = SparseCounts(self.layout, entries.take(np.flatnonzero(~is_pooled_entry)))


def _get_bucket_limit(limit: int, bucket_count: int) -> int:
    """Return a number of levels that one bucket exceeds only if all the buckets together exceed `limit`."""
    return limit if bucket_count == 1 else 2 * limit // bucket_count + 200
