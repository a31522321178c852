"""The passes that score pairs of columns. A pass's state is bounded, so many pairs take several passes."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from sparkfs.aggregates.base import CompositeAggregate
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.pairwise.power_sums import CrossSums, FeaturePair, PairSums, PowerSums
from sparkfs.aggregates.pairwise.terms import Factor, LabelAxes, ProductTerm
from sparkfs.features.formulas import Formula, SpecialValues, scan_excluding_placeholders
from sparkfs.profiling.labeled_dataset import LabeledDataset
from sparkfs.search.ranking import rank_descending
from sparkfs.stats.construction.cross_selection import select_crosses
from sparkfs.stats.construction.crosses import CrossScore, compute_cross_score
from sparkfs.stats.construction.pair_screen import PairScreen
from sparkfs.stats.construction.pair_selection import PairShortlist, PairThresholds
from sparkfs.stats.construction.term_scores import PowerMoments

MAX_PASS_BYTES = 32_000_000
#: A cross is scored on this many of each feature's most frequent levels, with the others pooled.
_MAX_CROSSED_LEVELS = 50


class ConstructedFeature(NamedTuple):
    formula: Formula
    is_interaction: bool
    gain: float
    log10p: float


@dataclass(frozen=True)
class NumericPairSearch:
    """The result of `screen_numeric_pairs`."""

    data: LabeledDataset
    label: LabelAxes
    features: Sequence[Feature]
    special_values: SpecialValues  # including the detected placeholders
    screen: PairScreen

    @property
    def test_count(self) -> int:
        return 2 * self.screen.candidate_count  # each is tested as an interaction and as a combination

    def select_features(self, k: int, thresholds: PairThresholds) -> Iterator[ConstructedFeature]:
        """Yield features in order of selection. One more pass measures the best candidates' redundancy."""
        candidates = self.screen.find_candidates(2 * k + 30, thresholds.min_gain)
        if not candidates:
            return
        screened_terms = _build_terms(self.features, self.special_values)
        shortlist = PairShortlist(candidates, screened_terms, self.screen.terms.mean[:, 0])
        pair_sums = PairSums(shortlist.terms, range(len(shortlist.terms)), None, 1)
        power_sums = PowerSums([[term] for term in shortlist.terms], self.label)
        self.data.scan(CompositeAggregate(pair_sums, power_sums), pair_sums.features, "Comparing pairs")
        moments = PowerMoments.from_sums(power_sums)
        for candidate, log10p in shortlist.select_pairs(moments, pair_sums, thresholds):
            parents = (self.features[candidate.first], self.features[candidate.second])
            formula = Formula(candidate.operation, parents)
            yield ConstructedFeature(formula, candidate.is_interaction, candidate.gain, log10p)


def screen_numeric_pairs(
    data: LabeledDataset,
    label: LabelAxes,
    features: Sequence[Feature],
    operations: Collection[str],
    declared: SpecialValues,
) -> NumericPairSearch:
    """Score `operations` on all pairs of `features`, with one pass per block of first features."""
    bytes_per_first_feature = 2 * len(features) * PairSums.get_bytes_per_pair(2, label.axis_count)
    block_size = max(MAX_PASS_BYTES // bytes_per_first_feature, 1)
    indices = range(len(features))
    first_block, *other_blocks = (indices[start : start + block_size] for start in indices[::block_size])

    def create_first_sums(special_values: SpecialValues) -> CompositeAggregate:
        terms = _build_terms(features, special_values)
        power_sums = PowerSums([[term] for term in terms], label)
        return CompositeAggregate(PairSums(terms, first_block, label, 2), power_sums)

    first_sums, special_values = scan_excluding_placeholders(
        data.dataset, data.target, features, declared, create_first_sums
    )
    screen = PairScreen(PowerMoments.from_sums(cast(PowerSums, first_sums.members[1])), operations)
    screen.update(cast(PairSums, first_sums.members.pop(0)))  # removed, to free it before the next pass
    terms = _build_terms(features, special_values)
    for block in other_blocks:
        screen.update(data.scan(PairSums(terms, block, label, 2), features, "Scoring pairs"))
    return NumericPairSearch(data, label, features, special_values, screen)


def _build_terms(features: Sequence[Feature], special_values: SpecialValues) -> list[ProductTerm]:
    """Build the terms in the order that `PairScreen` expects: all the features, then their reciprocals."""
    return [
        (Factor(feature, function, special=special_values.get_values(feature)),)
        for function in ("raw", "reciprocal")
        for feature in features
    ]


@dataclass(frozen=True)
class CrossSearch:
    """The result of `score_crosses`."""

    scores: dict[FeaturePair, CrossScore]

    @property
    def test_count(self) -> int:
        return len(self.scores)

    def select_features(self, k: int, thresholds: PairThresholds) -> Iterator[ConstructedFeature]:
        """Yield features by descending gain. `k` is unused, since no shortlist is needed."""
        if not self.scores:
            return
        ranking = rank_descending(np.array([score.gain for score in self.scores.values()]))
        for pair, log10p in select_crosses(self.scores, ranking, thresholds):
            yield ConstructedFeature(Formula("cross", pair), True, self.scores[pair].gain, log10p)


def score_crosses(data: LabeledDataset, label: LabelAxes, features: Sequence[Feature]) -> CrossSearch:
    """Score the crosses of all pairs of categorical `features`, after one pass that finds their levels."""
    levels = _collect_frequent_levels(data, features)
    pairs_by_pass: dict[int, list[FeaturePair]] = {}
    total_bytes = 0
    for first, second in combinations(levels, 2):
        cell_count = (len(levels[first]) + 1) * (len(levels[second]) + 1)
        total_bytes += 8 * (label.axis_count + 2) * cell_count
        pairs_by_pass.setdefault(total_bytes // MAX_PASS_BYTES, []).append((first, second))
    scores = {}
    for pairs in pairs_by_pass.values():
        sums = CrossSums(pairs, levels, label)
        data.scan(sums, sums.features, "Scoring crosses")
        for index, pair in enumerate(pairs):
            scores[pair] = compute_cross_score(sums.tables[index], data.label_summary.effective_row_count)
    return CrossSearch(scores)


def _collect_frequent_levels(data: LabeledDataset, features: Sequence[Feature]) -> dict[Feature, pa.Array]:
    """Collect each feature's most frequent levels, followed by null. IDs and constants are omitted."""
    data.feature_set.features = list(features)
    profile = data.get_profile()
    levels = {}
    for feature in features:
        if feature.name not in profile.flaws.index:
            frequent = profile.build_feature_table(feature.name).get_most_frequent_levels(_MAX_CROSSED_LEVELS)
            levels[feature] = pa.concat_arrays([frequent, pa.nulls(1, frequent.type)])
    return levels
