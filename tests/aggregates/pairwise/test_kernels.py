from functools import partial

import numpy as np
import pytest

from sparkfs.aggregates.pairwise.coders import SparseCodes
from sparkfs.aggregates.pairwise.kernels import (
    SortedRows,
    add_counts_by_packing,
    add_counts_by_product,
    add_dense_counts,
    add_sparse_counts,
)


def add_counts_from_sparse_codes(tile, first, second, rows):
    row_indices, features = np.nonzero(second.T)
    sparse_codes = SparseCodes(
        row_indices, features, second[features, row_indices].astype(np.intp), np.empty(0, int)
    )
    add_sparse_counts(tile, first, sparse_codes, np.zeros(len(second), int), *rows)


KERNELS = [add_dense_counts, add_counts_by_product, add_counts_from_sparse_codes]
KERNELS += [
    partial(add_counts_by_packing, pack_a=a, pack_b=b) for a, b in ((1, 1), (2, 1), (1, 3), (2, 2), (4, 4))
]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("weighted", [False, True])
def test_each_kernel_counts_every_pair(kernel, weighted):
    rng = np.random.default_rng(0)
    first = rng.integers(4, size=(5, 700), dtype=np.uint8)
    second = rng.integers(6, size=(7, 700), dtype=np.uint8)
    rows = SortedRows(np.sort(rng.choice([0, 2], 700)), rng.random(700) if weighted else None)
    expected = np.zeros((3, 4, 5, 6, 7))
    for a, b in np.ndindex(5, 7):
        np.add.at(expected, (rows.classes, first[a], a, second[b], b), rows.amounts if weighted else 1)
    tile = np.zeros((3, 3, 5, 5, 7), float if weighted else np.uint16)
    kernel(tile, first, second, rows)
    np.testing.assert_allclose(tile, expected[:, 1:, :, 1:], atol=1e-12)
