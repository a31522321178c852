"""Fast array indexing and searching."""

from collections.abc import Callable
from operator import getitem

import numpy as np

#: Before NumPy 1.25, `np.add.at` is tens of times slower, and `take` three times.
HAS_FAST_INDEXING = np.lib.NumpyVersion(np.__version__) >= "1.25.0"
#: `take_values(array, indices)` is `array[indices]`, by the faster method for this version of NumPy.
take_values: Callable[..., np.ndarray] = getitem
if HAS_FAST_INDEXING:
    take_values = np.ndarray.take

MAGNITUDE_MASK = np.int64(2**63 - 1)  # all the bits of a double but its sign
_MAX_FINITE_BITS = 0x7FEF_FFFF_FFFF_FFFF  # the bits of the largest finite double
_BUCKET_COUNT = 4096  # for each sign


def expand_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenate the integer ranges that have these starts and lengths.

    >>> expand_ranges(np.array([7, 2]), np.array([2, 3])).tolist()
    [7, 8, 2, 3, 4]
    """
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


class EdgeSearch:
    """A search for the bins of many values among many edges, several times faster than a binary search.

    A lookup table on a double's leading bits resolves most values. Only those in a bucket that contains an
    edge need a binary search.
    """

    def __init__(self, edges: np.ndarray) -> None:
        self._edges = edges
        self._table: np.ndarray | None = None
        bits = np.abs(edges[(edges != 0) & np.isfinite(edges)], dtype=float).view(np.int64)
        min_bits, max_bits = (int(bits.min()), int(bits.max())) if len(bits) else (1, 1)
        self._shift = ((max_bits - min_bits) // _BUCKET_COUNT).bit_length()
        # The first and last buckets cover every magnitude beyond the edges.
        self._first_bucket = max((min_bits >> self._shift) - 1, 0)
        self._last_bucket = min((max_bits >> self._shift) + 1, _MAX_FINITE_BITS >> self._shift)

    def find_bins(self, values: np.ndarray) -> np.ndarray:
        """Return the number of edges at or below each value. NaN gets an arbitrary valid bin."""
        if self._table is None:
            if len(values) < _BUCKET_COUNT // 4:
                return np.searchsorted(self._edges, values, side="right")
            self._table = self._build_table()
        is_negative = values < 0
        buckets = values.view(np.int64) & MAGNITUDE_MASK
        buckets -= is_negative  # so that buckets are [low, high) on both sides of zero, as bins are
        buckets >>= self._shift
        np.clip(buckets, self._first_bucket, self._last_bucket, out=buckets)
        buckets -= self._first_bucket
        buckets += buckets
        buckets += is_negative
        bins = self._table.take(buckets).astype(np.intp)
        unresolved = np.flatnonzero(bins < 0)
        bins[unresolved] = np.searchsorted(self._edges, values[unresolved], side="right")
        return bins

    def _build_table(self) -> np.ndarray:
        """Return the bin of each bucket and sign, or -1 if the bucket overlaps several bins."""
        starts = np.arange(self._first_bucket + 1, self._last_bucket + 1, dtype=np.int64) << self._shift
        table = np.empty((len(starts) + 1, 2), np.min_scalar_type(-len(self._edges) - 1))
        for is_negative, sign in enumerate((1, -1)):
            min_magnitudes = (np.append(0, starts) + is_negative).view(float)
            max_magnitudes = np.append((starts - 1 + is_negative).view(float), np.inf)
            inner_bins = np.searchsorted(self._edges, sign * min_magnitudes, side="right")
            outer_bins = np.searchsorted(self._edges, sign * max_magnitudes, side="right")
            table[:, is_negative] = np.where(inner_bins == outer_bins, inner_bins, -1)
        return table.ravel()
