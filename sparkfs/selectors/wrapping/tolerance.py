"""The tests that a wrapper's gain must pass, by estimator, metric and folds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparkfs.engine.training.estimators import Learner, is_linear
from sparkfs.engine.training.trainer import Trainer
from sparkfs.search.score_cache import ScoreCache
from sparkfs.search.tolerance import (
    LIKELIHOOD_METRICS,
    FixedTolerance,
    LikelihoodRatioTest,
    NoiseTolerance,
    PairedErrorTest,
    ScoredSubset,
    Tolerance,
)
from sparkfs.selectors.exact_scoring import collect_exact_scorer
from sparkfs.selectors.wrapping.design_effect import build_design_effect, get_error_rate
from sparkfs.selectors.wrapping.mllib_scoring import MllibScorer
from sparkfs.selectors.wrapping.permutation import PermutationTolerance
from sparkfs.selectors.wrapping.subset_scoring import ScoringRequest, SubsetScorer


class MllibTraining(NamedTuple):
    """A request and its open trainer, both with the candidates in order of name."""

    request: ScoringRequest
    trainer: Trainer


def build_tolerance(
    request: ScoringRequest,
    mllib: MllibTraining | None,
    score_cache: ScoreCache,
    metric: str,
    tol: float | None,
) -> tuple[Tolerance, str]:
    """Build the tolerance, and its description for reasons. `mllib` is None with an exact solver."""
    candidates = request.candidates
    null_scores = score_cache.get_unrecorded_signed_scores([[]])[0]
    null_score = float(np.nan_to_num(null_scores.mean()))
    if tol is not None or request.scoring in ("aic", "bic"):  # a criterion already penalizes each feature
        return FixedTolerance(tol or 0.0, null_score), f"tol={tol or 0:g}"
    row_count = candidates.labeled_data.label_summary.effective_row_count
    error_rate = get_error_rate(candidates)
    level = f"at alpha = {error_rate:.2g}"
    if request.scoring == "rss":
        test = LikelihoodRatioTest(metric, null_scores, row_count, error_rate)
        return NoiseTolerance(null_score, [test]), f"likelihood-ratio test {level}"

    folds = request.folds if mllib is None else mllib.request.folds
    test = LikelihoodRatioTest(metric, null_scores, row_count / folds.imbalance, error_rate)
    if mllib is not None and not is_linear(request.estimator):
        # The chi-square bound ignores the randomness of training, so it is necessary but not sufficient.
        permutation_test = PermutationTolerance(mllib.request, mllib.trainer, score_cache.names)
        if metric in LIKELIHOOD_METRICS:
            description = f"likelihood-ratio and permutation tests {level}"
            return NoiseTolerance(null_score, [test, permutation_test]), description
        description = f"one standard error across folds, and permutation test {level}"
        return NoiseTolerance(null_score, [PairedErrorTest(), permutation_test]), description
    test = replace(test, design_effect=build_design_effect(candidates, folds))
    if metric in LIKELIHOOD_METRICS:
        return NoiseTolerance(null_score, [test]), f"likelihood-ratio test {level}"
    loss_test = _LossTest(test, lambda: _build_loss_scorer(request, mllib))
    return NoiseTolerance(null_score, [loss_test]), f"likelihood-ratio test of the model's loss {level}"


@dataclass
class _LossTest:
    """Applies `test` to the model's own loss, for a search by another metric. The scorer is built lazily."""

    test: LikelihoodRatioTest
    build_scorer: Callable[[], SubsetScorer]

    @cached_property
    def _loss_test(self) -> LikelihoodRatioTest:
        scorer = self.build_scorer()
        score_cache = ScoreCache(scorer.score, scorer.chunk_size)

        def get_signed_scores(members: Sequence[int]) -> np.ndarray:
            return score_cache.get_unrecorded_signed_scores([members])[0]

        return replace(
            self.test,
            metric=scorer.metric.name,
            null_scores=get_signed_scores([]),
            get_signed_scores=get_signed_scores,
        )

    def is_exceeded(self, smaller: ScoredSubset, larger: ScoredSubset) -> bool:
        if not larger.members:  # the caller knows only the scores
            return PairedErrorTest().is_exceeded(smaller, larger)
        return self._loss_test.is_exceeded(smaller, larger)


def _build_loss_scorer(request: ScoringRequest, mllib: MllibTraining | None) -> SubsetScorer:
    """Build a scorer of the request's model and folds by log loss or RMSE."""
    if mllib is None:
        loss_request = replace(request, evaluator=None)
        loss_request.folds = request.folds
        scorer = collect_exact_scorer(loss_request)
        assert scorer is not None
        return scorer
    learner = Learner(request.estimator, None, request.candidates.labeled_data.target, request.fold_plan.seed)
    trainer = replace(mllib.trainer, learner=learner)
    return MllibScorer(mllib.request, trainer, request.candidates.scores.index)
