"""The Params and validation of every selector that evaluates features with a model."""

from __future__ import annotations

from sparkfs.engine.training.estimators import (
    infer_task_from_stages,
    validate_stages,
    validate_stages_for_target,
)
from sparkfs.profiling.labeled_dataset import LabeledDataset
from sparkfs.selectors.base import Selector
from sparkfs.selectors.candidates import build_fold_plan, validate_shortlist
from sparkfs.stages.converters import require_integer
from sparkfs.stages.params import HasEstimator, HasEvaluator, HasFolds, Setting

EMPTY_SELECTION_WARNING = (
    "No feature was selected: none improves the model by more than noise. See summary()."
)


class ModelBasedSelector(HasEstimator, HasEvaluator, HasFolds, Selector):
    parallelism = Setting(
        "The number of MLlib models that train concurrently. Unset: chosen from the number of cores.",
        require_integer(1, 256),
    )
    shortlist = Setting(
        "Search only this many unforced features: the best by adjusted mutual information.",
        require_integer(1),
    )

    def infer_task(self) -> str:
        return infer_task_from_stages(self.get_setting("estimator"), self.get_setting("evaluator"))

    def validate_params(self, labeled_data: LabeledDataset) -> None:
        build_fold_plan(self, labeled_data)
        validate_shortlist(
            self.get_setting("shortlist"), self.get_setting("k"), len(self.get_setting("forcedCols") or ())
        )
        validate_stages(
            self.get_setting("estimator"), self.get_setting("evaluator"), self.get_setting("weightCol")
        )

    def validate_label(self, labeled_data: LabeledDataset) -> None:
        """Raise if the estimator or evaluator does not suit the label. This reads the label column."""
        validate_stages_for_target(
            self.get_setting("estimator"), self.get_setting("evaluator"), labeled_data.target
        )
