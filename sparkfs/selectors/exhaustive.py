"""Best-subset selection."""

from __future__ import annotations

from math import comb
from typing import Any

from pyspark.ml import Estimator
from pyspark.ml.evaluation import Evaluator

from sparkfs.io.storage import AnyPath
from sparkfs.search.score_cache import ScoreCache
from sparkfs.search.sequential import SearchResult, SearchStep
from sparkfs.search.subsets import drop_insignificant, enumerate_subsets, find_best_subset
from sparkfs.search.tolerance import NoiseTolerance, Tolerance
from sparkfs.selectors.wrapping.wrapper import Workload, WrapperSelector


class ExhaustiveSelector(WrapperSelector):
    """Score every subset of `k` features, and keep the best.

    Without `k`, it scores subsets of every size, and keeps the smallest that is within `tol` of the best. A
    search that is too large to finish raises an error before it starts.

    Examples
    --------
    >>> model = ExhaustiveSelector(labelCol="churned", inputCols=["age", "noise", "tenure"], k=2).fit(df)
    >>> model.selectedFeatures
    ['tenure', 'age']
    >>> len(model.subsets())
    3
    """

    _lists_subsets = True

    def __init__(
        self,
        *,
        labelCol: str | None = None,
        k: int | None = None,
        estimator: Estimator | None = None,
        evaluator: Evaluator | None = None,
        scoring: str | None = None,
        tol: float | None = None,
        solver: str | None = None,
        checkpointDir: AnyPath | None = None,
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

    def run_search(
        self, score_cache: ScoreCache, feature_count: int, forced: list[int], tolerance: Tolerance
    ) -> SearchResult:
        k = self.get_setting("k")
        free_count = feature_count - len(forced)
        sizes = range(free_count + 1) if k is None else [min(k, feature_count) - len(forced)]
        subsets_by_size = (enumerate_subsets(free_count, size) for size in sizes)
        result = find_best_subset(score_cache, feature_count, forced, subsets_by_size, tolerance)
        if k is None and isinstance(tolerance, NoiseTolerance):
            # The best subset of a size may hold an irrelevant feature whose gain is large but noisy.
            members, signed_scores = drop_insignificant(
                score_cache, result.steps[-1].subset, forced, tolerance
            )
            result.steps = [SearchStep("add", None, tuple(members), signed_scores)]
        return result

    def estimate_workload(self, feature_count: int, forced_count: int) -> Workload | None:
        k = self.get_setting("k")
        free_count = feature_count - forced_count
        if k is None:
            subset_count = 2**free_count
            mean_size = forced_count + free_count // 2
        else:
            mean_size = min(k, feature_count)
            subset_count = comb(free_count, mean_size - forced_count)
        return Workload(subset_count, subset_count * mean_size)
