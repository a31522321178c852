"""Select the features whose coefficients are significant in a linear or logistic model."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from sparkfs.engine.folds import FoldPlan
from sparkfs.messages import format_p_value
from sparkfs.search.error_rates import passes_fpr
from sparkfs.search.ranking import find_best_index, rank_descending, to_signed_scores
from sparkfs.selectors.base import Selector
from sparkfs.selectors.candidates import Candidates
from sparkfs.selectors.encoding import get_encoding
from sparkfs.selectors.linear import (
    collect_design_moments,
    collect_logistic_fitter,
    get_forced_indices,
    rank_by_relevance,
    validate_linear_target,
)
from sparkfs.selectors.selection import Selection
from sparkfs.stages.converters import PROBABILITY
from sparkfs.stages.params import Setting
from sparkfs.stats.construction.target_smoothing import MIN_GAIN
from sparkfs.stats.linear.elimination import (
    BackwardElimination,
    EliminationStep,
    FeatureTest,
    LogisticElimination,
)
from sparkfs.stats.linear.sweep import COLLINEARITY_TOLERANCE

DEFAULT_ALPHA = 0.05
_TARGET_ENCODING_FOLDS = 5


class SignificanceSelector(Selector):
    """Select features by backward elimination on the p-values of a linear or logistic model.

    The least significant feature is removed and the model is refitted, until every p-value is at most `alpha`
    and at most `k` features remain. A numeric label uses least squares, in one pass, and two classes use
    logistic regression. A categorical feature's levels are tested jointly, as are a numeric feature and the
    indicators of its missing and special values.

    Examples
    --------
    >>> model = sparkfs.SignificanceSelector(labelCol="churned", alpha=0.001).fit(df)
    >>> sorted(model.selectedFeatures)
    ['age', 'plan', 'tenure']
    >>> list(model.coefficients().columns)
    ['feature', 'coefficient', 'std_error', 'statistic', 'log10p', 'feature_log10p']
    """

    alpha = Setting(
        "The largest p-value that a selected feature may have. If unset, it is 0.05, or 1 if k is set.",
        PROBABILITY,
    )

    def __init__(
        self,
        *,
        labelCol: str | None = None,
        alpha: float | None = None,
        k: int | None = None,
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

    @property
    def _alpha(self) -> float:
        return self.get_setting("alpha") or (DEFAULT_ALPHA if self.get_setting("k") is None else 1.0)

    def _fits_linear_models(self) -> bool:
        return True

    def choose(self, candidates: Candidates) -> Selection:
        """Eliminate features, and select those that remain."""
        validate_linear_target(candidates.labeled_data.target, "SignificanceSelector")
        elimination = self._collect_elimination(candidates)
        names = candidates.scores.index
        empty_warning = (
            f"No feature was selected: none is significant at alpha={self._alpha:g}. See summary()."
        )
        if names.empty:
            return Selection([], pd.Series(dtype=float), "log10p", {}, warnings=[empty_warning])
        model, tests = elimination.eliminate_features()

        order = rank_descending(to_signed_scores("log10p", tests.log10p))
        kept = {names[feature]: tests.get_test(feature) for feature in order if feature in model.features}
        removed = {
            names[step.feature]: step.test for step in reversed(elimination.steps) if step.action == "remove"
        }
        scores = pd.Series({name: test.log10p for name, test in (kept | removed).items()}, dtype=float)
        reasons = _explain_redundant_features(candidates, names[elimination.redundant_features])
        for name, test in kept.items():
            reasons[name] = self._explain_kept_feature(test, elimination.statistic_name)
        for name, test in removed.items():
            reasons[name] = self._explain_removal(test, elimination.statistic_name)
        selected = list(dict.fromkeys([*candidates.forced, *kept]))
        warnings = [
            f"{name!r} separates the classes, at least in some rows, so its coefficients are unreliable. "
            "Its p-value is from a likelihood-ratio test."
            for name in names[sorted(elimination.separating_features & model.features)]
        ]
        return Selection(
            selected,
            scores,
            "log10p",
            reasons,
            steps=_build_step_table(elimination.steps, names),
            tables={"coefficients": elimination.build_coefficient_table(model.estimate, tests)},
            warnings=warnings if selected else [empty_warning],
            notes=["P-values are not adjusted for the selection, so they overstate significance."],
        )

    def _collect_elimination(self, candidates: Candidates) -> BackwardElimination:
        """Read the data, and return the elimination for the label's type."""
        fold_plan = FoldPlan(_TARGET_ENCODING_FOLDS, self.get_setting("seed"))
        # The moments are collected before the scores are read, so that they share the profile's pass.
        if candidates.labeled_data.target.continuous:
            moments = collect_design_moments(candidates, None, fold_plan)
            return BackwardElimination(
                moments, get_forced_indices(candidates), rank_by_relevance(candidates), self._select_removal
            )
        fitter = collect_logistic_fitter(candidates, None, fold_plan, marginal_only=False)
        return LogisticElimination(
            fitter, get_forced_indices(candidates), rank_by_relevance(candidates), self._select_removal
        )

    def _select_removal(self, log10p: np.ndarray, feature_count: int) -> int | None:
        """Return the index of the largest p-value, or None if the model satisfies both `alpha` and `k`."""
        index = find_best_index(log10p)
        k = self.get_setting("k")
        exceeds_k = k is not None and feature_count > k
        return index if exceeds_k or not passes_fpr(log10p[index], self._alpha) else None

    def _explain_kept_feature(self, test: FeatureTest, statistic_name: str) -> str:
        limits = [f"alpha={self._alpha:g}"] if self._alpha < 1 or self.get_setting("k") is None else []
        if self.get_setting("k") is not None:
            limits.append(f"k={self.get_setting('k')}")
        evidence = _format_test(test, statistic_name)
        return f"kept: {evidence} given the other selected features, within {' and '.join(limits)}"

    def _explain_removal(self, test: FeatureTest, statistic_name: str) -> str:
        evidence = _format_test(test, statistic_name)
        if passes_fpr(np.array(test.log10p), self._alpha):
            k = self.get_setting("k")
            return f"outranked: {evidence} was the largest p-value while more than k={k} features remained"
        return f"insignificant: {evidence} given the features then in the model, above alpha={self._alpha:g}"


