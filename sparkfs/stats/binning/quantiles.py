"""Quantile bins, computed from fine histograms."""

import numpy as np

from sparkfs.stats.tables import ContingencyTables, compute_offsets

# Ranks this close count as equal, so that rounding error in the weights cannot move a cut.
RANK_ROUNDING_ERROR = 1e-10


def find_quantile_bin_starts(
    cells: ContingencyTables, bin_counts: int | np.ndarray, can_start_bin: np.ndarray
) -> np.ndarray:
    """Return a mask of the cells that start a bin: each feature's first cell, and some of `can_start_bin`.

    A feature with at most its bin count of such cells starts a bin at each. Otherwise each quantile
    j / bin count takes the inner boundary nearest to it in rank, or the lower of two equally near. Several
    quantiles fall on the two ends of a frequent value, which therefore gets its own bin.

    >>> cells = ContingencyTables.stack([[[1], [1], [1], [1]]])
    >>> find_quantile_bin_starts(cells, 2, np.ones(4, dtype=bool)).tolist()
    [True, False, True, False]
    """
    bin_counts = np.broadcast_to(bin_counts, len(cells)).astype(np.int64)
    is_bin_start = np.empty(len(cells.counts), dtype=bool)
    for features, rows, block in cells.iter_blocks():
        is_bin_start[rows] = _find_block_bin_starts(block, bin_counts[features], can_start_bin[rows])
    return is_bin_start


def _find_block_bin_starts(
    cells: ContingencyTables, bin_counts: np.ndarray, can_start_bin: np.ndarray
) -> np.ndarray:
    is_bin_start = np.array(can_start_bin, dtype=bool)
    is_bin_start[cells.starts[:-1]] = False
    boundaries = np.flatnonzero(is_bin_start)
    boundary_starts = np.searchsorted(boundaries, cells.starts)
    boundary_counts = np.diff(boundary_starts)
    needs_quantiles = boundary_counts >= bin_counts
    if needs_quantiles.any():
        is_bin_start &= cells.broadcast_to_rows(~needs_quantiles)
        ranks = cells.cumsum_by_feature(cells.normalize_by_feature(cells.row_totals))[boundaries - 1]
        cut_counts = np.where(needs_quantiles, bin_counts - 1, 0)
        features = np.repeat(np.arange(len(cells)), cut_counts)
        quantiles = (np.arange(len(features)) - compute_offsets(cut_counts)[features] + 1) / bin_counts[
            features
        ]
        # Offsetting each feature's ranks by twice its index lets one binary search cover all features.
        search_keys = ranks + np.repeat(np.arange(0.0, 2 * len(cells), 2), boundary_counts)
        upper = np.minimum(
            np.searchsorted(search_keys, quantiles + 2 * features), boundary_starts[features + 1] - 1
        )
        lower = np.maximum(upper - 1, boundary_starts[features])
        is_upper_nearer = ranks[upper] - quantiles < quantiles - ranks[lower] - RANK_ROUNDING_ERROR
        is_bin_start[boundaries[np.where(is_upper_nearer, upper, lower)]] = True
    is_bin_start[cells.starts[:-1]] = True
    return is_bin_start


def find_straddled_cells(
    cells: ContingencyTables, bin_counts: int | np.ndarray, tolerance: float = 0.005
) -> np.ndarray:
    """Return a mask of the cells that contain a quantile more than `tolerance`, in rank, from both ends.

    >>> find_straddled_cells(ContingencyTables.stack([[[1], [8], [1]]]), 2).tolist()
    [False, True, False]
    """
    bin_counts = np.broadcast_to(bin_counts, len(cells))
    margin = tolerance + RANK_ROUNDING_ERROR
    is_straddled = np.zeros(len(cells.counts), dtype=bool)
    for features, rows, block in cells.iter_blocks():
        shares = block.normalize_by_feature(block.row_totals)
        wide_cells = np.flatnonzero(shares > 2 * margin)
        if len(wide_cells):
            upper_ranks = block.cumsum_by_feature(shares)[wide_cells]
            cell_bin_counts = bin_counts[features][block.feature_indices[wide_cells]]
            next_cut = np.floor((upper_ranks - shares[wide_cells] + margin) * cell_bin_counts) + 1
            is_straddled[rows.start + wide_cells] = next_cut < (upper_ranks - margin) * cell_bin_counts
    return is_straddled
