"""Compute every score from the summaries of a profile."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd

from sparkfs.aggregates.rows import SQUARES, WEIGHT, YY, Y
from sparkfs.aggregates.target import Target
from sparkfs.aggregates.univariate.level_sample import LevelSample
from sparkfs.aggregates.univariate.levels import LevelTable
from sparkfs.aggregates.univariate.moments import M2, OFFSET, ORIGIN, XY, pool_moments, rebase_moments
from sparkfs.engine.schemas.features import FeatureSet
from sparkfs.profiling.binning import (
    DEFAULT_BINS,
    SUPERVISED_RULES,
    BinnedCounts,
    bin_histograms,
    build_class_tables,
    find_heavy_rows,
    reduce_to_classes,
)
from sparkfs.profiling.high_cardinality import (
    MIN_ROWS_FOR_ID,
    build_sampled_tables,
    count_categories,
    has_id_levels,
)
from sparkfs.profiling.summaries import NO_SLOT, HistogramBlock, ProfileSummaries
from sparkfs.search.ranking import rank_descending, to_signed_scores
from sparkfs.stats.association import moment_scores, separation
from sparkfs.stats.association.contingency import compute_table_scores
from sparkfs.stats.significance.independence import compute_independence_log10p
from sparkfs.stats.tables import ContingencyTables
from sparkfs.threads import map_in_threads

DESCRIPTIVE_COLUMNS = ("kind", "count", "missing_rate", "distinct", "mean", "variance")
SCORES = (
    *("pearson", "spearman", "f", "f_log10p", "t", "chi2", "chi2_dof", "chi2_log10p", "cramers_v"),
    *("mutual_info", "adjusted_mutual_info", "symmetric_uncertainty", "gain_ratio", "gini_gain"),
    *("bns", "iv", "auc", "ks"),
)
RANKABLE_SCORES = (*SCORES, "log10p", *DESCRIPTIVE_COLUMNS[1:])
DEFAULT_SCORE = "adjusted_mutual_info"
TWO_CLASS_SCORES = ("t", "bns", "iv", "auc", "ks")
#: The columns of `score_features` that `Profile.scores` omits.
INTERNAL_COLUMNS = (
    "entry_index",
    "slot",
    "is_integer",
    "effective_count",
    "ordinary_count",
    "is_id",
    "category_count",
)
_MAX_SIGNIFICANT_LOG10P = -2
_MAX_CATEGORICALS_PER_CHUNK = 256
_MAX_SUMS_PER_CHUNK = 1 << 21
_THREAD_COUNT = min(os.cpu_count() or 1, 4)

#: By score name, a value for each feature of a chunk.
ScoreColumns = dict[str, np.ndarray]


def list_score_columns(target: Target) -> list[str]:
    """List the columns of `Profile.scores`."""
    drift_columns = ["psi"] if target.groups else []
    return [*DESCRIPTIVE_COLUMNS, *SCORES, *drift_columns, "log10p", "pooled_levels"]


def sort_public_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of `scores` without the `INTERNAL_COLUMNS`, ranked by `DEFAULT_SCORE`."""
    scores = scores.take(rank_descending(to_signed_scores(DEFAULT_SCORE, scores[DEFAULT_SCORE].to_numpy())))
    for name in INTERNAL_COLUMNS:
        del scores[name]
    return scores


def score_features(summaries: ProfileSummaries, group: int | None = None) -> pd.DataFrame:
    """Score every feature, in the order of the columns and their slots.

    `group` is the index of the one group to score. By default, all the rows are scored.
    """
    with np.errstate(all="ignore"):
        chunks = [*_score_numeric_chunks(summaries, group), *_score_categorical_chunks(summaries, group)]
    table = _build_score_table(summaries, chunks)
    if summaries.population is not None:
        population = replace(summaries.population, binning=summaries.binning.replace_supervised_rules())
        table["psi"] = score_features(population, group)["psi"].reindex(table.index)
        table.loc[table["missing_rate"].isna(), [*SCORES, "log10p"]] = np.nan  # the group has no labeled row
    return table


