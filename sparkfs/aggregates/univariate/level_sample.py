"""A bounded probability sample of a categorical feature's levels, each with its complete sums."""

from __future__ import annotations

from dataclasses import dataclass, replace
from hashlib import blake2b
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfs.aggregates.hashing import GOLDEN_RATIO, HALF_WORD_BITS
from sparkfs.aggregates.univariate.sparse_counts import CountEntries, SparseCounts

#: The number of levels sampled in proportion to their row counts. Half as many are sampled uniformly.
MAX_SAMPLED_LEVELS = 32_768
_MIN_SAMPLED_LEVELS = 512
_MAX_SAMPLED_CELLS = 1 << 21  # levels x strata


@dataclass(frozen=True)
class LevelSample:
    """A level is in the sample if its uniform draw, a hash of its value, is below its inclusion probability.

    The probability is the larger of `uniform_rate` and a multiple of the level's row count (priority
    sampling), so it depends on neither labels nor weights. The proportional part bounds the variance when
    level sizes are skewed. The uniform part selects the same levels in every profile, so samples merge.
    """

    entries: CountEntries  # `values` are the keys of `compute_sample_keys`, not the levels
    probabilities: np.ndarray  # by key
    uniform_rate: float

    @classmethod
    def from_levels(cls, entries: CountEntries, sample_size: int) -> LevelSample:
        """Sample from `entries`, which hold all the rows of their levels. Missing values are excluded."""
        is_level = entries.values.is_valid().to_numpy(zero_copy_only=False)
        is_level = is_level & (entries.count_rows() > 0)
        draws = np.where(is_level, _compute_draws(_mix_bits(hash_levels(entries.values))), np.inf)
        sample = cls(entries, np.ones(len(draws)), 1.0)._sample_levels(draws, sample_size)
        keys = pa.array(compute_sample_keys(sample.entries.values))
        return replace(sample, entries=replace(sample.entries, values=keys))

    @property
    def keys(self) -> np.ndarray:
        return self.entries.values.to_numpy()

    def truncate(self, sample_size: int) -> LevelSample:
        """Reduce the sample to `sample_size`, with the result of sampling all its levels at once."""
        return self._sample_levels(_compute_draws(self.keys), sample_size)

    def concatenate(self, other: LevelSample) -> LevelSample:
        """Combine the samples of two disjoint sets of levels."""
        entries = self._sum_entries(other)
        keys = entries.values.to_numpy()
        probabilities = np.minimum(self._get_probabilities(keys, 1.0), other._get_probabilities(keys, 1.0))
        return LevelSample(entries, probabilities, min(self.uniform_rate, other.uniform_rate))

    def merge(self, other: LevelSample) -> LevelSample:
        """Combine the samples of two disjoint sets of rows, keeping the levels whose sums both sides know.

        A level that is not in a sample is known to have no rows there if its draw is below `uniform_rate`.
        """
        entries = self._sum_entries(other)
        keys = entries.values.to_numpy()
        probabilities = np.minimum(
            self._get_probabilities(keys, self.uniform_rate),
            other._get_probabilities(keys, other.uniform_rate),
        )
        merged = LevelSample(entries, probabilities, min(self.uniform_rate, other.uniform_rate))
        return merged._filter_levels(_compute_draws(keys) < probabilities)

    def estimate_level_count(self) -> int:
        """Estimate the number of levels from the uniform part. It is exact if `uniform_rate` is 1."""
        return round(np.count_nonzero(_compute_draws(self.keys) < self.uniform_rate) / self.uniform_rate)

    def _sample_levels(self, draws: np.ndarray, sample_size: int) -> LevelSample:
        """Sample the levels by their `draws`, which are infinite for a value that must be excluded."""
        row_counts = self.entries.count_rows()
        with np.errstate(divide="ignore"):
            ranks = draws / row_counts
        rate_per_row = min(_find_order_statistic(ranks, sample_size), 1.0)
        uniform_rate = self.uniform_rate
        if rate_per_row < 1:
            uniform_rate = min(uniform_rate, _find_order_statistic(draws, sample_size // 2))
        probabilities = np.minimum(self.probabilities, np.maximum(rate_per_row * row_counts, uniform_rate))
        is_sampled = (ranks < rate_per_row) | (draws < uniform_rate)
        return LevelSample(self.entries, probabilities, uniform_rate)._filter_levels(is_sampled)

    def _filter_levels(self, is_kept: np.ndarray) -> LevelSample:
        entries = self.entries
        kept = np.flatnonzero(is_kept.take(entries.value_indices))
        level_indices, value_indices = np.unique(entries.value_indices[kept], return_inverse=True)
        entries = CountEntries(
            entries.values.take(level_indices), value_indices, entries.slot[kept], entries.rows.take(kept)
        )
        return LevelSample(entries, self.probabilities[level_indices], self.uniform_rate)

    def _sum_entries(self, other: LevelSample) -> CountEntries:
        counts = SparseCounts(self.entries.rows.layout, self.entries)
        counts.merge(SparseCounts(counts.layout, other.entries))
        return counts.get_entries()

    def _get_probabilities(self, keys: np.ndarray, default: float) -> np.ndarray:
        indices = pc.index_in(pa.array(keys), value_set=self.entries.values).fill_null(-1).to_numpy()
        return np.append(self.probabilities, default)[indices]


def get_sample_size(stratum_count: int) -> int:
    """Return a sample size that decreases with `stratum_count`, to bound the size of the dense table."""
    return min(MAX_SAMPLED_LEVELS, max(_MAX_SAMPLED_CELLS // stratum_count, _MIN_SAMPLED_LEVELS))


def hash_levels(levels: pa.Array) -> np.ndarray:
    """Hash each level to a uint64 that is the same in every process, unlike Python's hash of a string."""
    if pa.types.is_floating(levels.type):
        return levels.fill_null(0.0).to_numpy().view(np.uint64)
    texts = levels.fill_null("").cast(pa.binary()).to_numpy(zero_copy_only=False)
    return np.fromiter(map(crc32, texts), np.uint64, len(texts))


def compute_sample_keys(levels: pa.Array) -> np.ndarray:
    """Compute a uint64 that identifies each level. Its high 32 bits are the level's uniform draw."""
    keys = _mix_bits(hash_levels(levels))
    if pa.types.is_floating(levels.type):
        return keys
    # A second hash in the low 32 bits separates the texts that have the same CRC.
    digests = (blake2b(text, digest_size=4).digest() for text in levels.cast(pa.binary()).to_pylist())
    return keys ^ np.frombuffer(b"".join(digests), "<u4")


def _mix_bits(hashes: np.ndarray) -> np.ndarray:
    """Apply a bijection on uint64 whose result is independent of the level's bucket."""
    hashes = hashes + GOLDEN_RATIO
    for _ in range(3):
        hashes ^= hashes >> HALF_WORD_BITS
        hashes *= GOLDEN_RATIO
    return hashes


def _compute_draws(keys: np.ndarray) -> np.ndarray:
    return ((keys >> HALF_WORD_BITS) + 0.5) / 2.0**32


def _find_order_statistic(values: np.ndarray, index: int) -> float:
    """Return the value at `index` in sorted order, or infinity if there are too few values."""
    return float(np.partition(values, index)[index]) if index < len(values) else np.inf
