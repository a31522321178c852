"""Merge the summaries of two sets of rows."""

from __future__ import annotations

import logging
from copy import deepcopy
from dataclasses import replace

import numpy as np

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.rows import WEIGHT
from sparkfs.aggregates.target import Target
from sparkfs.aggregates.univariate.levels import LevelSummary
from sparkfs.aggregates.univariate.numeric import NumberSummary
from sparkfs.aggregates.univariate.slots import SlotSummaries
from sparkfs.engine.schemas.slots import unqualify_slot_name
from sparkfs.errors import SparkfsError
from sparkfs.profiling.collection import RANK_TOLERANCE, find_unresolved_quantiles
from sparkfs.profiling.feature_table import build_feature_table
from sparkfs.profiling.label import sort_column_values, validate_stratum_count
from sparkfs.profiling.summaries import ProfileSummaries

log = logging.getLogger(__name__)

_USE_LIKE_HINT = "Create the second with sparkfs.profile(..., like=first)"
_MAX_SILENTLY_POOLED_SHARE = 0.05  # of one profile's weight


def get_refinement_splits(earlier: ProfileSummaries) -> dict[str, tuple[float, ...]]:
    """Return the split points of an earlier profile's grids, to give a later one the same resolution."""
    pairs = zip(earlier.feature_set.features, earlier.states, strict=True)
    return {
        feature.name: state.splits
        for feature, state in pairs
        if isinstance(state, NumberSummary) and state.splits
    }


def merge_summaries(first: ProfileSummaries, second: ProfileSummaries) -> ProfileSummaries:
    """Return the summaries of both sets of rows, without modifying either argument."""
    incompatibility = _find_incompatibility(first, second)
    if incompatibility is not None:
        raise SparkfsError(f"These profiles can't be merged: {incompatibility}.")
    target = _merge_targets(first.target, second.target)
    states = []
    for feature, first_state in zip(first.feature_set.features, first.states, strict=True):
        state = deepcopy(first_state)
        other_state = deepcopy(second.states[second.entry_indices[feature.name]])
        state.expand_strata(get_stratum_indices(first.target, target), target.layout)
        other_state.expand_strata(get_stratum_indices(second.target, target), target.layout)
        if isinstance(state, LevelSummary):
            _merge_levels(feature.name, state, other_state)
        else:
            state.merge(other_state)
        if isinstance(state, SlotSummaries):
            state.compact()
        states.append(state)
    row_count = first.row_count + second.row_count
    unlabeled_row_count = first.unlabeled_row_count + second.unlabeled_row_count
    merged = ProfileSummaries(
        target, first.feature_set, first.binning, row_count, unlabeled_row_count, states
    )
    _validate_merged_resolution(merged, first, second)
    if first.population is not None or second.population is not None:
        merged.population = merge_summaries(first.population or first, second.population or second)
    return merged


def _find_incompatibility(first: ProfileSummaries, second: ProfileSummaries) -> str | None:
    """Return the first difference that prevents a merge, with its remedy, or None."""
    target, other_target = first.target, second.target
    if _list_target_signatures(target) != _list_target_signatures(other_target):
        return "their label, weight or by columns differ. Profile both with the same ones"
    if target.task != other_target.task:
        return f"one is for {target.task} and the other for {other_target.task}. {_USE_LIKE_HINT}"
    if target.edges != other_target.edges:
        return f"their continuous labels have different bins. {_USE_LIKE_HINT}"
    unmatched = _list_feature_signatures(first) ^ _list_feature_signatures(second)
    if unmatched:
        name = min(name for name, *_ in unmatched)
        return f"they differ in the feature {name!r}. Use the same features and types"
    if _list_slot_names(first) != _list_slot_names(second):
        return "their vector slots have different names. Use the same vocabulary"
    if first.feature_set.excluded_slots != second.feature_set.excluded_slots:
        return "they exclude different vector slots. Exclude the same ones"
    if not first.binning.is_mergeable_with(second.binning):
        return "their bins or special values differ. Profile both with the same settings"
    if target.binary and target.classes == other_target.classes and target.positive != other_target.positive:
        return "their positive classes differ. Pass the same value of positive"
    return None


def _get_signature(feature: Feature) -> tuple[str, ...]:
    """Return the properties that must be equal for two columns to have comparable values."""
    return feature.name, feature.storage_type, feature.type_family


