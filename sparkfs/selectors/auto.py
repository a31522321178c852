"""Select the features, and their number, automatically."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pyspark.ml import Estimator

from sparkfs.engine.training.estimators import (
    infer_task_from_stages,
    validate_stages,
    validate_stages_for_target,
)
from sparkfs.profiling.labeled_dataset import LabeledDataset
from sparkfs.selectors.automatic.explanation import explain
from sparkfs.selectors.automatic.final_model import judge_by_model
from sparkfs.selectors.automatic.run import run_selection
from sparkfs.selectors.base import Selector
from sparkfs.selectors.candidates import Candidates, build_fold_plan
from sparkfs.selectors.filter import DEFAULT_FDR
from sparkfs.selectors.selection import Selection
from sparkfs.stages.converters import PROBABILITY
from sparkfs.stages.params import HasEstimator, HasFolds, Setting

_FINAL_SEARCH_PARAMS = ("estimator", "k", "numFolds", "foldCol", "groupCol", "timeCol", "seed")


class AutoSelector(HasEstimator, HasFolds, Selector):
    """Keep the fewest features that predict held-out rows as well as all of them, or the best `k`.

    Degenerate and irrelevant features are removed first. Fast models then compare subsets of the rest on a
    bounded sample. If `estimator` is set, it decides the final subset on all the rows. Likely leaks are kept,
    with a warning.

    Examples
    --------
    >>> model = AutoSelector(labelCol="churned", excludeCols=["customer_id"]).fit(df)
    >>> sorted(model.selectedFeatures)
    ['age', 'plan', 'tenure']
    """

    fdr = Setting("The false discovery rate of the relevance tests.", PROBABILITY, default=DEFAULT_FDR)

    def __init__(
        self,
        *,
        labelCol: str | None = None,
        k: int | None = None,
        fdr: float | None = None,
        estimator: Estimator | None = None,
        numFolds: int | None = None,
        foldCol: str | None = None,
        groupCol: str | None = None,
        timeCol: str | None = None,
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

    def infer_task(self) -> str:
        return infer_task_from_stages(self.get_setting("estimator"), None)

    def validate_params(self, labeled_data: LabeledDataset) -> None:
        build_fold_plan(self, labeled_data)
        validate_stages(self.get_setting("estimator"), None, self.get_setting("weightCol"))

    def choose(self, candidates: Candidates) -> Selection:
        labeled_data = candidates.labeled_data
        estimator, fdr, k = self.get_setting("estimator"), self.get_setting("fdr"), self.get_setting("k")
        if estimator is not None:
            validate_stages_for_target(estimator, None, labeled_data.target)
        findings = run_selection(candidates, build_fold_plan(self, labeled_data), fdr, k)
        if estimator is None or not findings.selected:
            return explain(findings, fdr, k)
        settings = {name: self.get_setting(name) for name in _FINAL_SEARCH_PARAMS}
        final = judge_by_model(settings, findings.candidates, findings.order, len(findings.selected))
        order = sorted(findings.order, key=lambda name: name not in final.selected)
        selection = explain(replace(findings, selected=order[: len(final.selected)], order=order), fdr, k)
        return replace(
            selection,
            scores=final.scores.reindex(selection.scores.index),
            score_name=final.score_name,
            steps=final.steps,
            tables=selection.tables | final.tables,
            notes=[*selection.notes, *(f"Last, on all the rows: {note}" for note in final.notes)],
            predictor=final.predictor,
        )
