"""Select features by their importance to a trained model."""

from __future__ import annotations

from typing import Any

import pandas as pd
from pyspark.ml import Estimator
from pyspark.ml.classification import RandomForestClassifier
from pyspark.ml.evaluation import Evaluator
from pyspark.ml.regression import RandomForestRegressor

from sparkfs.engine.training.estimators import get_last_stage
from sparkfs.engine.training.trainer import build_no_importances_error
from sparkfs.errors import SparkfsError
from sparkfs.profiling.labeled_dataset import LabeledDataset
from sparkfs.progress import report_progress
from sparkfs.selectors.candidates import (
    Candidates,
    add_shortlist_reasons,
    apply_shortlist,
    build_fold_plan,
)
from sparkfs.selectors.selection import Selection
from sparkfs.selectors.wrapping.base import EMPTY_SELECTION_WARNING, ModelBasedSelector
from sparkfs.selectors.wrapping.importances import ImportanceEvaluator
from sparkfs.selectors.wrapping.mllib_scoring import open_request_trainer
from sparkfs.selectors.wrapping.predictor import build_lazy_predictor
from sparkfs.selectors.wrapping.subset_scoring import ScoringRequest
from sparkfs.stages.converters import require_integer, require_number, require_one_of
from sparkfs.stages.params import Setting


class ImportanceSelector(ModelBasedSelector):
    """Keep the features that are most important to a trained model, which by default is a random forest.

    Examples
    --------
    >>> from pyspark.ml.classification import DecisionTreeClassifier
    >>> selector = ImportanceSelector(
    ...     labelCol="churned", inputCols=["age", "noise", "tenure"], estimator=DecisionTreeClassifier(), k=2
    ... )
    >>> selector.fit(df).selectedFeatures
    ['tenure', 'age']
    """

    method = Setting(
        "The model's own importances, permutation importances, recursive elimination, or shadow features.",
        require_one_of("model", "permutation", "recursive", "shadow"),
        default="model",
    )
    threshold = Setting("For 'model' and 'permutation', the minimum importance to keep.", require_number())
    step = Setting(
        "For 'recursive', the fraction of the features that a round drops.", require_number(0, below=1), 0.2
    )
    alpha = Setting(
        "For 'shadow', the family-wise error rate of its test.", require_number(above=0, below=0.5), 0.05
    )
    maxIter = Setting("For 'shadow', the maximum number of rounds.", require_integer(1), default=40)

    def __init__(
        self,
        *,
        labelCol: str | None = None,
        k: int | None = None,
        estimator: Estimator | None = None,
        evaluator: Evaluator | None = None,
        method: str | None = None,
        threshold: float | None = None,
        step: float | None = None,
        alpha: float | None = None,
        maxIter: int | None = None,
        shortlist: int | None = None,
        parallelism: int | None = None,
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

    def validate_params(self, labeled_data: LabeledDataset) -> None:
        super().validate_params(labeled_data)
        method = self.get_setting("method")
        estimator = get_last_stage(self.get_setting("estimator"))
        if self.get_setting("threshold") is not None and method not in ("model", "permutation"):
            raise SparkfsError(f"method={method!r} has no use for threshold. Unset it.")
        is_mllib = type(estimator).__module__.startswith("pyspark.")
        if method != "permutation" and is_mllib and not estimator.hasParam("maxDepth"):
            raise build_no_importances_error(estimator)

    def choose(self, candidates: Candidates) -> Selection:
        labeled_data = candidates.labeled_data
        self.validate_label(labeled_data)
        shortlist = self.get_setting("shortlist")
        shortlisted = apply_shortlist(candidates, shortlist)
        if shortlisted.scores.empty:
            return Selection([], pd.Series(dtype=float), "importance", {}, warnings=[EMPTY_SELECTION_WARNING])
        forest_class = RandomForestRegressor if labeled_data.target.continuous else RandomForestClassifier
        estimator = self.get_setting("estimator") or forest_class()
        plan = build_fold_plan(self, labeled_data)
        evaluator = self.get_setting("evaluator")
        selection = self._run_method(
            ScoringRequest(shortlisted.sort_by_name(), estimator, evaluator, "cv", plan)
        )
        selection.reasons, selection.default_reason = add_shortlist_reasons(
            selection.reasons, candidates, shortlist
        )
        if not selection.selected:
            selection.warnings.append(EMPTY_SELECTION_WARNING)
        seed = self.get_setting("seed")
        selection.predictor = build_lazy_predictor(shortlisted, selection.selected, estimator, seed)
        return selection

    def _run_method(self, request: ScoringRequest) -> Selection:
        method, threshold = self.get_setting("method"), self.get_setting("threshold")
        use_folds = True
        if method == "shadow":
            use_folds = request.fold_plan.has_column
        elif method == "model":
            use_folds = threshold is None
        with (
            open_request_trainer(request, self.get_setting("parallelism"), use_folds) as trainer,
            report_progress("Training and scoring models") as progress,
        ):
            evaluator = ImportanceEvaluator(request, trainer, self.get_setting("k"), progress)
            if method == "recursive":
                return evaluator.select_by_elimination(self.get_setting("step"))
            if method == "shadow":
                return evaluator.select_by_shadows(self.get_setting("alpha"), self.get_setting("maxIter"))
            if method == "permutation":
                return evaluator.select_by_permutation(threshold)
            return evaluator.select_by_model(threshold)