def _list_target_signatures(target: Target) -> list[tuple[str, ...] | None]:
    columns = target.label, target.weight, target.by
    return [None if column is None else _get_signature(column) for column in columns]


def _list_feature_signatures(summaries: ProfileSummaries) -> set[tuple[str, ...]]:
    return {(*_get_signature(feature), feature.kind) for feature in summaries.feature_set.features}


def _list_slot_names(summaries: ProfileSummaries) -> set[tuple[str, int, str]]:
    """List the slot names without their column prefix, which format version 1 gave to fewer slots."""
    return {
        (column, index, unqualify_slot_name(column, name))
        for column, names in summaries.feature_set.slot_names.items()
        for index, name in names.items()
    }


def _merge_targets(first: Target, second: Target) -> Target:
    """Return a target with the classes and groups of both."""
    classes = (
        () if first.label is None else sort_column_values(first.label, {*first.classes, *second.classes})
    )
    groups = () if first.by is None else sort_column_values(first.by, {*first.groups, *second.groups})
    if len(classes) == 2 and (first.binary or second.binary):
        positive = first.positive if first.binary else second.positive
    else:
        positive = max(len(classes) - 1, 0)
    target = replace(first, classes=classes, groups=groups, positive=positive)
    validate_stratum_count(target)
    return target


def get_stratum_indices(target: Target, merged: Target) -> np.ndarray:
    """Return the index of each stratum of `target` among the strata of `merged`."""
    classes = np.array([merged.classes.index(value) for value in target.classes] or range(target.class_count))
    groups = np.array([merged.groups.index(value) for value in target.groups] or [0])
    return (groups[:, np.newaxis] * merged.class_count + classes).ravel()


def _merge_levels(name: str, state: LevelSummary, other_state: LevelSummary) -> None:
    """Merge `other_state` into `state`, for the categorical feature `name`. Both are modified."""
    sample = None
    if state.pooled_levels or other_state.pooled_levels:
        first_sample, second_sample = state.get_sample(), other_state.get_sample()
        if first_sample is not None and second_sample is not None:
            sample = first_sample.merge(second_sample)
    state.sample = other_state.sample = None
    _pool_unmatched_levels(name, other_state, reference=state)
    _pool_unmatched_levels(name, state, reference=other_state)
    state.merge(other_state)
    state.sample = sample
    state.pool_rare_levels(state.to_table().sums[:, WEIGHT].sum())
    if sample is not None:  # the sum of the two level counts includes each shared level twice
        estimated_pooled_levels = max(sample.estimate_level_count() - len(state.get_levels()), 1)
        state.pooled_levels = min(state.pooled_levels, estimated_pooled_levels)


def _pool_unmatched_levels(name: str, state: LevelSummary, reference: LevelSummary) -> None:
    """Pool the levels of `state` that `reference` may have pooled, whose merged counts would be inexact."""
    if not reference.pooled_levels or not len(state.get_levels()):
        return
    previous_pool_weight = state.pool[WEIGHT].sum()
    state.pool_all_except(reference.get_levels())
    newly_pooled_weight = state.pool[WEIGHT].sum() - previous_pool_weight
    if newly_pooled_weight > _MAX_SILENTLY_POOLED_SHARE * state.to_table().sums[:, WEIGHT].sum():
        log.warning("Merging pools frequent levels of %r, since the other profile pooled them as rare", name)


def _validate_merged_resolution(
    merged: ProfileSummaries, first: ProfileSummaries, second: ProfileSummaries
) -> None:
    """Raise if a feature's bins collapse in the merge, and warn if its quantiles are only less precise."""
    for key in find_unresolved_quantiles(merged):
        feature = merged.get_feature(*key)
        merged_edge_count = len(build_feature_table(merged, feature).edges)
        min_edge_count = min(len(build_feature_table(part, feature).edges) for part in (first, second))
        if merged_edge_count < min_edge_count - 1:
            raise SparkfsError(
                f"These profiles can't be merged: the values of {feature.name!r} are too concentrated "
                f"to keep its bins. {_USE_LIKE_HINT}, or give that feature cut-offs."
            )
        log.warning(
            "The rank error of the merged quantiles of %r may exceed %g%%", feature.name, 100 * RANK_TOLERANCE
        )
