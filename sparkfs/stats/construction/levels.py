"""Which levels, special values and classes get a slot in a model, and how rare levels are clustered."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

#: With a class label, a special value has an indicator if it reaches this row count or share of the rows.
#: A rarer one would often separate the classes of a training fold by chance.
MIN_INDICATOR_ROWS = 20
MIN_INDICATOR_SHARE = 0.05
#: Beside a target encoding, a level keeps its own slot if it has this share of the rows, and enough rows to
#: expect this many outside the largest class. A continuous label counts as two equal classes.
MIN_LEVEL_SHARE = 0.002
MIN_LEVEL_MINORITY_ROWS = 25
_ROUNDING_ERROR = 1e-9


def count_frequent_levels(counts: np.ndarray, row_count: int, *, is_continuous: bool) -> int:
    """Count the levels that keep a slot of their own beside a target encoding.

    `counts` is (levels, classes). Its last two rows are the pooled levels and the missing values.
    """
    shares = counts / counts.sum()
    minority_share = 0.5 if is_continuous else max(1 - shares.sum(axis=0).max(), 1e-300)
    min_share = max(MIN_LEVEL_SHARE, MIN_LEVEL_MINORITY_ROWS / (minority_share * row_count))
    return int(np.count_nonzero(shares[:-2].sum(axis=1) >= min_share * (1 - _ROUNDING_ERROR)))


def find_frequent_special_values(
    counts: np.ndarray, special_count: int, row_count: int, *, is_continuous: bool
) -> np.ndarray:
    """Find the indices of the special values that are frequent enough to have an indicator.

    `counts` is (bins, classes). Its last rows are the special values, and then the missing values.
    """
    weights = counts.sum(axis=1)
    shares = weights[-1 - special_count : -1] / weights.sum()
    min_share = 0.0 if is_continuous else min(MIN_INDICATOR_ROWS / row_count, MIN_INDICATOR_SHARE)
    return np.flatnonzero(shares > min_share * (1 - _ROUNDING_ERROR))


def find_largest_classes(class_weights: Sequence[float], total_weight: float, count: int) -> list[int]:
    """Find the indices of the `count` largest classes, in ascending order. The earlier class wins a tie."""
    shares = np.round(np.array(class_weights) / total_weight, 12)
    return sorted(np.argsort(-shares, kind="stable")[:count].tolist())


def cluster_encoded_levels(values: np.ndarray, weights: np.ndarray, cluster_count: int) -> np.ndarray:
    """Cluster the out-of-fold target encodings of each level and fold by weighted k-means.

    `values` has the two axes of `weights`, and then one for the outputs. The result is shaped as `weights`.
    """
    from sklearn.cluster import KMeans  # slow to import

    # Rounded, so that the order in which tasks added up the sums cannot move a point.
    scaled = np.round(values / np.abs(values).max(), 3).reshape(-1, values.shape[2])
    points, point_indices = np.unique(scaled, axis=0, return_inverse=True)
    point_weights = np.bincount(point_indices.ravel(), weights.ravel())
    labels = np.arange(len(points))
    if len(points) > cluster_count:
        k_means = KMeans(min(cluster_count, np.count_nonzero(point_weights)), n_init=1, random_state=0)
        labels = k_means.fit_predict(points, sample_weight=point_weights / point_weights.sum())
    return labels[point_indices].reshape(values.shape[:2]).astype(np.uint8)
