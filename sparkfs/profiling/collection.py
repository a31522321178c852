"""Scan the features into summaries, and rescan those whose histograms do not resolve their quantiles."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparkfs.aggregates.base import Aggregate, CompositeAggregate
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target import Target
from sparkfs.aggregates.univariate.slots import SlotSummaries, TooManyGrids
from sparkfs.aggregates.univariate.summaries import MAX_PASS_BYTES, FeatureSummaries, SummaryPlan
from sparkfs.engine.schemas.features import FeatureSet
from sparkfs.errors import SparkfsError
from sparkfs.messages import format_names
from sparkfs.profiling.binning import DEFAULT_BINS, Binning, build_class_tables
from sparkfs.profiling.source import ScanSource
from sparkfs.profiling.summaries import NO_SLOT, ProfileSummaries
from sparkfs.stats.binning.quantiles import find_straddled_cells

log = logging.getLogger(__name__)

MAX_STATE_BYTES = 8e9
RANK_TOLERANCE = 0.005
_MAX_REFINEMENTS = 4


def collect_summaries(
    source: ScanSource,
    target: Target,
    feature_set: FeatureSet,
    binning: Binning,
    plan: SummaryPlan,
    extra_aggregate: Aggregate | None = None,
    extra_features: Sequence[Feature] = (),
) -> ProfileSummaries:
    """Summarize the features of `plan`. The first pass also fills `extra_aggregate` from `extra_features`."""
    _validate_state_size(plan, len(plan.features))
    block_size = plan.grids_per_pass
    if block_size < len(plan.features):
        log.info("Reading %d features at a time, to stay within the memory limit of a task", block_size)
    states = []
    for start in range(0, len(plan.features), block_size):
        block_plan = replace(plan, features=plan.features[start : start + block_size])
        states += _scan_states(source, target, block_plan, None if start else extra_aggregate, extra_features)
    checksum = source.checksum
    assert checksum is not None  # at least the label has been scanned
    summaries = ProfileSummaries(
        target, feature_set, binning, checksum.row_count, checksum.unlabeled_row_count, states
    )
    for _ in range(_MAX_REFINEMENTS):
        cell_bounds = find_unresolved_quantiles(summaries)
        if not cell_bounds:
            break
        _refine_histograms(source, summaries, plan, cell_bounds)
    return summaries


def _scan_states(
    source: ScanSource,
    target: Target,
    plan: SummaryPlan,
    extra_aggregate: Aggregate | None = None,
    extra_features: Sequence[Feature] = (),
) -> list[Any]:
    """Return the state of each feature of `plan`. A dense vector that is too large gets separate passes."""
    summaries = FeatureSummaries(plan)
    try:
        if extra_aggregate is not None:
            features = [*plan.features, *extra_features]
            source.scan(CompositeAggregate(summaries, extra_aggregate), features, target, "Profiling")
        elif plan.features:
            source.scan(summaries, plan.features, target, "Profiling")
    except TooManyGrids as error:
        column, size = error.args
        other_features = list(plan.features)
        vector_index = [(feature.column, feature.kind) for feature in other_features].index(
            (column, "vector")
        )
        vector_plan = replace(plan, features=[other_features.pop(vector_index)])
        vector_state = _scan_vector_in_blocks(source, target, vector_plan, size)
        other_plan = replace(plan, features=other_features)
        states = _scan_states(source, target, other_plan, extra_aggregate, extra_features)
        states.insert(vector_index, vector_state)
        return states
    summaries.compact_states()
    return [summaries.states.get(index) for index in range(len(plan.features))]


def _scan_vector_in_blocks(source: ScanSource, target: Target, plan: SummaryPlan, size: int) -> SlotSummaries:
    """Return the state of the only feature of `plan`, a dense vector of `size` slots."""
    _validate_state_size(plan, size)
    block_size = plan.grids_per_pass
    log.info("Reading %d slots at a time, to stay within the memory limit of a task", block_size)
    states = []
    for start in range(0, size, block_size):
        states += _scan_states(source, target, replace(plan, slots=range(start, start + block_size)))
    merged = states[0]
    for state in states[1:]:
        merged.merge_slots(state)
    return merged


def find_unresolved_quantiles(summaries: ProfileSummaries) -> dict[tuple[int, int], set[float]]:
    """Return, by entry index and slot, the bounds of the multi-valued cells that straddle a quantile."""
    cell_bounds: dict[tuple[int, int], set[float]] = defaultdict(set)
    for block in summaries.iter_grid_blocks(cell_share=2 * RANK_TOLERANCE):
        if isinstance(block.rule, tuple):
            continue
        histograms = block.histograms
        cells = build_class_tables(histograms.starts, histograms.counts, summaries.target)
        bin_count = block.rule if isinstance(block.rule, int) else DEFAULT_BINS
        is_straddled = find_straddled_cells(cells, bin_count, RANK_TOLERANCE)
        for cell in np.flatnonzero(is_straddled & (histograms.high > histograms.low)):
            feature_index = np.searchsorted(histograms.starts, cell, side="right") - 1
            key = int(block.entry_indices[feature_index]), int(block.slots[feature_index])
            bounds = float(histograms.low[cell]), float(histograms.high[cell])
            cell_bounds[key].update(bound for bound in bounds if np.isfinite(bound))
    return cell_bounds


def _refine_histograms(
    source: ScanSource,
    summaries: ProfileSummaries,
    plan: SummaryPlan,
    cell_bounds: Mapping[tuple[int, int], set[float]],
) -> None:
    """Rescan the features of `cell_bounds` with grids split at those bounds, and replace their states."""
    features = [summaries.get_feature(*key) for key in cell_bounds]
    names = format_names([feature.name for feature in features])
    log.info("Reading %s again: the values are too concentrated for one pass to resolve the quantiles", names)
    states = summaries.states
    splits = {}
    for feature, ((entry_index, slot), bounds) in zip(features, cell_bounds.items(), strict=True):
        state = states[entry_index] if slot == NO_SLOT else states[entry_index].dense_slots[slot]
        splits[feature.name] = sorted(bounds.union(state.splits))
    refined = FeatureSummaries(replace(plan, features=features, splits=splits))
    source.scan(refined, features, summaries.target, "Refining bins")
    for index, (entry_index, slot) in enumerate(cell_bounds):
        if slot == NO_SLOT:
            states[entry_index] = refined.states[index]
        else:
            states[entry_index].replace_summary(slot, refined.states[index])


def _validate_state_size(plan: SummaryPlan, feature_count: int) -> None:
    if plan.grid_bytes > MAX_PASS_BYTES:
        raise SparkfsError(
            f"With weights, one feature's histogram for {plan.layout.strata:,} combinations of class and "
            f"group exceeds a task's limit of {MAX_PASS_BYTES / 1e6:.0f} MB. Use coarser groups."
        )
    state_bytes = feature_count * plan.grid_bytes
    if state_bytes > MAX_STATE_BYTES:
        raise SparkfsError(
            f"{feature_count:,} features by {plan.layout.strata:,} classes and groups would need about "
            f"{state_bytes / 1e9:.0f} GB on the driver, and the limit is {MAX_STATE_BYTES / 1e9:.0f} GB. "
            "Profile fewer features at a time, or use fewer groups."
        )
