"""Backward elimination by significance, for linear and logistic regression."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sparkfs.aggregates.covariance.design import Design
from sparkfs.errors import SparkfsError
from sparkfs.stats.linear.design_moments import DesignMoments
from sparkfs.stats.linear.least_squares import MIN_RELATIVE_ERROR, find_independent_terms
from sparkfs.stats.linear.logistic import LogisticFitter
from sparkfs.stats.linear.model_batch import get_coefficient_indices
from sparkfs.stats.linear.wald import ModelEstimate
from sparkfs.stats.tails import compute_chi2_log10p, compute_f_log10p

_TOLERANCE = 1e-10  # standard errors come from the last Hessian, which this puts within 1e-5 of the final one
_MAX_LOOKAHEAD = 16
_MAX_TARGET_DISCOUNT = 15.0  # of a chi-square statistic; p-values down to 1e-4 are then valid
_MAX_WARM_START_INCREASE = 1e-3  # in deviance; up to it, a downdated fit is a better start than the sample's
_MIN_ALIAS_SLOPE = 1e-6

#: From the log10 p-values of the removable features and the model's feature count, the index of the p-value
#: whose feature is removed, or None to stop.
RemovalRule = Callable[[np.ndarray, int], int | None]


class FittedSubset(NamedTuple):
    features: frozenset[int]
    estimate: ModelEstimate
    #: The terms whose removal would make an aliased term of another feature independent again.
    aliasing_terms: np.ndarray


class FeatureTest(NamedTuple):
    """The joint test of one feature's terms."""

    statistic: float  # F, or chi-square
    dof: int
    log10p: float


class FeatureTests(NamedTuple):
    """The fields of `FeatureTest`, by feature. A feature with no terms in the model has no p-value."""

    statistic: np.ndarray
    dof: np.ndarray
    log10p: np.ndarray

    def get_test(self, feature: int) -> FeatureTest:
        return FeatureTest(
            float(self.statistic[feature]), int(self.dof[feature]), float(self.log10p[feature])
        )


class EliminationStep(NamedTuple):
    """A feature is removed, or a redundant one is added because a feature that aliased it was removed."""

    action: str
    feature: int
    test: FeatureTest
    size: int  # after the step


