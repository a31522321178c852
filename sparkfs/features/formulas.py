"""The formulas of `TransformSearch` and `FeatureConstructor`, their test, and the model that adds them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from math import log10
from typing import Any, NamedTuple, TypeVar

import pandas as pd
from pyspark.ml import Model
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkfs.aggregates.base import Aggregate
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target import Target
from sparkfs.aggregates.univariate.grid import CELL_BUDGET
from sparkfs.aggregates.univariate.summaries import SummaryPlan
from sparkfs.engine.encoding.assembly import build_membership_sql
from sparkfs.engine.scanning.dataset import Dataset
from sparkfs.engine.schemas.features import FeatureSet
from sparkfs.features.columns import FeatureSql, add_derived_columns
from sparkfs.messages import format_p_value
from sparkfs.profiling.binning import Binning
from sparkfs.profiling.collection import collect_summaries
from sparkfs.profiling.diagnostics.placeholders import resolve_placeholders
from sparkfs.spark.columns import validate_new_names
from sparkfs.spark.expressions import build_is_finite_sql
from sparkfs.stages.converters import PROBABILITY, require_number
from sparkfs.stages.params import Setting
from sparkfs.stages.stage import Stage, validate_dataframe

AggregateT = TypeVar("AggregateT", bound=Aggregate)

# By operation, the templates of its column name and of its SQL. No SQL here raises in ANSI mode.
_TEMPLATES = {
    "power": ("{0}^{power:g}", "pow({0}, {power!r}D)"),
    "sqrt": ("sqrt({0})", "sqrt({0})"),
    "log": ("log({0})", "IF({0} > 0, ln({0}), NULL)"),
    "log1p": ("log1p({0})", "IF({0} > -1, log1p({0}), NULL)"),
    "exp": ("exp({0})", "exp({0})"),
    "abs": ("abs({0})", "abs({0})"),
    "reciprocal": ("1/{0}", "try_divide(1D, {0})"),
    "sum": ("{0} + {1}", "{0} + {1}"),
    "difference": ("{0} - {1}", "{0} - {1}"),
    "product": ("{0} * {1}", "{0} * {1}"),
    "ratio": ("{0} / {1}", "try_divide({0}, {1})"),
    "cross": ("{0} x {1}", "to_json(array({0}, {1}))"),
}
_OPERATOR = re.compile(r" [-+*/x] |\^|^1/")


class HasGainTest:
    alpha = Setting(
        "The family-wise error rate: a bound on the probability of creating any spurious feature.",
        PROBABILITY,
        default=0.01,
    )
    minGain = Setting(
        "The minimum improvement in the score for which a feature is created.",
        require_number(0, 1),
        default=0.001,
    )


class GainTest(NamedTuple):
    """The thresholds that a new feature must meet, with a Bonferroni correction over `test_count` tests."""

    min_gain: float
    alpha: float
    test_count: int

    @property
    def max_log10p(self) -> float:
        return log10(self.alpha / max(self.test_count, 1))

    def format_evidence(self, gain: float, test_name: str, log10p: float) -> str:
        """Format a gain and a p-value for a reason, each with its threshold."""
        p_value = format_p_value(log10p)
        return (
            f"gain {gain:.3g} (minGain={self.min_gain:g}), {test_name} {p_value} "
            f"(Bonferroni threshold {10**self.max_log10p:.2g} for alpha={self.alpha:g})"
        )


class Formula(NamedTuple):
    """An operation on one or two features. Saved files depend on the field order."""

    operation: str
    parents: tuple[Feature, ...]
    power: float = 1.0

    @property
    def name(self) -> str:
        template, _ = _TEMPLATES[self.operation]
        names = [parent.name for parent in self.parents]
        if "(" not in template:
            names = [f"({name})" if _OPERATOR.search(name) else name for name in names]
        return template.format(*names, power=self.power)

    def build_sql(self, sql_by_feature: Mapping[Feature, FeatureSql]) -> str:
        """Build the SQL for this formula. It gives null if a numeric operand or the result is not finite."""
        _, template = _TEMPLATES[self.operation]
        if self.operation == "cross":
            return template.format(*(sql_by_feature[parent].text for parent in self.parents))
        operands = [sql_by_feature[parent].number for parent in self.parents]
        result = template.format(*operands, power=float(self.power))
        is_finite = " AND ".join(map(build_is_finite_sql, (*operands, result)))
        return f"IF({is_finite}, {result}, NULL)"


class SpecialValues(NamedTuple):
    """The values that formulas treat as missing, and the warnings from their detection."""

    by_name: Mapping[str, tuple[float, ...]]
    warnings: Sequence[str] = ()

    def get_values(self, feature: Feature) -> tuple[float, ...]:
        return self.by_name.get(feature.name, ())


def scan_excluding_placeholders(
    dataset: Dataset,
    target: Target,
    features: Sequence[Feature],
    declared: SpecialValues,
    create_aggregate: Callable[[SpecialValues], AggregateT],
) -> tuple[AggregateT, SpecialValues]:
    """Fill an aggregate in a pass that also detects placeholders, and scan again if there are any.

    Return the aggregate, and the `declared` special values together with the detected ones.
    """
    aggregate = create_aggregate(declared)
    by_name = dict(declared.by_name)
    estimated_row_count = CELL_BUDGET if dataset.checksum is None else dataset.checksum.row_count
    plan = SummaryPlan(features, target.layout, estimated_row_count, special=by_name)
    binning = Binning(default=(), special=by_name)  # without quantiles, no pass refines them
    feature_set = FeatureSet(list(features))
    summaries = collect_summaries(dataset, target, feature_set, binning, plan, aggregate, features)
    detected, warnings = resolve_placeholders(summaries, dataset, can_handle=True)
    special_values = SpecialValues({**by_name, **detected}, warnings)
    if detected:
        aggregate = dataset.scan(create_aggregate(special_values), features, target, "Excluding placeholders")
    return aggregate, special_values


class FormulaModel(Stage, Model):
    """Add the features that a `TransformSearch` or a `FeatureConstructor` found, as Spark expressions.

    A special value, a value outside a formula's domain, a division by zero or an overflow gives null.

    Examples
    --------
    >>> model = sparkfs.TransformSearch(goal="normal", inputCols=["income"]).fit(df)
    >>> model
    FormulaModel: adds log(income)
    >>> incomes = spark.createDataFrame([(1.0,), (-1.0,)], ["income"])
    >>> [row["log(income)"] for row in model.transform(incomes).collect()]
    [0.0, None]
    """

    def __init__(
        self,
        formulas: Sequence[Formula] = (),
        summary: pd.DataFrame | None = None,
        special_values: SpecialValues | None = None,
    ) -> None:
        super().__init__()
        self._formulas = list(formulas)
        self._summary = pd.DataFrame() if summary is None else summary
        self._special_values = special_values or SpecialValues({})

    @property
    def warnings(self) -> list[str]:
        """The warnings of the fit, such as the placeholders that it detected."""
        return list(self._special_values.warnings)

    @property
    def outputCols(self) -> list[str]:
        """The names of the columns that `transform` adds."""
        return [formula.name for formula in self._formulas]

    def summary(self) -> pd.DataFrame:
        """Return the statistics behind each decision.

        Returns
        -------
        pandas.DataFrame
            Indexed by the new feature's name. From `TransformSearch`, each column's best transform, with
            `column`, `selected`, `raw_score` and `score`. From `FeatureConstructor`, each created feature,
            with `operation`, `first`, `second`, `kind` and `gain`. Both have `log10p`, and a `reason` that
            states the gain, the p-value and their thresholds.

        Examples
        --------
        >>> model = sparkfs.TransformSearch(goal="normal", inputCols=["income"]).fit(df)
        >>> print(model.summary().loc["log(income)", "reason"])
        kept: Jarque-Bera statistic per row ..., against ... untransformed; gain ... (minGain=0.001),
        chi-square test p ... (Bonferroni threshold ... for alpha=0.01)
        """
        return self._summary.copy()

    def __repr__(self) -> str:
        return f"FormulaModel: adds {', '.join(self.outputCols) or 'nothing'}"

    def _transform(self, dataset: DataFrame) -> DataFrame:
        validate_dataframe(self, dataset)
        validate_new_names(dataset, self.outputCols, "Drop or rename it first.")

        def build_columns(sql_by_feature: Mapping[Feature, FeatureSql]) -> dict[str, Column]:
            masked = {
                feature: _mask_values(source, self._special_values.get_values(feature))
                for feature, source in sql_by_feature.items()
            }
            return {formula.name: F.expr(formula.build_sql(masked)) for formula in self._formulas}

        parents = [parent for formula in self._formulas for parent in formula.parents]
        return add_derived_columns(dataset, parents, build_columns)

    def _get_state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        meta = {
            "formulas": self._formulas,
            "special": dict(self._special_values.by_name),
            "warnings": self.warnings,
        }
        return meta, {"summary": self._summary}

    def _set_state(self, meta: dict[str, Any], items: dict[str, Any]) -> None:
        self._formulas = [
            Formula(operation, tuple(Feature(*parent) for parent in parents), power)
            for operation, parents, power in meta["formulas"]
        ]
        self._summary = items["summary"]
        by_name = {name: tuple(values) for name, values in meta.get("special", {}).items()}
        self._special_values = SpecialValues(by_name, meta.get("warnings", []))


def _mask_values(source: FeatureSql, values: Sequence[float]) -> FeatureSql:
    """Return `source` with null in place of `values`."""
    if not values:
        return source
    is_special = build_membership_sql(source.number, values)
    return source._replace(number=f"IF({is_special}, NULL, {source.number})")
