"""Collect the correlations between numeric candidates, and Cramér's V for categorical ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from sparkfs.aggregates.covariance.comoments import CoMoments, RankMoments, RankTransform
from sparkfs.aggregates.covariance.design import MAX_MODEL_LEVELS
from sparkfs.aggregates.covariance.products import CrossProducts
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.pairwise.coders import LevelCoder, NumberCoder, SlotCoder
from sparkfs.aggregates.pairwise.pair_moments import PairMoments
from sparkfs.aggregates.rows import WEIGHT
from sparkfs.profiling.labeled_dataset import LabeledDataset
from sparkfs.profiling.pairs.codebook import Codebook
from sparkfs.profiling.pairs.counting import PairCounter
from sparkfs.profiling.profile import Profile
from sparkfs.selectors.candidates import Candidates
from sparkfs.stats.association.pairwise import compute_imputed_covariance, compute_pairwise_pearson
from sparkfs.stats.association.redundancy import (
    Coverage,
    MissingnessTest,
    compute_ordinary_cramers_v,
    pool_ordinary_rows,
)
from sparkfs.stats.tables import ContingencyTables

# A wider table is profiled a few columns at a time, which is faster and smaller than sharing one pass.
_MAX_SHARED_SCAN_FEATURES = 512


@dataclass(frozen=True)
class NumericMoments:
    """The co-moments of the usable numeric candidates. Matrices are in the order of `members`."""

    members: np.ndarray  # their indices among the usable candidates
    _products: CrossProducts | None  # None with fewer than two of them
    _rows: np.ndarray  # their rows in `_products`
    _collect_comoments: Callable[[np.ndarray], np.ndarray] | None  # None for ranks, which are bounded

    def compute_pearson(self) -> tuple[np.ndarray, np.ndarray]:
        """Compute each pair's correlation over the rows where both are present, and those rows' weight."""
        if self._products is None:
            return np.eye(len(self.members)), np.eye(len(self.members))
        pearson, weights = compute_pairwise_pearson(self._products, self._collect_comoments)
        return self._select_members(pearson), self._select_members(weights)

    def compute_covariance(self) -> np.ndarray:
        """Compute the covariance matrix, with each missing value imputed by its feature's mean."""
        if self._products is None:
            return np.eye(len(self.members))
        return self._select_members(compute_imputed_covariance(self._products))

    def _select_members(self, matrix: np.ndarray) -> np.ndarray:
        return matrix[np.ix_(self._rows, self._rows)]


def collect_numeric_moments(candidates: Candidates, *, use_ranks: bool = False) -> NumericMoments:
    """Collect the co-moments of values or of ranks. Values share the profile's pass, if it has not run."""
    labeled_data = candidates.labeled_data
    features = _filter_numeric(candidates.get_features_without_scan() or [])
    if use_ranks or not 0 < len(features) <= _MAX_SHARED_SCAN_FEATURES:
        features = _filter_numeric(candidates.features)
    products = None
    if len(features) > 1:
        special = labeled_data.config.binning.special
        aggregate: CoMoments
        if use_ranks:
            profile = candidates.profile
            transforms = {feature.name: _build_rank_transform(profile, feature) for feature in features}
            aggregate = RankMoments(features, transforms, special)
        else:
            aggregate = CoMoments(features, pairwise=True, special=special)
        labeled_data.get_profile(aggregate, features)
        products = aggregate.pool_folds()
    row_by_name = {feature.name: row for row, feature in enumerate(features)}
    members = np.flatnonzero([not feature.is_categorical for feature in candidates.features])
    rows = np.array([row_by_name[name] for name in candidates.scores.index[members]], int)
    collect_comoments = None if use_ranks else partial(_collect_comoments, labeled_data, features)
    return NumericMoments(members, products, rows, collect_comoments)


def _filter_numeric(features: Sequence[Feature]) -> list[Feature]:
    return [feature for feature in features if not feature.is_categorical]


def _collect_comoments(
    labeled_data: LabeledDataset, features: Sequence[Feature], pairs: np.ndarray
) -> np.ndarray:
    aggregate = PairMoments(features, pairs, labeled_data.config.binning.special)
    return labeled_data.scan(aggregate, aggregate.features, "Refining correlations").comoments


