"""Select features as a set, by an information criterion."""

from __future__ import annotations

from math import sqrt
from typing import Any

import numpy as np
import pandas as pd

from sparkfs.aggregates.covariance.design import MAX_MODEL_LEVELS
from sparkfs.messages import MAX_DETAILED_REASONS
from sparkfs.profiling.binning import DEFAULT_BINS
from sparkfs.profiling.pairs.codebook import Codebook, compute_level_limit, format_pooling_notes
from sparkfs.search.information import CRITERIA, iter_greedy_steps
from sparkfs.search.information_path import MAX_MATRIX_SIZE, InformationPath, record_information_path
from sparkfs.selectors.base import Selector
from sparkfs.selectors.candidates import Candidates
from sparkfs.selectors.redundancy.level_clusters import CLUSTER_COUNT, cluster_pooled_levels
from sparkfs.selectors.redundancy.pair_information import (
    CorrelationSource,
    MutualInformationSource,
    collect_correlation_source,
)
from sparkfs.selectors.selection import Selection
from sparkfs.stages.converters import BINNING, require_one_of
from sparkfs.stages.params import Setting

DEFAULT_K = 20
_ROWS_PER_CELL = 50
_MIN_BINS = 5


def choose_bin_count(row_count: float, class_count: int) -> int:
    """Choose the number of quantile bins that leaves about 50 rows in each cell of a pair's table."""
    return int(np.clip(sqrt(row_count / (class_count * _ROWS_PER_CELL)), _MIN_BINS, DEFAULT_BINS))


class InformationSelector(Selector):
    """Select `k` features greedily, each by the information about the label that it adds to the earlier ones.

    Without `k` it selects 20. `model.matrix()` holds the redundancy between the selected features.

    Examples
    --------
    >>> model = InformationSelector(labelCol="churned", criterion="mrmr", k=3).fit(df)
    >>> model.selectedFeatures
    ['tenure', 'plan', 'age']
    """

    criterion = Setting(
        "The criterion that weighs relevance against redundancy.", require_one_of(*CRITERIA), default="jmi"
    )
    bins = Setting(
        "How to bin numeric features: a number of quantiles, 'mdlp', 'monotone', or a dict by column. "
        "Unset: from 5 to 10 quantiles, depending on the number of rows.",
        BINNING,
    )

    def __init__(
        self,
        *,
        labelCol: str | None = None,
        criterion: str | None = None,
        k: int | None = None,
        bins: int | str | dict[str, Any] | None = None,
        specialValues: dict[str, list[float]] | None = None,
        inputCols: list[str] | None = None,
        excludeCols: list[str] | None = None,
        categoricalCols: list[str] | None = None,
        forcedCols: list[str] | None = None,
        weightCol: str | None = None,
        task: str | None = None,
        positiveLabel: Any = None,
        vocabulary: dict[str, list[str]] | None = None,
        seed: int | None = None,
        outputCol: str | None = None,
    ) -> None:
        super().__init__(locals())

    def choose(self, candidates: Candidates) -> Selection:
        criterion_name, k = self.get_setting("criterion"), self.get_setting("k")
        criterion = CRITERIA[criterion_name]
        source: CorrelationSource | MutualInformationSource | None = None
        if criterion_name == "fcq":  # before the profile, so that the two share a pass
            source = collect_correlation_source(candidates)
        names = candidates.scores.index
        if names.empty:
            return Selection([], pd.Series(dtype=float), criterion_name, {})
        notes: list[str] = []
        if source is None:
            codebook, notes = self._build_codebook(candidates)
            source = MutualInformationSource(candidates.labeled_data, codebook, criterion.by_class)
        step_count = min(max(k or DEFAULT_K, len(candidates.forced)), len(names))
        if k is None:
            notes.append(f"k was not set, so {step_count} features were selected, best first.")
        steps = iter_greedy_steps(criterion, source.relevance, source, step_count, candidates.forced_indices)
        path = record_information_path(steps, len(names), source.compute_similarity)

        order = np.append(path.selected, path.rejected)
        reasons, default_reason = _build_reasons(path, names, criterion_name, source)
        matrix_names = names[path.selected[:MAX_MATRIX_SIZE]]
        return Selection(
            list(names[path.selected]),
            pd.Series(path.scores[order], names[order]),
            criterion_name,
            reasons,
            default_reason,
            tables={"matrix": pd.DataFrame(path.matrix, matrix_names, list(matrix_names))},
            notes=notes,
            facts={"measure": source.similarity_name},
        )

    def _build_codebook(self, candidates: Candidates) -> tuple[Codebook, list[str]]:
        """Build the codebook of the pair tables, and the notes on its binning and pooling."""
        profile = candidates.profile
        bin_count = None
        notes = []
        if self.get_setting("bins") is None:
            row_count = candidates.labeled_data.label_summary.effective_row_count
            bin_count = choose_bin_count(row_count, profile.target.class_count)
            notes.append(
                f"Numeric features with more than {DEFAULT_BINS} values have {bin_count} quantile bins."
            )
        level_limit = compute_level_limit(profile, MAX_MODEL_LEVELS)
        codebook = Codebook(profile, candidates.features, level_limit, bin_count)
        clustered = cluster_pooled_levels(candidates, codebook, self.get_setting("seed"))
        if clustered:
            codebook = Codebook(profile, candidates.features, level_limit, bin_count, clustered)
            notes += [
                f"The levels of {name!r} were counted in {CLUSTER_COUNT} clusters of their cross-fitted "
                "target encoding."
                for name in clustered
            ]
        return codebook, [*notes, *format_pooling_notes(codebook.pooled_feature_names, level_limit)]


def _build_reasons(
    path: InformationPath,
    names: pd.Index,
    criterion_name: str,
    source: CorrelationSource | MutualInformationSource,
) -> tuple[dict[str, str], str]:
    """Build the reasons of the selected, redundant and leading rejected features, and the default one."""
    step_count = len(path.selected)
    reasons = {}
    for step, feature in enumerate(path.selected, 1):
        reasons[names[feature]] = (
            f"kept: the highest {criterion_name} at step {step} of {step_count:,} "
            f"(score {path.scores[feature]:.3g})"
        )
    outranked = f"outranked: not the highest {criterion_name} at any of {step_count:,} steps"
    limit = f"cutoff {path.scores[path.selected[-1]]:.3g} at the last step"
    leading = path.rejected[:MAX_DETAILED_REASONS]
    for name, score in zip(names[leading], path.scores[leading].tolist(), strict=True):
        reasons[name] = f"{outranked} (score {score:.3g}, {limit})"
    threshold = source.redundancy_threshold
    for feature in path.rejected[path.max_similarity[path.rejected] >= threshold].tolist():
        reasons[names[feature]] = (
            f"redundant: with {names[path.most_similar[feature]]!r} "
            f"({source.similarity_name} {path.max_similarity[feature]:.2f}, threshold {threshold:g})"
        )
    return reasons, f"{outranked} ({limit})"
