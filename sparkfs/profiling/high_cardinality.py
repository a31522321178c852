"""Pool the ID values of categoricals with many levels, and estimate their tables from a level sample."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sparkfs.aggregates.rows import SQUARES, WEIGHT, StratifiedRows
from sparkfs.aggregates.target import Target
from sparkfs.aggregates.univariate import levels
from sparkfs.aggregates.univariate.level_sample import LevelSample, compute_sample_keys
from sparkfs.aggregates.univariate.levels import LevelTable
from sparkfs.profiling.binning import reduce_to_classes

MIN_ROWS_FOR_ID = 20
MIN_UNIQUE_SHARE = 0.82  # four standard errors of the estimate of distinct values
#: A level with this many rows is a category, even in a column of IDs: a placeholder such as "n/a".
MIN_CATEGORY_ROWS = 5
_MIN_ID_SHARE = 0.1  # of the non-missing rows; below it, the unique values are the tail of a categorical
_RELATIVE_ROUNDING = 1e-10


def has_id_levels(table: LevelTable) -> bool:
    """Return whether the levels with fewer than `MIN_CATEGORY_ROWS` rows are many, and nearly all unique."""
    row_count, level_count = _count_rare_levels(table)
    min_row_count = max(MIN_ROWS_FOR_ID, _MIN_ID_SHARE * table.row_counts[:-1].sum())
    return bool(row_count >= min_row_count and level_count >= MIN_UNIQUE_SHARE * row_count)


def pool_id_levels(table: LevelTable) -> LevelTable:
    """Pool the ID values of a feature, so that it is scored by whether a row has one.

    A table without ID values is returned as it is, and so is one that has nothing else.
    """
    is_rare = table.row_counts[:-2] < MIN_CATEGORY_ROWS
    has_other_rows = not is_rare.all() or table.row_counts[-2:].any()
    return table.pool_levels(is_rare) if has_other_rows and has_id_levels(table) else table


def count_categories(table: LevelTable) -> float:
    """Count the named and pooled levels, with all the pooled ID values counted as one."""
    if not table.pooled_levels or not has_id_levels(table):
        return len(table.levels) + table.pooled_levels
    if table.sample is None:
        return len(table.levels) + 1
    is_category = table.sample.entries.count_rows() >= MIN_CATEGORY_ROWS
    return float((is_category / table.sample.probabilities).sum()) + 1


def _count_rare_levels(table: LevelTable) -> tuple[float, float]:
    """Count the rows in levels of under `MIN_CATEGORY_ROWS` rows, and those levels."""
    if table.sample is not None:
        row_counts = table.sample.entries.count_rows()
        factors = (row_counts < MIN_CATEGORY_ROWS) / table.sample.probabilities
        return float(factors @ row_counts), float(factors.sum())
    row_counts = table.row_counts[:-2]
    is_rare = row_counts < MIN_CATEGORY_ROWS
    rare_row_count = row_counts[is_rare].sum() + table.row_counts[-2]
    return float(rare_row_count), float(np.count_nonzero(is_rare) + table.pooled_levels)


class SampledTables(NamedTuple):
    """Each table has the shape (rows, channels, classes), and its last row holds the missing values."""

    #: All the data rows, with the unsampled levels in one row. That partition is independent of the label,
    #: so a test on it is valid.
    exact: np.ndarray
    #: An estimate of the table of all the levels, in which row i occurs `multiplicities[i]` times.
    estimated: np.ndarray
    multiplicities: np.ndarray
    #: The rows of `estimated` that are subject to sampling error.
    is_extrapolated: np.ndarray


def build_sampled_tables(
    table: LevelTable, sample: LevelSample, target: Target, group: int | None
) -> SampledTables:
    """Build the tables that score a feature from its named levels in `table` and a `sample` of all levels."""
    sums = reduce_to_classes(table.sums, target, group)
    named, pool, missing = sums[:-2], sums[-2], sums[-1:]
    named_keys = compute_sample_keys(table.levels)
    is_pooled = ~np.isin(sample.keys, named_keys)
    sampled = _sum_by_class(sample, target, group)[is_pooled]
    probabilities = sample.probabilities[is_pooled]
    is_separate = np.ones(len(sampled), bool)
    if has_id_levels(table):
        is_separate = sample.entries.count_rows()[is_pooled] >= MIN_CATEGORY_ROWS

    # A level that is named only for its weight may owe that weight to its labels.
    is_frequent = table.row_counts[:-2] * levels.MAX_NAMED_LEVELS >= table.row_counts.sum()
    is_tested = is_frequent | np.isin(named_keys, sample.keys)
    remainder = _subtract_sums(pool, sampled[is_separate].sum(axis=0)) + named[~is_tested].sum(axis=0)
    exact = np.concatenate([named[is_tested], sampled[is_separate], remainder[np.newaxis], missing])

    # Horvitz-Thompson factors, calibrated to the known weight of the pool.
    factors = 1 / probabilities
    weights = sampled[:, WEIGHT].sum(axis=1)
    is_uncertain = probabilities < 1
    uncertain_weight = (factors * weights)[is_uncertain].sum()
    if uncertain_weight:
        unknown_weight = max(pool[WEIGHT].sum() - weights[~is_uncertain].sum(), 0)
        factors[is_uncertain] *= unknown_weight / uncertain_weight
    id_sums = np.tensordot(factors[~is_separate], sampled[~is_separate], axes=1)
    estimated = np.concatenate([named, sampled[is_separate], id_sums[np.newaxis], missing])
    padding = (len(named), 2)
    return SampledTables(
        exact,
        estimated,
        np.pad(factors[is_separate], padding, constant_values=1),
        np.pad(is_uncertain[is_separate], padding),
    )


def _sum_by_class(sample: LevelSample, target: Target, group: int | None) -> np.ndarray:
    """Return the (levels, channels, classes) sums of one group, or of all."""
    entries = sample.entries
    groups, classes = np.divmod(entries.rows.stratum.astype(np.intp), target.class_count)
    indices = np.arange(len(entries)) if group is None else np.flatnonzero(groups == group)
    rows = StratifiedRows(target.layout._replace(strata=target.class_count), classes, entries.rows.amounts)
    return rows.take(indices).sum_channels(entries.value_indices[indices], len(entries.values))


def _subtract_sums(total: np.ndarray, part: np.ndarray) -> np.ndarray:
    """Subtract two (channels, classes) arrays, with 0 where only rounding error remains."""
    difference = total - part
    is_occupied = (difference[WEIGHT] > _RELATIVE_ROUNDING * total[WEIGHT]) & (difference[SQUARES] > 0)
    return np.where(is_occupied, difference, 0.0)
