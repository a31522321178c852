"""Detect bigint and decimal columns whose distinct values round to the same double."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target import Target
from sparkfs.aggregates.univariate.levels import LevelSummary
from sparkfs.aggregates.univariate.numeric import Histograms
from sparkfs.aggregates.univariate.summaries import SummaryPlan
from sparkfs.engine.scanning.dataset import Dataset
from sparkfs.engine.schemas.features import FeatureSet
from sparkfs.messages import format_names
from sparkfs.profiling.binning import Binning
from sparkfs.profiling.collection import collect_summaries
from sparkfs.profiling.summaries import ProfileSummaries

_MAX_EXACT_INTEGER = 2**53
_NARROW_RANGE_ULPS = 1024
#: A column with more distinct doubles has enough resolution for every numeric score, and is not checked.
_MAX_CHECKED_DISTINCT = 20_000
#: A column with no more distinct doubles has too little resolution to be scored as a number.
_MAX_DEGENERATE_DISTINCT = 20
#: Fewer collisions than this share of the distinct values are chance ties, as in nanosecond timestamps.
_MIN_COLLISION_SHARE = 0.005
#: The distinct doubles are an estimate, with a standard error of 4%, if the levels were pooled.
_MIN_POOLED_COLLISION_SHARE = 0.2


class DoubleCollisions(NamedTuple):
    """The numeric features whose distinct values collide as doubles."""

    categorical: dict[str, LevelSummary]  # those to score as categorical, with their exact summaries
    rounded: list[str]  # those that stay numeric

    def format_warnings(self) -> list[str]:
        outcomes = {
            "They were scored as categorical; declare them so to skip this check": list(self.categorical),
            "They were scored as rounded numbers; declare them categorical if they are codes": self.rounded,
        }
        return [
            f"Distinct values round to the same double in {format_names(names)}. {outcome}. If they are "
            "quantities, subtract an offset first."
            for outcome, names in outcomes.items()
            if names
        ]


def has_large_values(histogram: Histograms) -> bool:
    """Return whether the values reach 2^53, beyond which a double cannot hold every integer."""
    return _get_max_magnitude(histogram) >= _MAX_EXACT_INTEGER


def has_narrow_range(feature: Feature, histogram: Histograms) -> bool:
    """Return whether the values span few doubles, and the column's type is finer than their spacing."""
    spacing = float(np.spacing(_get_max_magnitude(histogram)))
    scale = int(feature.dtype.removesuffix(")").rpartition(",")[2]) if feature.is_wide_decimal else 0
    return spacing > 10.0**-scale and histogram.high[-1] - histogram.low[0] <= _NARROW_RANGE_ULPS * spacing


def may_have_collisions(feature: Feature, histogram: Histograms) -> bool:
    return feature.exceeds_double_precision and (
        has_large_values(histogram) or has_narrow_range(feature, histogram)
    )


def collect_exact_levels(
    dataset: Dataset, target: Target, plan: SummaryPlan, features: Sequence[Feature]
) -> list[LevelSummary]:
    """Summarize `features` as categoricals, in one pass that reads no other feature."""
    categoricals = [feature._replace(kind="categorical") for feature in features]
    plan = replace(plan, features=categoricals)
    return collect_summaries(dataset, target, FeatureSet(categoricals), Binning(), plan).states


def count_levels(state: LevelSummary) -> int:
    return len(state.get_levels()) + state.pooled_levels


def find_collisions(dataset: Dataset, summaries: ProfileSummaries, plan: SummaryPlan) -> DoubleCollisions:
    """Find the features whose values collide. This scans only those whose range allows a collision."""
    candidates: dict[Feature, float] = {}  # each with its number of distinct doubles
    for feature in summaries.feature_set.features:
        if feature.kind == "numeric" and feature.exceeds_double_precision:
            histogram = summaries.build_histogram(feature)
            if may_have_collisions(feature, histogram) and histogram.distinct[0] <= _MAX_CHECKED_DISTINCT:
                candidates[feature] = float(histogram.distinct[0])
    collisions = DoubleCollisions({}, [])
    states = collect_exact_levels(dataset, summaries.target, plan, list(candidates)) if candidates else []
    for (feature, double_count), state in zip(candidates.items(), states, strict=True):
        level_count = count_levels(state)
        if not state.pooled_levels:
            double_count = len(set(map(float, state.get_levels().to_pylist())))
        min_share = _MIN_POOLED_COLLISION_SHARE if state.pooled_levels else _MIN_COLLISION_SHARE
        if level_count - double_count < min_share * level_count:
            continue
        # A categorical whose values do not repeat is dropped as an ID, while its doubles may still predict.
        is_code = 2 * level_count <= summaries.row_count or double_count <= _MAX_DEGENERATE_DISTINCT
        if is_code and feature.name not in summaries.binning.feature_names:
            collisions.categorical[feature.name] = state
        else:
            collisions.rounded.append(feature.name)
    return collisions


def convert_to_categorical(summaries: ProfileSummaries, collisions: DoubleCollisions) -> ProfileSummaries:
    """Return `summaries` with the exact summary in place of each colliding feature's numeric one."""
    features, states = list(summaries.feature_set.features), list(summaries.states)
    for name, state in collisions.categorical.items():
        index = summaries.entry_indices[name]
        features[index] = features[index]._replace(kind="categorical")
        states[index] = state
    return replace(summaries, feature_set=replace(summaries.feature_set, features=features), states=states)


def _get_max_magnitude(histogram: Histograms) -> float:
    return float(max(abs(histogram.low[0]), abs(histogram.high[-1])))