def _build_rank_transform(profile: Profile, feature: Feature) -> RankTransform:
    histogram = profile.summaries.build_histogram(feature)
    return RankTransform(histogram.low, histogram.counts[:, WEIGHT].sum(axis=1))


def build_coverage(candidates: Candidates) -> Coverage:
    scores = candidates.scores
    ordinary_weights = scores["ordinary_count"].fillna(scores["count"]).to_numpy(float)
    total_weight = candidates.labeled_data.label_summary.total_weight
    return Coverage(ordinary_weights / total_weight, _mask_presence_indicators(candidates))


def build_missingness_test(candidates: Candidates, overlap: np.ndarray) -> MissingnessTest:
    def build_table(index: int) -> ContingencyTables:
        table = candidates.profile.build_feature_table(candidates.scores.index[index])
        return pool_ordinary_rows(table.table, len(table.special))

    return MissingnessTest(build_coverage(candidates), overlap, build_table)


def _mask_presence_indicators(candidates: Candidates) -> np.ndarray:
    return candidates.scores["distinct"].to_numpy() == 1


def mask_nominal_features(candidates: Candidates) -> np.ndarray:
    """Mask the candidates that have no correlation: categoricals and presence indicators."""
    return (candidates.scores["kind"] == "categorical").to_numpy() | _mask_presence_indicators(candidates)


def build_association_codebook(candidates: Candidates) -> Codebook:
    return Codebook(candidates.profile, candidates.features, MAX_MODEL_LEVELS)


def iter_cramers_v(
    candidates: Candidates, codebook: Codebook, targets: np.ndarray, others: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Pair each of `targets` with each of `others`, and yield blocks of pairs.

    A block has the first indices, the second indices, Cramér's V and the fraction of rows that it uses.
    """
    if not len(targets) or not len(others):
        return
    is_ordinary = _mask_ordinary_codes(candidates, codebook)
    is_indicator = _mask_presence_indicators(candidates)
    label_summary = candidates.labeled_data.label_summary
    counter = PairCounter(candidates.labeled_data, codebook, by_class=False)
    for first, second, counts, _ in counter.count_pairs_between(targets, others):
        cramers_v, fractions = compute_ordinary_cramers_v(
            counts,
            is_ordinary[: counts.shape[0], first],
            is_ordinary[: counts.shape[1], second],
            is_indicator[first] | is_indicator[second],
            label_summary.total_weight,
            label_summary.effective_row_count,
        )
        yield first, second, cramers_v, fractions


def _mask_ordinary_codes(candidates: Candidates, codebook: Codebook) -> np.ndarray:
    """Return a (codes, features) array that is False for the codes of missing and special values."""
    is_ordinary = np.ones((codebook.widths.max(), len(codebook)), bool)
    has_missing = candidates.scores["missing_rate"].to_numpy() > 0
    for members, coder, _ in codebook.build_groups(np.arange(len(codebook)), int(codebook.widths.sum())):
        if isinstance(coder, NumberCoder):
            bin_counts = np.isfinite(coder.edges).sum(axis=1) + 1
            is_ordinary[:, members] = np.arange(len(is_ordinary))[:, np.newaxis] < bin_counts
        elif isinstance(coder, SlotCoder):
            is_ordinary[coder.null_codes, members] = ~has_missing[members]
        elif isinstance(coder, LevelCoder):
            is_ordinary[[len(levels) - 1 for levels in coder.known], members] = ~has_missing[members]
    return is_ordinary


def fill_nominal_pairs(
    matrix: np.ndarray, candidates: Candidates, overlap: np.ndarray | None = None
) -> list[str]:
    """Write Cramér's V to `matrix`, and its fraction of rows to `overlap`, for pairs with a nominal feature.

    Returns the names of the features whose rare levels were pooled.
    """
    nominal = np.flatnonzero(mask_nominal_features(candidates))
    if not len(nominal) or len(matrix) < 2:
        return []
    codebook = build_association_codebook(candidates)
    blocks = iter_cramers_v(candidates, codebook, nominal, np.arange(len(matrix)))
    for first, second, cramers_v, fractions in blocks:
        matrix[first, second] = matrix[second, first] = cramers_v
        if overlap is not None:
            overlap[first, second] = overlap[second, first] = fractions
    return codebook.pooled_feature_names