def _format_test(test: FeatureTest, statistic_name: str) -> str:
    p_value = format_p_value(test.log10p)
    statistic = round(test.statistic, 4)  # rounding error in a statistic of 0 depends on the order of rows
    return f"{p_value} ({statistic_name} = {statistic:.4g}, df = {test.dof})"


def _explain_redundant_features(candidates: Candidates, names: pd.Index) -> dict[str, str]:
    """Return the reasons of the features `names`, none of whose terms is linearly independent."""
    reason = f"redundant: collinear with other features (1 - R^2 <= {COLLINEARITY_TOLERANCE:g})"
    reasons = dict.fromkeys(names, reason)
    encoding, _ = get_encoding(candidates, names)
    for name, target_encoding in encoding.target_encodings.items():
        if not len(target_encoding.keys) and not encoding.levels[name]:
            reasons[name] = (
                "insignificant: its target encoding does not predict held-out labels (squared error falls "
                f"by less than the threshold, which is at least {MIN_GAIN:g} residual variances)"
            )
    return reasons


def _build_step_table(steps: list[EliminationStep], names: pd.Index) -> pd.DataFrame:
    rows = [
        (number, step.action, names[step.feature], step.test.log10p, step.size)
        for number, step in enumerate(steps, 1)
    ]
    table = pd.DataFrame(rows, columns=["step", "action", "feature", "score", "size"])
    return table.astype({"step": int, "score": float, "size": int})
