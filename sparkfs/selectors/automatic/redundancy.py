"""Which features repeat each other."""

from __future__ import annotations

import numpy as np
import pandas as pd

from sparkfs.search.pruning import prune_redundant
from sparkfs.selectors.automatic.encoding import Encoded

#: Features this alike are copies, and only the more relevant is tried. Models judge those that are less so.
COPY = 0.99


def likeness(data: Encoded) -> pd.DataFrame:
    """The absolute correlations of the features' bins. Levels count in the order that trees see them.

    Missing values count as the mean, so rows in which both features are missing add no correlation.
    """
    codes = _center_present(data.codes, data.missing)
    # A feature with one value has only its missing indicator.
    has_one_value = ~codes.any(axis=1)
    codes[has_one_value] = data.missing[has_one_value]
    matrix = _correlate_rows(codes)
    # Two categoricals with a frequent level in common can have the same order and differ in the rare levels.
    categorical = np.ix_(data.categorical, data.categorical)
    matrix[categorical] = np.minimum(matrix[categorical], _correlate_rows(data.values[data.categorical]))
    np.fill_diagonal(matrix, 1)
    return pd.DataFrame(matrix, data.names, list(data.names))


def compute_pairwise_complete_correlations(data: Encoded) -> np.ndarray:
    """The absolute correlation of each pair of features' bins, over the rows in which both have a value."""
    codes = _center_present(data.codes, data.missing)
    if not data.missing.any():
        return _correlate_rows(codes)
    present = (~data.missing).astype(np.float32)
    counts = np.maximum(present @ present.T, 1).astype(float)
    sums = codes @ present.T
    products = codes @ codes.T - sums * sums.T / counts
    squares = np.maximum(codes**2 @ present.T - sums**2 / counts, 1)
    return np.minimum(np.abs(products) / np.sqrt(squares * squares.T), 1)


def _center_present(codes: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Subtract each feature's mean over the rows that have a value. The other rows are 0."""
    centered = np.where(missing, 0, codes).astype(np.float32)
    counts = np.maximum((~missing).sum(axis=1, keepdims=True), 1)
    centered -= centered.sum(axis=1, keepdims=True, dtype=float) / counts
    centered[missing] = 0
    return centered


def _correlate_rows(rows: np.ndarray) -> np.ndarray:
    rows = rows - rows.mean(axis=1, keepdims=True)
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
    return np.minimum(np.abs(rows @ rows.T).astype(float).round(4), 1)


def without_copies(alike: pd.DataFrame, names: list[str], forced: int, most: float = COPY) -> list[str]:
    """Of names that come best first, those that are no copy of an earlier one."""
    kept, _ = prune_redundant(alike.index.get_indexer(names), forced, alike.to_numpy(), most, None)
    return list(alike.index[kept])


def stand_ins(alike: pd.DataFrame, dropped: list[str], kept: list[str], least: float) -> dict[str, str]:
    """For each dropped feature that is at least so like a kept one, the likest."""
    table = alike.loc[alike.index.intersection(dropped), alike.index.intersection(kept)]
    if table.empty:
        return {}
    return dict(table.idxmax(axis=1)[table.max(axis=1) >= least])