def _build_score_table(summaries: ProfileSummaries, chunks: list[ScoreColumns]) -> pd.DataFrame:
    """Concatenate `chunks` into a frame in column order, with NaN for the scores that a chunk lacks."""

    def concatenate_column(name: str) -> np.ndarray:
        parts = [chunk[name] if name in chunk else np.full(len(chunk["slot"]), np.nan) for chunk in chunks]
        return np.concatenate(parts) if parts else np.empty(0, int)

    feature_set = summaries.feature_set
    entry_indices = concatenate_column("entry_index")
    slots = concatenate_column("slot")
    order = _argsort_by_column(feature_set, entry_indices, slots)
    names = _build_feature_names(feature_set, entry_indices[order], slots[order])

    columns = [*list_score_columns(summaries.target), *INTERNAL_COLUMNS]
    columns.remove("kind")
    integer_columns = {"distinct", "pooled_levels", "entry_index", "slot"}
    if summaries.target.weight is None:
        integer_columns.add("count")
    # One array for all the floats, since pandas would copy separate columns into one anyway.
    float_columns = [name for name in columns if name not in integer_columns]
    float_values = np.empty((len(float_columns), len(order)))
    for name, row in zip(float_columns, float_values, strict=True):
        concatenate_column(name).astype(float, copy=False).take(order, out=row, mode="clip")
    index = pd.Index(names, dtype=object, name="feature")
    table = pd.DataFrame(float_values.T, index, float_columns, copy=False)
    for position, name in enumerate(columns):
        if name in integer_columns:
            table.insert(
                position, name, np.nan_to_num(concatenate_column(name)[order]).round().astype(np.int64)
            )
    kinds = ["numeric" if entry.kind == "vector" else entry.kind for entry in feature_set.features]
    table.insert(0, "kind", np.array(kinds, object)[entry_indices[order]])
    return table


