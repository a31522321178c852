"""Random tables for the tests of the statistics."""

import numpy as np

from sparkfs.stats.tables import ContingencyTables


def make_random_tables(seed, feature_count=40, class_count=3, max_rows=6):
    """Return tables of a few to thousands of data rows, including empty cells, rows and classes."""
    rng = np.random.default_rng(seed)
    tables = []
    for _ in range(feature_count):
        row_count = rng.integers(1, max_rows + 1)
        means = rng.exponential(10 ** rng.uniform(-0.3, 2.7), (row_count, class_count))
        tables.append(
            rng.poisson(means) * (rng.random((row_count, 1)) > 0.1) * (rng.random(class_count) > 0.1)
        )
    return tables


def drop_empty(table):
    return table[table.sum(axis=1) > 0][:, table.sum(axis=0) > 0]


def apply_constant_weight(tables, weight):
    return ContingencyTables(tables.starts, tables.counts * weight, tables.counts * weight**2)


def tabulate_rows(levels, labels, weights=None):
    """Build a table per row of `levels`, each against the same row of `labels`."""
    levels, labels = np.broadcast_arrays(np.atleast_2d(levels), labels)
    feature_count, row_count, class_count = len(levels), levels.max() + 1, labels.max() + 1
    cell_indices = ((np.arange(feature_count)[:, None] * row_count + levels) * class_count + labels).ravel()

    def sum_by_cell(values):
        values = np.broadcast_to(values, levels.shape).ravel()
        return np.bincount(cell_indices, values, feature_count * row_count * class_count).reshape(
            -1, class_count
        )

    starts = np.arange(feature_count + 1) * row_count
    return (
        ContingencyTables(starts, sum_by_cell(1.0))
        if weights is None
        else ContingencyTables(starts, sum_by_cell(weights), sum_by_cell(weights**2))
    )


def expand_to_rows(table):
    """Return the level and the label of each data row that `table` counts."""
    return np.divmod(np.repeat(np.arange(table.size), table.ravel()), table.shape[1])
