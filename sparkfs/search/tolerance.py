"""Tolerances: tests of whether a gain in a cross-validated score is significant."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

#: The probability that any irrelevant feature passes. Tests divide it among the candidates (Bonferroni).
FAMILY_ERROR_RATE = 0.01
_RELATIVE_ROUNDING_ERROR = 1e-7  # a square root magnifies rounding error near a perfect fit
#: By metric, the map from its signed score to the loss that the model minimizes, up to a constant factor.
_SIGNED_SCORE_TO_LOSS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "logLoss": np.negative,
    "rmse": np.square,
    "mse": np.negative,
    "rss": np.negative,
    "r2": lambda r2: 1 - r2,
}
LIKELIHOOD_METRICS = frozenset(_SIGNED_SCORE_TO_LOSS)

#: From the tested feature, all the model's features and the model's loss relative to that with no features:
#: the factor by which dependent rows inflate a chi-square statistic.
DesignEffect = Callable[[int, Sequence[int], float], float]


class ScoredSubset(NamedTuple):
    members: Sequence[int]
    signed_scores: np.ndarray  # on each split; higher is better


class Tolerance(Protocol):
    def is_exceeded(self, smaller: ScoredSubset, larger: ScoredSubset) -> bool:
        """Return whether the gain from `smaller` to `larger` exceeds the tolerance."""


@dataclass(frozen=True)
class FixedTolerance:
    """The mean gain must exceed `min_gain`, and the rounding error of scores as large as `null_score`."""

    min_gain: float
    null_score: float = 0.0  # of the model with no features

    def is_exceeded(self, smaller: ScoredSubset, larger: ScoredSubset) -> bool:
        rounding_error = _RELATIVE_ROUNDING_ERROR * max(
            abs(self.null_score), abs(larger.signed_scores.mean())
        )
        mean_gain = (larger.signed_scores - smaller.signed_scores).mean()
        return bool(mean_gain > max(self.min_gain, rounding_error))


@dataclass(frozen=True)
class NoiseTolerance:
    """The mean gain must exceed rounding error and pass each of `tests`, which run in order."""

    null_score: float
    tests: Sequence[Tolerance]

    def is_exceeded(self, smaller: ScoredSubset, larger: ScoredSubset) -> bool:
        tests = (FixedTolerance(0.0, self.null_score), *self.tests)
        return all(test.is_exceeded(smaller, larger) for test in tests)


class PairedErrorTest:
    """The mean gain must exceed its standard error between splits.

    This is the fallback for a metric with no other measure of noise: a few splits cannot exclude the best of
    many irrelevant features, and a real gain that differs between periods counts as noise.
    """

    def is_exceeded(self, smaller: ScoredSubset, larger: ScoredSubset) -> bool:
        gains = larger.signed_scores - smaller.signed_scores
        return bool(gains.mean() > np.nan_to_num(compute_standard_error(gains)))


@dataclass(frozen=True)
class LikelihoodRatioTest:
    """A held-out gain in log-likelihood must exceed the chi-square bound on an irrelevant feature's gain.

    `metric` is one of `LIKELIHOOD_METRICS`. If the search uses another, `get_signed_scores` returns a
    subset's signed scores in `metric`, and `null_scores` are in `metric` too.
    """

    metric: str
    null_scores: np.ndarray
    row_count: float
    error_rate: float
    design_effect: DesignEffect | None = None
    get_signed_scores: Callable[[Sequence[int]], np.ndarray] | None = None

    def is_exceeded(self, smaller: ScoredSubset, larger: ScoredSubset) -> bool:
        smaller_loss = self._compute_loss(smaller)
        larger_loss = self._compute_loss(larger)
        dispersion = 0.5 if self.metric == "logLoss" else smaller_loss
        threshold = special.chdtri(1, self.error_rate) * dispersion / self.row_count
        gain = smaller_loss - larger_loss
        added_features = list_added_features(smaller, larger)
        if not gain > threshold or self.design_effect is None or not added_features:
            return bool(gain > threshold)
        relative_loss = larger_loss / float(_SIGNED_SCORE_TO_LOSS[self.metric](self.null_scores).mean())
        if self.metric != "logLoss":
            # The design effect is relative to the residual variance of the larger model.
            threshold *= larger_loss / smaller_loss
        return any(
            gain > threshold * self.design_effect(feature, larger.members, relative_loss)
            for feature in added_features
        )

    def _compute_loss(self, subset: ScoredSubset) -> float:
        scores = self.get_signed_scores(subset.members) if self.get_signed_scores else subset.signed_scores
        return float(_SIGNED_SCORE_TO_LOSS[self.metric](scores).mean())


def list_added_features(smaller: ScoredSubset, larger: ScoredSubset) -> list[int]:
    return sorted(set(larger.members).difference(smaller.members))


def find_smallest_within_tolerance(
    signed_scores: Sequence[np.ndarray], tolerance: Tolerance, subsets: Sequence[Sequence[int]] | None = None
) -> int:
    """Return the index of the first subset, in order of size, that no larger one exceeds by `tolerance`.

    Without `subsets`, tests that need the features are skipped.
    """
    scored_subsets = list(map(ScoredSubset, subsets or [()] * len(signed_scores), signed_scores))
    best_index = int(np.nan_to_num([scores.mean() for scores in signed_scores], nan=-np.inf).argmax())
    for index, smaller in enumerate(scored_subsets[:best_index]):
        larger_subsets = reversed(scored_subsets[index + 1 : best_index + 1])
        is_defined = not np.isnan(smaller.signed_scores).any()
        if is_defined and not any(tolerance.is_exceeded(smaller, larger) for larger in larger_subsets):
            return index
    return best_index


def compute_block_t_statistics(differences: Sequence[np.ndarray]) -> tuple[np.ndarray, int]:
    """Return each feature's t statistic of a positive total difference, and the degrees of freedom.

    `differences` has a (features, blocks) array for each split: sums over disjoint random blocks of its rows.
    """
    total = np.sum([sums.sum(axis=1) for sums in differences], axis=0)
    split_variances = [sums.shape[1] * np.nan_to_num(compute_split_std(sums)) ** 2 for sums in differences]
    variance = np.sum(split_variances, axis=0)
    statistics = np.divide(total, np.sqrt(variance), out=np.zeros(len(total)), where=variance > 0)
    return statistics, max(sum(sums.shape[1] - 1 for sums in differences), 1)


def compute_split_std(scores: np.ndarray) -> np.ndarray:
    """Compute the standard deviation between splits, which are the last axis. NaN if there is only one."""
    return scores.std(axis=-1, ddof=1) if scores.shape[-1] > 1 else np.full(scores.shape[:-1], np.nan)


def compute_standard_error(scores: np.ndarray) -> float:
    return float(compute_split_std(scores) / np.sqrt(len(scores)))
