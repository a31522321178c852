import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from sparkfs.stats import deduplication
from sparkfs.stats.tables import ContingencyTables
from tests.stats.examples import make_random_tables


def test_merged_rows_stay_within_their_feature():
    counts = [np.array([[1, 2], [3, 4], [5, 6]]), np.array([[7, 8]])]
    tables = ContingencyTables.stack(counts, [2 * table for table in counts])
    result = tables.merge_rows(np.array([True, False, True, True]))
    assert result.starts.tolist() == [0, 2, 3]
    assert result.counts.tolist() == [[4, 6], [5, 6], [7, 8]]
    assert_array_equal(result.squared_weights, 2 * result.counts)


def test_blocks_cover_every_feature_once():
    tables = ContingencyTables.stack([np.full((rows, 2), rows) for rows in (3, 70_000, 1, 20_000, 20_000, 5)])
    blocks = [block for _, _, block in tables.iter_blocks()]
    assert len(blocks) > 1
    assert_array_equal(np.concatenate([block.totals for block in blocks]), tables.totals)


def test_cumulative_sums_of_a_late_feature_are_accurate():
    tables = ContingencyTables(np.arange(100_001) * 3, np.random.default_rng(0).random((300_000, 1)))
    shares = tables.normalize_by_feature(tables.row_totals)
    assert_allclose(
        tables.cumsum_by_feature(shares), shares.reshape(-1, 3).cumsum(axis=1).ravel(), rtol=0, atol=1e-15
    )


def test_duplicate_tables_are_kept_once():
    unique_tables, inverse = deduplication.deduplicate_tables(
        ContingencyTables.stack([[[1, 2], [3, 4]], [[3, 4], [1, 2]], [[1, 2]]] * 5)
    )
    assert len(unique_tables) == 3
    assert inverse.tolist() == [0, 1, 2] * 5


def test_hash_collisions_do_not_merge_unequal_items(monkeypatch):
    monkeypatch.setattr(deduplication, "_mix_bits", np.zeros_like)
    tables = ContingencyTables.stack(make_random_tables(0))
    unique_tables, inverse = deduplication.deduplicate_tables(tables)
    assert_array_equal(unique_tables.take(inverse).starts, tables.starts)
    assert_array_equal(unique_tables.take(inverse).counts, tables.counts)
    unique, inverse = deduplication.deduplicate_rows(tables.counts)
    assert_array_equal(tables.counts[unique][inverse], tables.counts)
