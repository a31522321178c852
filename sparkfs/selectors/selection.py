"""The result of a selector, and its summary with a reason for every candidate."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from pyspark.ml import PipelineModel

from sparkfs.aggregates.feature import Feature
from sparkfs.engine.encoding.assembly import Encoding
from sparkfs.engine.folds import FoldPlan, Folds
from sparkfs.messages import format_names
from sparkfs.profiling import reporting
from sparkfs.selectors.candidates import Candidates, make_folds, resolve_fold_plan
from sparkfs.selectors.encoding import fit_encoding, get_output_encoding

_FORCED_REASON = "forced: it is in forcedCols"


@dataclass(eq=False)
class Selection:
    """The features that a selector chose, and the evidence.

    `Selector.choose` sets the fields up to `facts`. `complete_selection` sets the others, and a model saves
    `summary` in place of `scores` and the reasons.

    A reason is a short prefix, a colon, and then the statistic and the threshold that it met or missed.
    """

    #: Feature names in the order selected, the forced ones first.
    selected: list[str]
    #: By name, best first, for any of the candidates.
    scores: pd.Series = field(default_factory=lambda: pd.Series(dtype=float))
    score_name: str = "score"
    #: By name. Forced and unusable features need none.
    reasons: Mapping[str, str] | pd.Series = field(default_factory=dict)
    #: For the candidates that `reasons` omits.
    default_reason: str = "not selected"
    #: A row per step of the search: step, action, feature, score, spread. By default, one per feature.
    steps: pd.DataFrame = field(default_factory=pd.DataFrame)
    #: The method's own results, by name.
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: The MLlib model of the selected features, or a function that trains it.
    predictor: PipelineModel | Callable[[], PipelineModel] | None = None
    #: JSON values. A selector may set the "measure" of its matrix and the "metric" of its curve.
    facts: dict[str, Any] = field(default_factory=dict)

    #: A row per candidate, indexed by "feature": selected, rank, score and reason.
    summary: pd.DataFrame = field(default_factory=pd.DataFrame)
    #: The features of `selected`, and how they enter a model.
    encoding: Encoding = field(default_factory=lambda: Encoding([], {}, [], {}))
    candidate_columns: list[str] = field(default_factory=list)
    #: The candidate columns whose slots were the candidates.
    vector_columns: list[str] = field(default_factory=list)


def complete_selection(
    selection: Selection, candidates: Candidates, selector_name: str, settings: dict[str, Any]
) -> Selection:
    """Add what a model needs: the summary, the encoding, and the profile's tables, warnings and facts."""
    profile = candidates.profile
    encoding = _encode_selected(selection, candidates, settings)
    entries = _list_candidate_entries(candidates)
    vectors = [entry for entry in entries if entry.storage_type == "vector"]
    notes = list(selection.notes)
    if profile.unlabelled_rows:
        notes.append(f"{profile.unlabelled_rows:,} rows with no label were left out.")
    profile_tables = reporting.build_report_tables(profile, selection.selected, all_scores=False)
    facts = {
        **reporting.describe_profile(profile),
        "score": selection.score_name,
        **selection.facts,
        "selector": selector_name,
        "settings": settings,
        "passes": candidates.pass_count,
    }
    return replace(
        selection,
        selected=[feature.name for feature in encoding.features],
        encoding=encoding,
        steps=_build_default_steps(selection) if selection.steps.columns.empty else selection.steps,
        summary=_build_summary(selection, candidates),
        candidate_columns=list(dict.fromkeys(entry.column for entry in entries)),
        vector_columns=list(dict.fromkeys(entry.column for entry in vectors)),
        tables=profile_tables | selection.tables,
        warnings=[*_list_data_warnings(selection, candidates), *selection.warnings],
        notes=notes,
        facts=facts,
    )


def _encode_selected(selection: Selection, candidates: Candidates, settings: Mapping[str, Any]) -> Encoding:
    """Build the output encoding. New target encodings cost a pass, and are fitted only for `outputCol`."""

    def make_encoding_folds() -> Folds:
        split_count = settings.get("numFolds", FoldPlan.split_count)
        plan = resolve_fold_plan(candidates.labeled_data, split_count, settings["seed"])
        return make_folds(candidates.labeled_data, plan)

    if settings.get("outputCol"):
        fit_encoding(candidates, selection.selected, make_encoding_folds)
    return get_output_encoding(candidates, selection.selected)


def _list_candidate_entries(candidates: Candidates) -> list[Feature]:
    """List the entries of the feature set that hold a candidate. An entry may be a whole vector."""
    profile = candidates.profile
    entries = profile.summaries.feature_set.features
    if len(candidates.all_scores) == len(profile.unsorted_scores):
        return entries  # including any vector column that is zero throughout
    return [entries[index] for index in candidates.all_scores["entry_index"].unique()]


def _list_data_warnings(selection: Selection, candidates: Candidates) -> list[str]:
    """List the profile's warnings, with the selected leaks first, and one for the skipped columns."""
    profile = candidates.profile
    selected_leaks = set(selection.selected).intersection(profile.leaks)
    leaks = [name for name in profile.leaks if name in candidates.all_scores.index]
    leaks.sort(key=lambda name: name not in selected_leaks)
    warnings = [*reporting.format_profile_warnings(profile, leaks), *profile.input_warnings]
    if candidates.skipped:
        names = format_names(list(candidates.skipped), max_count=10)
        warnings.append(
            f"Not scored, and left unchanged by transform: {names}. See summary() for the reasons."
        )
    return warnings


def _build_summary(selection: Selection, candidates: Candidates) -> pd.DataFrame:
    """Build a row per candidate: the selected in order, then the scored, best first, then the others."""
    skipped = candidates.skipped
    names = candidates.all_scores.index
    if skipped:
        names = names.append(pd.Index(list(skipped), dtype=object))
    reasons = np.full(len(names), selection.default_reason, object)
    for source in (  # a later source overrides an earlier one
        selection.reasons,
        candidates.unusable_reasons,
        {name: f"skipped: {reason}" for name, reason in skipped.items()},
        dict.fromkeys(candidates.forced, _FORCED_REASON),
    ):
        overrides = pd.Series(source, dtype=object)
        rows = names.get_indexer(overrides.index)
        reasons[rows[rows >= 0]] = overrides.to_numpy()[rows >= 0]

    scored_rows = names.get_indexer(selection.scores.index)
    selected_rows = names.get_indexer(selection.selected)
    scores = np.full(len(names), np.nan)
    scores[scored_rows] = selection.scores.to_numpy(float)
    order = pd.unique(np.concatenate([selected_rows, scored_rows, np.arange(len(names))]))
    ranks = np.arange(1, len(names) + 1)
    columns = {
        "selected": ranks <= len(selected_rows),
        "rank": ranks,
        "score": scores[order],
        "reason": reasons[order],
    }
    return pd.DataFrame(columns, index=pd.Index(names[order], dtype=object, name="feature"))


def _build_default_steps(selection: Selection) -> pd.DataFrame:
    scores = selection.scores.reindex(selection.selected).to_numpy(float)
    numbers = np.arange(1, len(scores) + 1)
    return pd.DataFrame({"step": numbers, "action": "add", "feature": selection.selected, "score": scores})
