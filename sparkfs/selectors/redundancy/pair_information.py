"""Measure every candidate against the features that a greedy search is likely to select, many per pass."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from sparkfs.aggregates.pairwise.pair_moments import POWERS, CrossMoments
from sparkfs.profiling.labeled_dataset import LabeledDataset
from sparkfs.profiling.pairs.codebook import Codebook
from sparkfs.profiling.pairs.counting import PASS_BYTES, PairCounter, PairTables
from sparkfs.search.information import PairInformation
from sparkfs.selectors.candidates import Candidates
from sparkfs.selectors.redundancy.associations import (
    build_association_codebook,
    build_coverage,
    collect_numeric_moments,
    fill_nominal_pairs,
    iter_cramers_v,
    mask_nominal_features,
)
from sparkfs.stats.association.pairwise import compute_cross_pearson
from sparkfs.stats.association.redundancy import MarginalEntropies, compute_f_relevance
from sparkfs.stats.information import compute_entropy, compute_feature_entropy, compute_mutual_information

#: Up to this many candidates, fcq collects the full correlation matrix in the profile's pass.
MAX_MATRIX_FEATURES = 1000
# Counting a value against this many extra features costs about as much as reading it.
_MAX_EXTRA_PREFETCH = 24
_MAX_PAIRS_PER_PASS = 4_000_000
# Below both limits, counting all the pairs costs no more than about one extra pass.
_MAX_CHEAP_INCREMENTS = 1e9  # pairs times rows
_MAX_CHEAP_CELLS = 4e6
_TRIANGLE_SHARE = 0.6  # counting all the pairs takes a little over half of the square matrix


def _get_prefetch_count(remaining_steps: int) -> int:
    return min(8 * remaining_steps - 7, remaining_steps + _MAX_EXTRA_PREFETCH)


class MutualInformationSource:
    """A `PairInformationSource` in bits, from pair tables."""

    similarity_name = "symmetric uncertainty"
    #: From this similarity, a rejected feature is reported as redundant. Two normal variables reach it at a
    #: correlation of about 0.95.
    redundancy_threshold = 0.5

    def __init__(self, labeled_data: LabeledDataset, codebook: Codebook, by_class: bool) -> None:
        self._labeled_data = labeled_data
        self._codebook = codebook
        self._by_class = by_class
        tables = codebook.tables
        self.relevance = compute_mutual_information(tables)
        label_entropy = float(compute_entropy(tables.class_totals[0]))
        self._entropies = MarginalEntropies(compute_feature_entropy(tables), label_entropy)

    def measure_pairs(self, likely: np.ndarray, remaining_steps: int) -> dict[int, PairInformation]:
        targets, blocks = self._count_pairs(likely, _get_prefetch_count(remaining_steps))
        counts = ((block.first, block.second, block.counts) for block in blocks)
        information = self._entropies.compute_pair_information(targets, counts)
        return {feature: PairInformation(*arrays) for feature, arrays in information.items()}

    def compute_similarity(self, feature: int, pair_information: PairInformation) -> np.ndarray:
        return self._entropies.compute_symmetric_uncertainty(feature, pair_information.redundancy)

    def _count_pairs(
        self, likely: np.ndarray, prefetch_count: int
    ) -> tuple[np.ndarray, Iterator[PairTables]]:
        """Choose how many of `likely` to pair with all the features in one pass, and count their tables."""
        counter = PairCounter(self._labeled_data, self._codebook, self._by_class)
        code_counts = self._codebook.widths - 1
        total_codes = code_counts.sum()
        feature_count = len(self._codebook)
        all_features = np.arange(feature_count)
        class_count = self._labeled_data.target.class_count if self._by_class else 1
        is_cheap = (
            feature_count**2 / 2 * self._labeled_data.label_summary.row_count <= _MAX_CHEAP_INCREMENTS
            and float(total_codes) ** 2 / 2 * class_count <= _MAX_CHEAP_CELLS
        )
        fits_in_one_pass = (
            counter.estimate_pair_bytes(total_codes, total_codes) * _TRIANGLE_SHARE <= PASS_BYTES
            and feature_count**2 <= _MAX_PAIRS_PER_PASS
        )
        if fits_in_one_pass and (is_cheap or feature_count <= 3 * prefetch_count):
            return likely, counter.count_pairs_within(all_features)
        max_codes = PASS_BYTES / counter.estimate_pair_bytes(1, total_codes)
        memory_limit = int(np.searchsorted(np.cumsum(code_counts[likely]), max_codes))
        target_count = min(prefetch_count, memory_limit, _MAX_PAIRS_PER_PASS // feature_count)
        targets = likely[: max(target_count, 1)]
        return targets, counter.count_pairs_between(targets, all_features)


class CorrelationSource:
    """A `PairInformationSource` for fcq: F statistics, and absolute correlations or Cramér's V.

    `matrix` has every pair, or is None if `measure_pairs` is to scan for the rows that it needs.
    """

    similarity_name = "correlation"
    redundancy_threshold = 0.9

    def __init__(self, candidates: Candidates, relevance: np.ndarray, matrix: np.ndarray | None) -> None:
        self._candidates = candidates
        self.relevance = relevance
        self._matrix = matrix

    def measure_pairs(self, likely: np.ndarray, remaining_steps: int) -> dict[int, PairInformation]:
        if self._matrix is None:
            memory_limit = PASS_BYTES // (8 * len(POWERS) * len(self.relevance))
            likely = likely[: max(min(_get_prefetch_count(remaining_steps), memory_limit), 1)]
            rows = self._collect_matrix_rows(likely)
        else:
            rows = self._matrix[likely]
        build_coverage(self._candidates).clear_indicator_similarity(rows.T, likely)
        return {
            feature: PairInformation(row, row, row)
            for feature, row in zip(likely.tolist(), rows, strict=True)
        }

    def compute_similarity(self, feature: int, pair_information: PairInformation) -> np.ndarray:
        return pair_information.redundancy

    @cached_property
    def _codebook(self) -> Codebook:
        return build_association_codebook(self._candidates)

    def _collect_matrix_rows(self, targets: np.ndarray) -> np.ndarray:
        feature_count = len(self._codebook)
        row_indices = np.zeros(feature_count, int)
        row_indices[targets] = np.arange(len(targets))
        rows = np.zeros((len(targets), feature_count))
        is_nominal = mask_nominal_features(self._candidates)
        numeric = np.flatnonzero(~is_nominal)
        numeric_targets = targets[~is_nominal[targets]]
        if len(numeric_targets):
            correlations = self._collect_correlations(numeric_targets, numeric)
            rows[np.ix_(row_indices[numeric_targets], numeric)] = np.abs(correlations)
        for block_targets, others in (
            (targets[is_nominal[targets]], np.arange(feature_count)),
            (numeric_targets, np.flatnonzero(is_nominal)),
        ):
            blocks = iter_cramers_v(self._candidates, self._codebook, block_targets, others)
            for first, second, cramers_v, _ in blocks:
                rows[row_indices[first], second] = cramers_v
        return rows

    def _collect_correlations(self, targets: np.ndarray, numeric: np.ndarray) -> np.ndarray:
        """Correlate each of `targets` with each of `numeric`, which is sorted and includes them."""
        labeled_data = self._candidates.labeled_data
        means = self._candidates.scores["mean"].fillna(0.0)
        centers = np.where(self._codebook.is_sparse, 0.0, means)[numeric]
        features = [self._codebook.features[index] for index in numeric.tolist()]
        target_indices = np.searchsorted(numeric, targets).tolist()
        aggregate = CrossMoments(features, centers, target_indices, labeled_data.config.binning.special)
        labeled_data.scan(aggregate, aggregate.features, "Correlating")
        return compute_cross_pearson(aggregate.get_sums())


def collect_correlation_source(candidates: Candidates) -> CorrelationSource:
    """Build the source for fcq. Call it before the profile is computed, so that the two share a pass."""
    matrix = None
    if len(candidates.get_features_without_scan() or candidates.features) <= MAX_MATRIX_FEATURES:
        moments = collect_numeric_moments(candidates)
        feature_count = len(candidates.features)
        pearson, _ = moments.compute_pearson()
        matrix = np.zeros((feature_count, feature_count))
        matrix[np.ix_(moments.members, moments.members)] = np.abs(pearson)
        fill_nominal_pairs(matrix, candidates)
    f, chi2, chi2_dof = (candidates.scores[name].to_numpy(float) for name in ("f", "chi2", "chi2_dof"))
    return CorrelationSource(candidates, compute_f_relevance(f, chi2, chi2_dof), matrix)
