"""The Params that describe a labeled table, and the `LabeledDataset` that they configure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sparkfs.profiling.binning import DEFAULT_BINS, DEFAULT_MIN_SHARE, Binning
from sparkfs.profiling.labeled_dataset import LabeledDataset, ProfileConfig
from sparkfs.stages.converters import require_dict, require_instance, require_list
from sparkfs.stages.params import (
    HasCategoricalCols,
    HasExcludeCols,
    HasInputCols,
    HasLabelCol,
    HasPositiveLabel,
    HasTask,
    HasWeightCol,
    Setting,
)
from sparkfs.stages.stage import Stage

_OTHER_ROLES = {"fold": "foldCol", "group": "groupCol", "time": "timeCol"}


class HasVocabulary:
    vocabulary = Setting(
        "By vector column, the name of each slot, such as a CountVectorizerModel's vocabulary.",
        require_dict(
            require_list(require_instance(str, "text")), "a dict from a vector column to a list of names"
        ),
    )


class SupervisedStage(
    HasLabelCol,
    HasInputCols,
    HasExcludeCols,
    HasCategoricalCols,
    HasWeightCol,
    HasTask,
    HasPositiveLabel,
    HasVocabulary,
    Stage,
):
    """A stage that is fitted against a label. Params for bins and folds apply if the subclass has them."""

    def open_dataset(self, data: Any, forced: Sequence[str] = ()) -> LabeledDataset:
        role_columns = {role: self._get_optional_setting(param) for role, param in _OTHER_ROLES.items()}
        config = ProfileConfig(
            label=self.get_setting("labelCol"),
            features=self.get_setting("inputCols"),
            exclude=self.get_setting("excludeCols") or (),
            categorical=self.get_setting("categoricalCols") or (),
            task=self.infer_task() if self.get_setting("task") == "auto" else self.get_setting("task"),
            positive=self.get_setting("positiveLabel"),
            weight=self.get_setting("weightCol"),
            binning=self.parse_binning(),
            vocabulary=self.get_setting("vocabulary"),
            other_roles={role: name for role, name in role_columns.items() if name},
            required=forced,
        )
        return LabeledDataset.open(data, config)

    def infer_task(self) -> str:
        """Return the task that the stage's other settings imply, such as the type of its estimator."""
        return "auto"

    def parse_binning(self) -> Binning:
        bins = self._get_optional_setting("bins", DEFAULT_BINS)
        min_share = self._get_optional_setting("minBinShare", DEFAULT_MIN_SHARE)
        return Binning.parse(bins, self._get_optional_setting("specialValues"), min_share)

    def _get_optional_setting(self, name: str, default: Any = None) -> Any:
        value = self.get_setting(name) if self.hasParam(name) else None
        return default if value is None else value
