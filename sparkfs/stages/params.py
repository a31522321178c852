"""Declaring Params, and the Params that stages share.

A Param is one line, which holds its only default. A constructor lists its Params as keywords that default
to None, meaning unset, and passes them on::

    class TopSelector(HasLabelCol, HasK, Stage, Estimator):
        share = Setting("The share of features to keep.", require_number(0, 1), default=0.5)

        def __init__(
            self, *, labelCol: str | None = None, k: int | None = None, share: float | None = None
        ) -> None:
            super().__init__(locals())

        def _fit(self, dataset):
            k = self.get_setting("k")  # None when it is unset and has no default

Users get `getShare()`, `setShare(0.1)` and `setParams(share=0.1)` from `Stage`. The converters, such
as `require_number`, are in `sparkfs.stages.converters`.
"""

import reprlib
from typing import Any

from pyspark.ml import Estimator
from pyspark.ml.evaluation import Evaluator
from pyspark.ml.param import Param, Params

from sparkfs.errors import SparkfsError
from sparkfs.profiling.binning import DEFAULT_BINS, DEFAULT_MIN_SHARE
from sparkfs.profiling.label import TASKS
from sparkfs.stages.converters import (
    BINNING,
    COLUMN_NAME,
    COLUMN_NAMES,
    LABEL_VALUE,
    Converter,
    require_dict,
    require_instance,
    require_integer,
    require_list,
    require_number,
    require_one_of,
)

_SHORT_REPR = reprlib.Repr()
_SHORT_REPR.maxstring = _SHORT_REPR.maxother = 80


class Setting(Param):
    """A Param that takes its name from the attribute it is assigned to, and has a converter and a default."""

    def __init__(self, doc: str, rule: Converter, default: Any = None) -> None:
        super().__init__(Params._dummy(), "", doc, self._convert)
        self.rule = rule
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self.owner = owner
        self.name = name

    def __reduce__(self) -> tuple[Any, ...]:
        # By reference, because converters hold closures, which cannot be pickled.
        return _restore_setting, (self.owner, self.name, self.parent)

    def _convert(self, value: Any) -> Any:
        return None if value is None else convert_value(self.name, self.rule, value)


def convert_value(name: str, rule: Converter, value: Any) -> Any:
    try:
        return rule.convert(value)
    except (TypeError, ValueError, OverflowError):
        raise SparkfsError(f"{name} must be {rule.allowed}, but got {_SHORT_REPR.repr(value)}.") from None


def format_as_call(value: Any) -> str:
    """Format a value as the code that creates it, which unlike a uid is the same in every process."""
    if isinstance(value, Params):
        given = (f"{p.name}={format_as_call(value.getOrDefault(p))}" for p in value.params if value.isSet(p))
        return f"{type(value).__name__}({', '.join(given)})"
    return f"[{', '.join(map(format_as_call, value))}]" if isinstance(value, list | tuple) else repr(value)


def _restore_setting(owner: type, name: str, parent: str) -> Setting:
    setting = object.__new__(Setting)
    vars(setting).update(vars(getattr(owner, name)), parent=parent)
    return setting


class HasLabelCol:
    labelCol = Setting("The column to predict.", COLUMN_NAME, default="label")


class HasInputCols:
    inputCols = Setting("The candidate columns. If unset, every column that has no other role.", COLUMN_NAMES)


class HasExcludeCols:
    excludeCols = Setting("Columns that are not candidates.", COLUMN_NAMES)


class HasCategoricalCols:
    categoricalCols = Setting("Columns whose values are categories, whatever their type.", COLUMN_NAMES)


class HasForcedCols:
    forcedCols = Setting("Columns that are always selected.", COLUMN_NAMES)


class HasWeightCol:
    weightCol = Setting("The column of row weights.", COLUMN_NAME)


class HasTask:
    task = Setting(
        "Whether the label is a class or a number. 'auto' infers it from the estimator and the label.",
        require_one_of(*TASKS),
        default="auto",
    )


class HasPositiveLabel:
    positiveLabel = Setting("The positive class. If unset, the last in sorted order.", LABEL_VALUE)


class HasK:
    k = Setting("The number of features to select, `forcedCols` included.", require_integer(1))


class HasSeed:
    seed = Setting("The seed of every random choice.", require_integer(0, 2**63 - 1), default=0)


class HasOutputCol:
    outputCol = Setting("The column to write the output vector to.", COLUMN_NAME)


class HasBins:
    bins = Setting(
        "The binning of numeric features: quantiles, MDLP, monotone bins or given cut-offs.",
        BINNING,
        default=DEFAULT_BINS,
    )


class HasMinBinShare:
    minBinShare = Setting(
        "The minimum share of rows in a monotone bin. If unset, 0.05, except for significant rare values.",
        require_number(0, 0.5),
        default=DEFAULT_MIN_SHARE,
    )


class HasSpecialValues:
    specialValues = Setting(
        "By column, placeholders such as -999, which get a bin each and stay out of moments. "
        "Selectors detect them in columns that have no entry; an empty list disables that.",
        require_dict(require_list(require_number()), "a dict from column to a list of numbers"),
    )


class HasFolds:
    numFolds = Setting("The number of cross-validation folds.", require_integer(2), default=3)
    foldCol = Setting("The column that gives each row's fold.", COLUMN_NAME)
    groupCol = Setting("Rows that share this column's value stay in one fold.", COLUMN_NAME)
    timeCol = Setting("Models train on rows earlier in this column than those that test them.", COLUMN_NAME)


class HasEstimator:
    estimator = Setting(
        "The model whose held-out score evaluates the features.",
        require_instance(Estimator, "an instance of a pyspark.ml Estimator"),
    )


class HasEvaluator:
    evaluator = Setting(
        "The metric of a model on held-out rows.",
        require_instance(Evaluator, "an instance of a pyspark.ml Evaluator"),
    )