def _argsort_by_column(feature_set: FeatureSet, entry_indices: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Return the permutation that sorts features by column, and then by slot."""
    positions_by_column = {column: position for position, column in enumerate(feature_set.columns)}
    entry_positions = np.array([positions_by_column[entry.column] for entry in feature_set.features])
    entry_slots = np.array([NO_SLOT if entry.slot is None else entry.slot for entry in feature_set.features])
    column_slots = np.maximum(slots, entry_slots[entry_indices])
    return np.argsort((entry_positions[entry_indices] << 32) | (column_slots + 1), kind="stable")


def _score_numeric_chunks(summaries: ProfileSummaries, group: int | None) -> Iterator[ScoreColumns]:
    """Score a few histogram blocks at a time, in threads, since NumPy releases the GIL."""
    blocks = summaries.iter_blocks()
    while True:
        next_blocks = list(islice(blocks, _THREAD_COUNT))
        if not next_blocks:
            return
        yield from map_in_threads(partial(_score_block, summaries, group), next_blocks, _THREAD_COUNT)


def _score_categorical_chunks(summaries: ProfileSummaries, group: int | None) -> Iterator[ScoreColumns]:
    pending: dict[int, LevelTable] = {}
    for entry_index, feature in enumerate(summaries.feature_set.features):
        if not feature.is_categorical:
            continue
        pending[entry_index] = summaries.build_level_table(entry_index)
        pending_size = sum(table.sums.size for table in pending.values())
        if len(pending) == _MAX_CATEGORICALS_PER_CHUNK or pending_size > _MAX_SUMS_PER_CHUNK:
            yield _score_categoricals(pending, summaries.target, group)
            pending = {}
    if pending:
        yield _score_categoricals(pending, summaries.target, group)


def _score_block(summaries: ProfileSummaries, group: int | None, block: HistogramBlock) -> ScoreColumns:
    target, histograms = summaries.target, block.histograms
    with np.errstate(all="ignore"):  # NumPy's error state is per thread
        bins = bin_histograms(histograms, block.rule, target, summaries.binning.min_share)
        scores = _score_binned_counts(bins, target, group, ordered=True)
        scores |= _score_numeric_values(block, summaries, group)
        # Bins that were fitted to the label, or that isolate a heavy row, would make noise significant.
        bin_count = block.rule if isinstance(block.rule, int) else DEFAULT_BINS
        if block.rule in SUPERVISED_RULES:
            quantile_bins = bin_histograms(histograms, bin_count, target, 0)
            scores["log10p"] = _compute_log10p(quantile_bins, target, group)
        if target.weight and not isinstance(block.rule, tuple):
            has_heavy_row = find_heavy_rows(histograms, bin_count)
            if has_heavy_row.any():
                unweighted_bins = bin_histograms(histograms, bin_count, target, 0, by_row_count=True)
                unweighted_log10p = _compute_log10p(unweighted_bins, target, group)
                scores["log10p"][has_heavy_row] = unweighted_log10p[has_heavy_row]
    return scores


def _compute_log10p(bins: BinnedCounts, target: Target, group: int | None) -> np.ndarray:
    return compute_independence_log10p(build_class_tables(bins.starts, bins.counts, target, group))


def _score_association(tables: ContingencyTables, target: Target, ordered: bool) -> ScoreColumns:
    scores = compute_table_scores(tables)
    if target.binary:
        scores["iv"] = separation.compute_information_value(tables, target.positive)
        scores["bns"] = separation.compute_bi_normal_separation(
            tables, target.positive, np.full(len(tables), ordered)
        )
    return scores


def _score_binned_counts(
    bins: BinnedCounts, target: Target, group: int | None, ordered: bool
) -> ScoreColumns:
    """Compute the scores that need only contingency tables. `ordered` is False for categoricals."""
    tables = build_class_tables(bins.starts, bins.counts, target, group)
    first_rows = bins.starts[:-1]
    missing_rows = bins.starts[1:] - 1
    weights = tables.counts.sum(axis=1)
    total_weights = np.add.reduceat(weights, first_rows)
    squares = weights if tables.squared_weights is None else tables.squared_weights.sum(axis=1)
    present_squares = np.add.reduceat(squares, first_rows) - squares[missing_rows]

    scores = _score_association(tables, target, ordered)
    scores["count"] = total_weights - weights[missing_rows]
    scores["missing_rate"] = weights[missing_rows] / total_weights
    scores["effective_count"] = np.where(present_squares > 0, scores["count"] ** 2 / present_squares, 0)
    if target.groups:
        scores["psi"] = _compute_psi(bins, target, group)
    return scores


def _compute_psi(bins: BinnedCounts, target: Target, group: int | None) -> np.ndarray:
    """Compute the population stability index of `group` against the first, or the maximum of all groups."""
    # The axes are (groups, channels, rows). Without weights there is no SQUARES channel.
    group_sums = bins.counts.reshape(*bins.counts.shape[:2], len(target.groups), -1).sum(axis=3).T
    baseline = group_sums[0]
    compared = group_sums if group is None else [group_sums[group]]
    psi_by_group = [
        separation.compute_population_stability(
            baseline[WEIGHT], sums[WEIGHT], bins.starts, *baseline[SQUARES:], *sums[SQUARES:]
        )
        for sums in compared
    ]
    return np.max(psi_by_group, axis=0)


def _score_numeric_values(
    block: HistogramBlock, summaries: ProfileSummaries, group: int | None
) -> ScoreColumns:
    """Compute the scores that need moments or ranks, and so do not depend on the bins."""
    target, histograms = summaries.target, block.histograms
    moments = histograms.moments
    if target.groups:
        moments = moments.reshape(*moments.shape[:2], len(target.groups), -1)
        moments = pool_moments(moments, 2) if group is None else moments[:, :, group]
    class_moments = rebase_moments(moments, 2)
    total = pool_moments(class_moments, 2)
    cells = build_class_tables(histograms.starts, histograms.counts, target, group)
    distinct = np.minimum(histograms.distinct, summaries.row_count)
    if group is not None:  # known within a group only where each cell is one value
        is_exact = np.logical_and.reduceat(histograms.low == histograms.high, cells.starts[:-1])
        distinct = np.where(is_exact, _count_occupied_rows(cells.counts, cells.starts), distinct)
    weight = total[WEIGHT]
    m2 = np.where(distinct > 1, total[M2], 0.0)
    # One less than the weight, as for repeated rows, unless the weights are too small to be repeats.
    degrees_of_freedom = weight - np.minimum(total[SQUARES] / weight, 1)
    scores = {
        "entry_index": block.entry_indices,
        "slot": block.slots,
        "is_integer": histograms.is_integer,
        "ordinary_count": weight,
        "distinct": distinct,
        "mean": np.where(weight > 0, total[ORIGIN] + total[OFFSET], np.nan),
        "variance": np.where(degrees_of_freedom > 1e-12 * weight, m2 / degrees_of_freedom, np.nan),
    }
    if target.continuous:
        scores |= _score_moments_for_regression(total, m2)
        scores["spearman"] = separation.compute_spearman(cells)
    else:
        for name, values in _score_moments_for_classification(class_moments, m2, target).items():
            scores[name] = np.where(m2 > 0, values, np.nan)
        scores |= _score_ranks(cells, target)
    return scores


def _score_moments_for_regression(total: np.ndarray, m2: np.ndarray) -> ScoreColumns:
    weight = total[WEIGHT]
    r = moment_scores.compute_pearson(m2, _compute_label_m2(total), total[XY] - total[OFFSET] * total[Y])
    f, log10p = moment_scores.compute_regression_f(r, weight**2 / total[SQUARES])
    return {"pearson": r, "f": f, "f_log10p": log10p}


def _compute_label_m2(total: np.ndarray) -> np.ndarray:
    """Return the label's sum of squared deviations from its mean."""
    m2 = total[YY] - total[Y] ** 2 / total[WEIGHT]
    return np.where(m2 > 1e-13 * total[YY], m2, 0.0)  # for a constant label, m2 is rounding error


def _score_moments_for_classification(
    class_moments: np.ndarray, m2: np.ndarray, target: Target
) -> ScoreColumns:
    squared_weights = class_moments[SQUARES] if target.weight else None
    class_statistics = class_moments[WEIGHT], squared_weights, class_moments[OFFSET], class_moments[M2]
    f, log10p = moment_scores.compute_anova_f(*class_statistics)
    if not target.binary:
        return {"f": f, "f_log10p": log10p}
    label_m2 = class_moments[WEIGHT].prod(axis=1) / class_moments[WEIGHT].sum(axis=1)
    means = class_moments[OFFSET]
    mean_difference = means[:, target.positive] - means[:, 1 - target.positive]
    r = moment_scores.compute_pearson(m2, label_m2, label_m2 * mean_difference)
    t = moment_scores.compute_welch_t(*class_statistics, target.positive)
    return {"f": f, "f_log10p": log10p, "pearson": r, "t": t}


def _score_ranks(cells: ContingencyTables, target: Target) -> ScoreColumns:
    if not target.binary:
        return {}
    spearman = separation.compute_spearman(cells) * (1 if target.positive else -1)
    return separation.compute_auc_and_ks(cells, target.positive) | {"spearman": spearman}


def _score_categoricals(
    tables_by_entry: dict[int, LevelTable], target: Target, group: int | None
) -> ScoreColumns:
    tables = list(tables_by_entry.values())
    starts = np.cumsum([0, *(len(table.sums) for table in tables)])
    sums = np.concatenate([table.sums for table in tables])
    bins = BinnedCounts(starts, sums[:, : target.layout.depth], np.empty(0))
    scores = _score_binned_counts(bins, target, group, ordered=False)
    scores["entry_index"] = np.array(list(tables_by_entry))
    scores["slot"] = np.full(len(tables), NO_SLOT)
    scores["pooled_levels"] = np.array([table.pooled_levels for table in tables])
    level_weights = reduce_to_classes(sums[:, WEIGHT], target, group).copy()
    level_weights[starts[1:] - 1] = level_weights[starts[1:] - 2] = 0  # the missing and pooled rows
    scores["distinct"] = scores["pooled_levels"] + _count_occupied_rows(level_weights, starts)
    if target.continuous:
        scores |= _compute_anova(starts, reduce_to_classes(sums, target, group).sum(axis=2))
    for index, table in enumerate(tables):
        if table.sample is not None:
            for name, values in _score_sampled_levels(table, table.sample, target, group).items():
                scores[name][index] = values[0]
    scores["category_count"] = np.array(list(map(count_categories, tables)))
    scores["is_id"] = np.array(list(map(_is_id, tables, scores["log10p"])))
    return scores


def _is_id(table: LevelTable, log10p: float) -> bool:
    """Return whether a feature has ID values, and too few other rows for its table to be informative."""
    if not has_id_levels(table):
        return False
    other_row_count = table.row_counts.sum() - table.row_counts[-2]
    return not table.pooled_levels or (other_row_count < MIN_ROWS_FOR_ID and log10p > _MAX_SIGNIFICANT_LOG10P)


def _score_sampled_levels(
    table: LevelTable, sample: LevelSample, target: Target, group: int | None
) -> ScoreColumns:
    """Score one feature with pooled levels: tests on exact counts, and effect sizes by extrapolation."""
    tables = build_sampled_tables(table, sample, target, group)
    target = replace(target, groups=())
    scores = _score_level_sums(tables.exact, target)
    if not tables.is_extrapolated.any():
        return scores
    estimates = _score_level_sums(tables.estimated, target, tables.multiplicities)
    extrapolated = tables.estimated[tables.is_extrapolated]
    [log10p] = compute_independence_log10p(
        build_class_tables(np.array([0, len(extrapolated)]), extrapolated, target)
    )
    if log10p > _MAX_SIGNIFICANT_LOG10P:  # extrapolated sampling error could outrank a weak real feature
        del estimates[DEFAULT_SCORE]
    return scores | {name: values for name, values in estimates.items() if not name.endswith("log10p")}


def _score_level_sums(
    sums: np.ndarray, target: Target, multiplicities: np.ndarray | None = None
) -> ScoreColumns:
    """Score one feature from its (rows, channels, classes) sums."""
    starts = np.array([0, len(sums)])
    tables = replace(build_class_tables(starts, sums, target), multiplicities=multiplicities)
    scores = _score_association(tables, target, ordered=False)
    if target.continuous:
        scores |= _compute_anova(starts, sums.sum(axis=2), 1.0 if multiplicities is None else multiplicities)
    return scores


def _compute_anova(
    starts: np.ndarray, sums: np.ndarray, multiplicities: np.ndarray | float = 1.0
) -> ScoreColumns:
    """Compute the F test of a continuous label by level, from several features' (rows, channels) sums."""
    level_sums = (sums.T * multiplicities).T
    level_sums[starts[1:] - 1] = 0  # missing values are excluded from moments
    total = np.add.reduceat(level_sums, starts[:-1]).T
    weights = level_sums[:, WEIGHT]
    is_occupied = weights > 0
    deviations = level_sums[:, Y] / weights - np.repeat(total[Y] / total[WEIGHT], np.diff(starts))
    m2 = _compute_label_m2(total)
    between_m2 = np.add.reduceat(np.where(is_occupied, weights * deviations**2, 0), starts[:-1])
    between_m2 = np.minimum(between_m2, m2)
    level_counts = np.add.reduceat(is_occupied * multiplicities, starts[:-1])
    f, log10p = moment_scores.compute_anova_from_sums(
        between_m2, m2 - between_m2, level_counts, total[WEIGHT] ** 2 / total[SQUARES]
    )
    return {"f": f, "f_log10p": log10p}


def _count_occupied_rows(counts: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.add.reduceat(counts.any(axis=1), starts[:-1], dtype=int)


def _build_feature_names(feature_set: FeatureSet, entry_indices: np.ndarray, slots: np.ndarray) -> np.ndarray:
    names = np.array([entry.name for entry in feature_set.features], object)[entry_indices]
    for entry_index in np.unique(entry_indices[slots != NO_SLOT]):
        rows = np.flatnonzero(entry_indices == entry_index)
        names[rows] = feature_set.get_slot_names(
            feature_set.features[entry_index].column, slots[rows].tolist()
        )
    return names
