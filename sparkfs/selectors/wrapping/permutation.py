"""Test whether a model's held-out loss rises when a feature is permuted. This suits any estimator."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from sparkfs.engine.folds import Split
from sparkfs.engine.training.permutation import PermutedLosses, collect_permuted_losses
from sparkfs.engine.training.trainer import Trainer
from sparkfs.search.importance_rules import PermutationResult, compute_permutation_results
from sparkfs.search.tolerance import DesignEffect, ScoredSubset, list_added_features
from sparkfs.selectors.wrapping.design_effect import build_design_effect, get_error_rate
from sparkfs.selectors.wrapping.subset_scoring import ScoringRequest


class PermutationTest:
    """Both losses come from one model, so the randomness of training adds no noise to their difference."""

    def __init__(self, request: ScoringRequest, trainer: Trainer) -> None:
        self._request = request
        self._trainer = trainer
        self._results: dict[tuple[int, ...], dict[int, PermutationResult]] = {(): {}}

    @cached_property
    def _design_effect(self) -> DesignEffect | None:
        return build_design_effect(self._request.candidates, self._request.folds)

    def test_features(self, subset: Sequence[int]) -> dict[int, PermutationResult]:
        """Test each feature in a model of `subset`. Results are cached."""
        key = tuple(sorted(subset))
        if key not in self._results:
            self._results[key] = self._collect_results(key)
        return self._results[key]

    def _collect_results(self, subset: tuple[int, ...]) -> dict[int, PermutationResult]:
        request, trainer = self._request, self._trainer
        permuted = trainer.table.build_permuted_frame(request.fold_plan.seed)

        def collect_losses(split: Split) -> PermutedLosses:
            model = trainer.fit(subset, split.train)
            return collect_permuted_losses(trainer, model, subset, split, permuted)

        by_split = trainer.threads.map(collect_losses, request.folds.splits)
        increases, losses, null_losses = zip(*by_split, strict=True)
        error_rate = get_error_rate(request.candidates)
        return compute_permutation_results(
            subset, increases, sum(losses), sum(null_losses), error_rate, self._design_effect
        )


class PermutationTolerance:
    """A `Tolerance` by the `PermutationTest` of an added feature. Subsets hold indices into `names`."""

    def __init__(self, request: ScoringRequest, trainer: Trainer, names: Sequence[str]) -> None:
        self._test = PermutationTest(request, trainer)
        self._trainer_indices = request.candidates.scores.index.get_indexer(names).tolist()

    def is_exceeded(self, smaller: ScoredSubset, larger: ScoredSubset) -> bool:
        added = list_added_features(smaller, larger)
        if not added:
            return True
        results = self._test.test_features([self._trainer_indices[feature] for feature in larger.members])
        return any(results[self._trainer_indices[feature]].is_significant for feature in added)
