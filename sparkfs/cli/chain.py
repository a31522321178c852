"""Open a config's input and fit its steps in order, each selector on the features that the last one kept."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
from pyspark.ml import PipelineModel, Transformer
from pyspark.ml.feature import CountVectorizerModel
from pyspark.sql import DataFrame, SparkSession

from sparkfs.cli.config import ROLE_PARAMS, SHARED_PARAMS, Config
from sparkfs.cli.steps import StepConfig
from sparkfs.errors import SparkfsError
from sparkfs.io.formats import detect_format
from sparkfs.io.reading import read_frame
from sparkfs.selectors.model import SelectorModel

log = logging.getLogger(__name__)

# For these Params, a step's own list extends the shared one instead of replacing it.
_ADDITIVE_PARAMS = ("excludeCols", "categoricalCols", "forcedCols")


def open_input(spark: SparkSession, config: Config, extra_columns: Collection[str] = ()) -> DataFrame | str:
    """Open the data to fit on. Plain Parquet stays a path, which tasks read faster than a DataFrame.

    `extra_columns` are read even if `config` excludes them.
    """
    source = config.input
    may_be_plain_parquet = source.format in (None, "parquet") and not source.options
    if may_be_plain_parquet and detect_format(spark, source.path) == "parquet":
        return source.path

    required = {*extra_columns, *config.role_columns, *config.list_columns("forced")}
    required_lowercase = {name.lower() for name in required}
    excluded_lowercase = {name.lower() for name in config.shared.get("exclude", ())}
    features_lowercase = set()
    if all(step.is_selector for step in config.steps):  # any other stage may read any column
        features_lowercase = {name.lower() for name in config.shared.get("features", ())}

    def is_needed(name: str) -> bool:
        name = name.lower()
        is_candidate = not features_lowercase or name in features_lowercase
        return name in required_lowercase or (is_candidate and name not in excluded_lowercase)

    categorical = config.list_columns("categorical")
    tasks = [config.shared.get("task"), *(step.settings.get("task") for step in config.steps)]
    class_labels = [config.shared["label"]] if "classification" in tasks else []
    frame = read_frame(
        spark, source.path, source.format, source.options, categorical, is_needed, class_labels
    )
    named = {*required, *categorical, *config.list_columns("features"), *config.list_columns("exclude")}
    return _match_column_case(frame, named)


def _match_column_case(frame: DataFrame, names: set[str]) -> DataFrame:
    """Rename each column that differs from one of `names` only in letter case to that name."""
    spellings = {name.lower(): name for name in sorted(names)}
    columns = [name if name in names else spellings.get(name.lower(), name) for name in frame.columns]
    return frame if columns == frame.columns else frame.toDF(*columns)


def ensure_dataframe(spark: SparkSession, data: DataFrame | str) -> DataFrame:
    """Read `data` if it is a path."""
    return read_frame(spark, data) if isinstance(data, str) else data


@dataclass(frozen=True)
class FittedChain:
    model: SelectorModel | PipelineModel  # to save and apply
    merged_model: SelectorModel  # the results of all the selectors, for reports
    score_names: dict[str, str]  # what each selector's score measures, by step


@dataclass
class _ChainState:
    """What the next step receives from the config and from the steps before it."""

    shared_settings: dict[str, Any]  # by Param name
    candidates: list[str] | None  # None: every column
    columns: list[str] = field(default_factory=list)
    role_columns: set[str] = field(default_factory=set)
    dropped_columns: set[str] = field(default_factory=set)

    def build_stage(self, step: StepConfig) -> Any:
        """Instantiate the stage of `step` for the current columns."""
        if step.is_mllib:
            return step.build_stage({"labelCol": self.shared_settings["labelCol"]})
        self._validate_inputs_exist(step)
        defaults: dict[str, Any] = self.shared_settings | {"inputCols": None}
        present = set(self.columns)
        for param in _ADDITIVE_PARAMS:
            names = [*self.shared_settings.get(param, ()), *(step.settings.get(param) or ())]
            # A selector also receives the names that never existed, so that it reports them.
            defaults[param] = [
                name
                for name in names
                if name in present or (step.is_selector and name not in self.dropped_columns)
            ]
        settings = self.shared_settings | step.settings
        own_roles = {settings.get(role) for role in ROLE_PARAMS if step.has_param(role)}
        # Another step's fold, group or time column must pass through, and is not a feature.
        excluded = (self.role_columns & present) - own_roles
        if self.candidates is not None:
            if step.is_selector:
                defaults["inputCols"] = [name for name in self.candidates if name not in self.role_columns]
            elif not step.settings.get("inputCols"):
                excluded |= present.difference(self.candidates, own_roles)
        defaults["excludeCols"] = list(dict.fromkeys([*defaults["excludeCols"], *sorted(excluded)]))
        defaults = {name: value for name, value in defaults.items() if value != []}
        own_settings = {name: value for name, value in step.settings.items() if name not in _ADDITIVE_PARAMS}
        return replace(step, settings=own_settings).build_stage(defaults)

    def _validate_inputs_exist(self, step: StepConfig) -> None:
        inputs = [*(step.settings.get("inputCols") or ()), *(step.settings.get("forcedCols") or ())]
        missing = self.dropped_columns.intersection(inputs)
        if missing:
            raise SparkfsError(
                f"{step.name} needs {min(missing)!r}, which an earlier step dropped. List it under forced."
            )

    def update(self, stage: Transformer, output_columns: list[str]) -> None:
        """Advance past a fitted `stage`, whose output has `output_columns`."""
        input_columns = set(self.columns)
        self.dropped_columns |= input_columns.difference(output_columns)
        self.columns = output_columns
        if isinstance(stage, CountVectorizerModel):  # it does not name its slots
            vocabularies = self.shared_settings.get("vocabulary", {})
            self.shared_settings["vocabulary"] = {**vocabularies, stage.getOutputCol(): stage.vocabulary}
        if isinstance(stage, SelectorModel):
            self.shared_settings.pop("vocabulary", None)  # a reduced vector has its names in its metadata
            selected = {feature.column for feature in stage.selection.encoding.features}
            self.candidates = [name for name in output_columns if name in selected]
        elif self.candidates is not None:
            remaining = [name for name in self.candidates if name not in self.dropped_columns]
            added = [name for name in output_columns if name not in input_columns and name not in remaining]
            self.candidates = remaining + added


def fit_chain(spark: SparkSession, config: Config, data: DataFrame | str) -> FittedChain:
    """Fit the steps of `config` on `data`, which is the result of `open_input`."""
    shared_settings = {SHARED_PARAMS[key].name: value for key, value in config.shared.items()}
    candidates = shared_settings.get("inputCols")
    if len(config.steps) == 1:
        [step] = config.steps
        model = _ChainState(shared_settings, candidates).build_stage(step).fit(data)
        return FittedChain(model, model, _get_score_names({step.name: model}))

    frame = ensure_dataframe(spark, data)
    state = _ChainState(shared_settings, candidates, frame.columns, config.role_columns)
    stages: list[Transformer] = []
    selectors: dict[str, SelectorModel] = {}
    for number, step in enumerate(config.steps, start=1):
        log.info("Step %d of %d: %s", number, len(config.steps), step.name)
        stage = state.build_stage(step)
        if hasattr(stage, "fit"):
            stage = stage.fit(data if step.is_selector else frame)
        stages.append(stage)
        frame = stage.transform(frame)
        has_new_columns = not set(state.columns).issuperset(frame.columns)
        state.update(stage, frame.columns)
        if step.is_selector:
            selectors[f"{number} {step.name}"] = stage
            if not state.candidates:
                log.warning("Step %d selected nothing, so the chain ends there.", number)
                break
        # As long as the steps only drop whole columns, the next selector can read the original path.
        if not step.is_selector or stage.selection.vector_columns or has_new_columns:
            data = frame
    return FittedChain(PipelineModel(stages), _merge_selections(selectors), _get_score_names(selectors))


def _get_score_names(selectors: dict[str, SelectorModel]) -> dict[str, str]:
    return {name: model.selection.facts["score"] for name, model in selectors.items()}


def _merge_selections(selectors: dict[str, SelectorModel]) -> SelectorModel:
    """Extend the last selection with the candidates, tables, warnings and notes of the earlier ones."""
    selections = [model.selection for model in selectors.values()]
    # The first selector's table of a name covers the most candidates, so it takes precedence.
    tables = {name: table for selection in reversed(selections) for name, table in selection.tables.items()}
    warnings = [warning for selection in selections for warning in selection.warnings]
    notes = [note for selection in selections for note in selection.notes]
    settings_by_step = {name: model.selection.facts.get("settings") for name, model in selectors.items()}
    merged = replace(
        selections[-1],
        summary=_merge_summaries(selectors),
        tables=tables,
        warnings=list(dict.fromkeys(warnings)),
        notes=list(dict.fromkeys(notes)),
        facts=selections[-1].facts | {"chain": settings_by_step},
    )
    return SelectorModel(merged)


def _merge_summaries(selectors: dict[str, SelectorModel]) -> pd.DataFrame:
    """Give each candidate its row from the last selector that received it, with that step's name."""
    *earlier_summaries, merged = (
        model.selection.summary[["selected", "rank", "score", "reason"]].assign(step=name)
        for name, model in selectors.items()
    )
    merged = merged.astype({"rank": "Int64"})
    for summary in reversed(earlier_summaries):
        rows = summary[~summary.index.isin(merged.index)].copy()
        rows.loc[rows["selected"], "reason"] = "kept here, but not a candidate of the next selector"
        rows = rows.assign(selected=False, rank=pd.NA).astype({"rank": "Int64"})
        merged = pd.concat([merged, rows])
    return merged
