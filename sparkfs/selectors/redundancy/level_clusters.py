"""Cluster the levels of a categorical whose signal would be lost by pooling its rare levels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sparkfs.aggregates.pairwise.coders import ClusterCoder, ClusterCounts, LevelClusters
from sparkfs.engine.folds import FoldPlan
from sparkfs.profiling.binning import build_class_tables
from sparkfs.profiling.pairs.codebook import ClusteredFeature, Codebook
from sparkfs.selectors.candidates import Candidates, make_folds
from sparkfs.selectors.encoding import fit_target_encodings
from sparkfs.stats.association.interactions import compute_adjusted_mutual_information
from sparkfs.stats.construction.levels import cluster_encoded_levels
from sparkfs.stats.tables import compute_offsets

CLUSTER_COUNT = 11  # with the code for missing values, as wide as the narrowest pooled table
_FOLD_COUNT = 5
# Clustering costs two passes, so pooling must lose a tenth of an association that is significant.
_MIN_LOST_SHARE = 0.1
_MAX_LOG10P = -3


def cluster_pooled_levels(
    candidates: Candidates, codebook: Codebook, seed: int
) -> dict[str, ClusteredFeature]:
    """Cluster the pooled features of `codebook`, and return by name those that gain information."""
    pooled_names = codebook.pooled_feature_names
    if not pooled_names:
        return {}
    scores = candidates.scores.loc[pooled_names]
    pooled_tables = codebook.tables.take(candidates.scores.index.get_indexer(pooled_names))
    pooled_information = compute_adjusted_mutual_information(pooled_tables)
    loses_signal = pooled_information < (1 - _MIN_LOST_SHARE) * scores["adjusted_mutual_info"]
    names = list(scores.index[loses_signal & (scores["log10p"] < _MAX_LOG10P)])
    clusterings = _fit_clusters(candidates, names, seed) if names else []
    if not clusterings:
        return {}

    labeled_data = candidates.labeled_data
    target = labeled_data.target
    coder = ClusterCoder(clusterings, CLUSTER_COUNT + 1)
    aggregate = ClusterCounts(coder, target.layout.depth, target.class_count)
    features = list(dict.fromkeys(coder.features))
    counts = labeled_data.scan(aggregate, features, "Counting level clusters").counts
    offsets = compute_offsets(np.full(len(clusterings), coder.width))
    tables = build_class_tables(offsets, np.concatenate(counts), target)
    clustered_information = compute_adjusted_mutual_information(tables)
    return {
        clustering.feature.name: ClusteredFeature(clustering, table)
        for clustering, table, information in zip(clusterings, counts, clustered_information, strict=True)
        if information > pooled_information[pooled_names.index(clustering.feature.name)]
    }


def _fit_clusters(candidates: Candidates, names: Sequence[str], seed: int) -> list[LevelClusters]:
    """Cluster the levels of each of `names` whose target encoding predicts held-out rows."""
    folds = make_folds(candidates.labeled_data, FoldPlan(_FOLD_COUNT, seed))
    encodings = fit_target_encodings(candidates, {name: [] for name in names}, folds)
    fold = candidates.labeled_data.dataset.register_folds(folds)
    clusterings = []
    for name, encoding in encodings.items():
        if not len(encoding.keys):
            continue
        values = encoding.compute_values(test_fold=None)
        clusters = cluster_encoded_levels(values, encoding.sums[..., 0], CLUSTER_COUNT)
        feature = candidates.profile.get_feature(name)
        clusterings.append(
            LevelClusters(feature, fold, encoding.bucket_count, encoding.keys, clusters, CLUSTER_COUNT)
        )
    return clusterings
