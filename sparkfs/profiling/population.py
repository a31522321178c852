"""Summarize the rows without a label too, so that `psi` measures the drift of all the rows."""

from __future__ import annotations

import logging
from copy import copy
from dataclasses import replace

from sparkfs.aggregates.rows import WEIGHT
from sparkfs.aggregates.target import PopulationTarget
from sparkfs.aggregates.univariate.summaries import SummaryPlan, make_cardinality_error
from sparkfs.engine.scanning.dataset import Dataset
from sparkfs.engine.schemas.features import FeatureSet
from sparkfs.profiling.binning import Binning
from sparkfs.profiling.collection import collect_summaries
from sparkfs.profiling.label import MAX_CLASSES, sort_column_values, validate_stratum_count
from sparkfs.profiling.merging import get_stratum_indices
from sparkfs.profiling.summaries import ProfileSummaries

log = logging.getLogger(__name__)


def add_population(dataset: Dataset, summaries: ProfileSummaries, plan: SummaryPlan) -> ProfileSummaries:
    """Return `summaries` with its `population`, and with the groups that have no labeled row.

    This reads the data only if there is a `by` column and some rows are unlabeled. The states of
    `summaries` are then modified, and shared with the result.
    """
    labeled_target = summaries.target
    by = labeled_target.by
    if by is None or not summaries.unlabeled_row_count:
        return summaries
    log.info(
        "Scanning again, so that psi includes the %d rows without a label", summaries.unlabeled_row_count
    )
    dataset = copy(dataset)
    dataset.checksum = None  # the earlier passes counted only the labeled rows
    unlabeled_target = PopulationTarget(
        weight=labeled_target.weight, by=by, default_weight=plan.total_weight / plan.rows
    )
    group_plan = SummaryPlan([by], unlabeled_target.layout, max_levels=MAX_CLASSES)
    group_summaries = collect_summaries(dataset, unlabeled_target, FeatureSet([by]), Binning(), group_plan)
    group_table = group_summaries.states[0].to_table()
    if len(group_table.levels) > MAX_CLASSES:
        raise make_cardinality_error(by.name, MAX_CLASSES)
    groups = {*labeled_target.groups, *group_table.levels.to_pylist()}
    if group_table.row_counts[-1]:
        groups.add(None)
    target = replace(labeled_target, groups=sort_column_values(by, groups))
    validate_stratum_count(target)

    scan_target = replace(
        unlabeled_target, task=target.task, classes=target.classes, edges=target.edges, groups=target.groups
    )
    total_weight = float(group_table.sums[:, WEIGHT].sum())
    plan = replace(plan, layout=target.layout, rows=group_summaries.row_count, total_weight=total_weight)
    population = collect_summaries(dataset, scan_target, summaries.feature_set, summaries.binning, plan)
    for state in summaries.states:
        state.expand_strata(get_stratum_indices(labeled_target, target), target.layout)
    return replace(summaries, target=target, population=replace(population, target=target))