class BackwardElimination:
    """Least squares, with F tests. `relevance_ranks` gives each feature's rank, 0 for the most relevant."""

    statistic_name = "F"

    def __init__(
        self,
        moments: DesignMoments,
        forced: Sequence[int],
        relevance_ranks: np.ndarray,
        select_removal: RemovalRule,
    ) -> None:
        self._moments = moments
        self._forced = frozenset(forced)
        self._select_removal = select_removal
        self._gram = moments.compute_gram(moments.all_folds)
        self._row_count = moments.compute_effective_rows(moments.all_folds)
        self._term_features = moments.design.feature_indices
        self._feature_count = len(moments.design.features)
        self._term_order = self._drop_self_aliased_terms(
            _order_terms(moments.design, self._forced, relevance_ranks)
        )
        self._aliasing_features: set[int] = set()  # removing one may make a redundant feature independent
        self.steps: list[EliminationStep] = []
        self.redundant_features = sorted(set(range(self._feature_count)) - self._forced)
        #: The features that are tested by the likelihood ratio, because they separate the classes.
        self.separating_features: set[int] = set()

    def eliminate_features(self) -> tuple[FittedSubset, FeatureTests]:
        """Remove features until the removal rule stops, and return the final model and its tests."""
        features, terms = self._admit_independent_features(self._forced)
        if len(terms) and self._row_count - 1 - len(terms) < 1 - 1e-9:
            raise SparkfsError(
                f"Significance tests need more rows than coefficients, but there are {self._row_count:,.0f} "
                f"effective rows for {len(self._term_order) + 1:,}. Narrow the candidates first, use "
                "LassoSelector, or cap the weights if a few rows dominate weightCol."
            )
        model = self._fit_subset(features)
        while True:
            tests = self._test_features(model)
            feature = self._find_removal(model, tests)
            if feature is None:
                return self._refine_fit(model), tests
            reduced = self._remove_feature(model, feature, tests)
            if reduced is None:
                continue
            model = reduced
            step = EliminationStep("remove", feature, tests.get_test(feature), len(model.features))
            self.steps.append(step)
            if self.redundant_features and feature in self._aliasing_features:
                model = self._readmit_features(model)

    def build_coefficient_table(self, estimate: ModelEstimate, tests: FeatureTests) -> pd.DataFrame:
        """Build the table of coefficients in the features' own units, with standard errors and tests."""
        terms, scaling = estimate.terms, self._gram.scaling
        coefficients = scaling.unstandardize_coefficients(terms, estimate.coefficients)
        inverse = scaling.unstandardize_coefficients(terms, estimate.inverse_information)  # the columns
        inverse = scaling.unstandardize_coefficients(terms, inverse.T)  # the rows
        standard_errors = np.sqrt(inverse.diagonal() * self._estimate_dispersion(estimate))
        statistics = coefficients / standard_errors
        return self._moments.build_coefficient_table(
            terms,
            coefficient=coefficients,
            std_error=standard_errors,
            statistic=statistics,
            log10p=self._compute_log10p(estimate, statistics**2, 1),
            feature_log10p=np.r_[np.nan, tests.log10p[self._term_features[terms]]],
        )

    def _get_residual_dof(self, estimate: ModelEstimate) -> float:
        return max(self._row_count - 1 - len(estimate.terms), 1.0)

    def _estimate_dispersion(self, estimate: ModelEstimate) -> float:
        """Return the factor that converts `estimate.inverse_information` to the coefficients' covariance."""
        min_deviance = max(MIN_RELATIVE_ERROR * self._gram.train[-1, -1], np.finfo(float).tiny ** 0.5)
        return max(estimate.deviance, min_deviance) / self._get_residual_dof(estimate)

    def _compute_log10p(
        self, estimate: ModelEstimate, statistic: np.ndarray, dof: np.ndarray | float
    ) -> np.ndarray:
        return compute_f_log10p(statistic, dof, self._get_residual_dof(estimate))

    def _drop_self_aliased_terms(self, terms: np.ndarray) -> np.ndarray:
        """Drop the terms that their own feature's other terms alias, such as a reference level."""
        is_aliased = np.zeros(len(self._term_features), bool)
        for feature in np.flatnonzero(np.diff(self._moments.design.starts) > 1):
            own_terms = terms[self._term_features[terms] == feature]
            is_aliased[own_terms] = ~find_independent_terms(self._get_correlations(own_terms, own_terms))
        return terms[~is_aliased[terms]]

    def _admit_independent_features(self, features: frozenset[int]) -> tuple[frozenset[int], np.ndarray]:
        """Return `features` plus the redundant features that have an independent term, and their terms."""
        terms, aliasing_terms = self._select_terms(features.union(self.redundant_features))
        features = features.union(self._term_features[terms].tolist())
        self.redundant_features = [feature for feature in self.redundant_features if feature not in features]
        self._aliasing_features = set(self._term_features[aliasing_terms].tolist())
        return features, terms

    def _readmit_features(self, model: FittedSubset) -> FittedSubset:
        """Refit `model` with any redundant features that are no longer aliased, and record those steps."""
        features, _ = self._admit_independent_features(model.features)
        if features == model.features:
            return model
        extended = self._fit_subset(features)
        tests = self._test_features(extended)
        for size, feature in enumerate(sorted(features - model.features), len(model.features) + 1):
            self.steps.append(EliminationStep("add", feature, tests.get_test(feature), size))
        return extended

    def _test_features(self, model: FittedSubset) -> FeatureTests:
        estimate = model.estimate
        increases, dof = estimate.compute_deviance_increases(self._term_features, self._feature_count)
        chi2 = increases / self._estimate_dispersion(estimate) - self._compute_discounts(estimate)
        statistic = np.maximum(chi2, 0.0) / np.maximum(dof, 1)
        return FeatureTests(statistic, dof, self._compute_log10p(estimate, statistic, dof))

    def _compute_discounts(self, estimate: ModelEstimate) -> np.ndarray:
        """Compute the part of each feature's chi-square that cross-fitting a target encoding can explain.

        Each pair of folds counts twice, once in each direction, which doubles the statistic of noise. A
        negative coefficient is no evidence: given a coarser categorical, it recovers the row's own label.
        """
        discounts = np.zeros(self._feature_count)
        for position in np.flatnonzero(np.isin(estimate.terms, self._moments.design.target_terms)):
            coefficient = estimate.coefficients[position + 1]
            inverse = estimate.inverse_information[position + 1, position + 1]
            chi2 = coefficient**2 / (inverse * self._estimate_dispersion(estimate))
            feature = self._term_features[estimate.terms[position]]
            discounts[feature] = chi2 if coefficient < 0 else min(chi2 / 2, _MAX_TARGET_DISCOUNT)
        return discounts

    def _find_removal(self, model: FittedSubset, tests: FeatureTests) -> int | None:
        """Return the next feature to remove, or None. In a tie, the later column is removed."""
        removable = sorted(model.features - self._forced, reverse=True)
        if not removable:
            return None
        index = self._select_removal(tests.log10p[removable], len(model.features))
        return None if index is None else removable[index]

    def _remove_feature(self, model: FittedSubset, feature: int, tests: FeatureTests) -> FittedSubset | None:
        """Return the model without `feature`, or None if the tests must be recomputed first."""
        return self._downdate_fit(model, feature) or self._fit_subset(model.features - {feature})

    def _downdate_fit(self, model: FittedSubset, feature: int) -> FittedSubset | None:
        """Sweep `feature` out of the fit, or return None if that would make an aliased term independent."""
        is_dropped = self._term_features[model.estimate.terms] == feature
        if np.isin(model.estimate.terms[is_dropped], model.aliasing_terms).any():
            return None
        estimate = model.estimate.drop_terms(is_dropped)
        return FittedSubset(model.features - {feature}, estimate, model.aliasing_terms)

    def _fit_subset(self, features: frozenset[int]) -> FittedSubset:
        terms, aliasing_terms = self._select_terms(features)
        return FittedSubset(features, ModelEstimate.fit_least_squares(self._gram, terms), aliasing_terms)

    def _refine_fit(self, model: FittedSubset) -> FittedSubset:
        """Refit `model`, to remove the rounding error that downdates accumulate."""
        return model._replace(estimate=ModelEstimate.fit_least_squares(self._gram, model.estimate.terms))

    def _select_terms(self, features: frozenset[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the independent terms of `features`, and those of them that alias the other terms."""
        candidates = self._term_order[np.isin(self._term_features[self._term_order], list(features))]
        is_independent = find_independent_terms(self._get_correlations(candidates, candidates))
        terms = np.sort(candidates[is_independent])
        aliased = candidates[~is_independent]
        if not len(terms) or not len(aliased):
            return terms, terms[:0]
        slopes = np.linalg.solve(self._get_correlations(terms, terms), self._get_correlations(terms, aliased))
        return terms, terms[np.abs(slopes).max(axis=1) > _MIN_ALIAS_SLOPE]

    def _get_correlations(self, row_terms: np.ndarray, column_terms: np.ndarray) -> np.ndarray:
        return self._gram.train[np.ix_(row_terms, column_terms)]


def _order_terms(design: Design, forced: frozenset[int], relevance_ranks: np.ndarray) -> np.ndarray:
    """Order the terms by priority. Of collinear terms, the last is left out of the model.

    So a categorical's most frequent level becomes its reference, and of several features that are missing or
    special in the same rows, the most relevant keeps the indicator.
    """

    def get_sort_key(index: int) -> tuple[bool, bool, int, bool]:
        term = design.terms[index]
        is_indicator = design.is_missing_indicator(term)
        is_reference = term.is_indicator and index == design.starts[term.feature]
        rank = relevance_ranks[term.feature] if is_indicator else term.feature
        return term.feature not in forced, is_indicator, rank, is_reference

    return np.array(sorted(range(len(design.terms)), key=get_sort_key), np.intp)


class LogisticElimination(BackwardElimination):
    """Elimination by Wald tests. The next several removals are predicted, and fitted in the same passes.

    Wald's statistic tends to 0 for a feature that separates the classes. Each refit also gives the
    likelihood ratio, and where that is far larger it replaces Wald's statistic for that feature.
    """

    statistic_name = "chi2"

    def __init__(
        self,
        fitter: LogisticFitter,
        forced: Sequence[int],
        relevance_ranks: np.ndarray,
        select_removal: RemovalRule,
    ) -> None:
        super().__init__(fitter.moments, forced, relevance_ranks, select_removal)
        self._fitter = fitter
        self._fit_cache: dict[frozenset[int], FittedSubset] = {}

    def _estimate_dispersion(self, estimate: ModelEstimate) -> float:
        return 1 / self._row_count

    def _compute_log10p(
        self, estimate: ModelEstimate, statistic: np.ndarray, dof: np.ndarray | float
    ) -> np.ndarray:
        return np.where(np.asarray(dof) > 0, compute_chi2_log10p(statistic, dof), np.nan)

    def _compute_wald_tests(self, estimate: ModelEstimate) -> FeatureTests:
        increases, dof = estimate.compute_deviance_increases(self._term_features, self._feature_count)
        statistic = np.maximum(self._row_count * increases - self._compute_discounts(estimate), 0.0)
        return FeatureTests(statistic, dof, self._compute_log10p(estimate, statistic, dof))

    def _test_features(self, model: FittedSubset) -> FeatureTests:
        statistic, dof, _ = self._compute_wald_tests(model.estimate)
        separating = sorted(self.separating_features & model.features)
        self._fit_uncached({model.features - {feature}: None for feature in separating})
        for feature in separating:
            statistic[feature] = self._compute_likelihood_ratio(model, feature)
        return FeatureTests(statistic, dof, self._compute_log10p(model.estimate, statistic, dof))

    def _compute_likelihood_ratio(self, model: FittedSubset, feature: int) -> float:
        reduced = self._fit_cache[model.features - {feature}]
        statistic = self._row_count * (reduced.estimate.deviance - model.estimate.deviance)
        return max(statistic - self._compute_discounts(model.estimate)[feature], 0.0)

    def _remove_feature(self, model: FittedSubset, feature: int, tests: FeatureTests) -> FittedSubset | None:
        remaining = model.features - {feature}
        if remaining not in self._fit_cache:
            self._fit_uncached(self._predict_removals(model, feature))
        if self._compute_likelihood_ratio(model, feature) > 2 * tests.statistic[feature] + 3:
            self.separating_features.add(feature)
            return None
        reduced = self._fit_cache[remaining]
        self._fit_cache = {features: fit for features, fit in self._fit_cache.items() if features < remaining}
        return reduced

    def _predict_removals(
        self, model: FittedSubset, feature: int
    ) -> dict[frozenset[int], FittedSubset | None]:
        """Return warm starts for `model` without `feature`, and for the subsets likely to follow it."""
        starts: dict[frozenset[int], FittedSubset | None] = {model.features - {feature}: None}
        lookahead = 1 if self.separating_features or self._fitter.has_all_rows else _MAX_LOOKAHEAD
        current = model
        for _ in range(lookahead):
            reduced = self._downdate_fit(current, feature)
            if reduced is None:
                break
            if not reduced.estimate.deviance - model.estimate.deviance < _MAX_WARM_START_INCREASE:
                break
            starts[reduced.features] = reduced
            next_feature = self._find_removal(reduced, self._compute_wald_tests(reduced.estimate))
            if next_feature is None:
                break
            current, feature = reduced, next_feature
        return starts

    def _fit_subset(self, features: frozenset[int]) -> FittedSubset:
        self._fit_uncached({features: None})
        return self._fit_cache[features]

    def _refine_fit(self, model: FittedSubset) -> FittedSubset:
        return model

    def _fit_uncached(self, warm_starts: dict[frozenset[int], FittedSubset | None]) -> None:
        """Fit and cache the subsets among the keys of `warm_starts` that are not cached, in shared passes."""
        pending = {subset: start for subset, start in warm_starts.items() if subset not in self._fit_cache}
        if not pending:
            return
        models, starts = [], []
        for features, start in pending.items():
            if start is None:
                models.append(self._select_terms(features))
                starts.append(self._fitter.create_null_start())
            else:
                models.append((start.estimate.terms, start.aliasing_terms))
                starts.append(self._fitter.create_start(start.estimate.terms, start.estimate.coefficients))
        has_cold_start = any(start is None for start in pending.values())
        fits = self._fitter.fit_models(
            [terms for terms, _ in models], starts, _TOLERANCE, refine_on_sample=has_cold_start
        )
        for features, (terms, aliasing_terms), fit in zip(pending, models, fits, strict=True):
            order = get_coefficient_indices(np.argsort(fit.terms))
            inverse = np.linalg.inv(fit.hessian[0][np.ix_(order, order)])
            estimate = ModelEstimate(terms, fit.coefficients[0, order], inverse, 2 * float(fit.loss[0]))
            self._fit_cache[features] = FittedSubset(features, estimate, aliasing_terms)
