"""Backward elimination."""

from __future__ import annotations

from typing import Any

from pyspark.ml import Estimator
from pyspark.ml.evaluation import Evaluator

from sparkfs.io.storage import AnyPath
from sparkfs.search.score_cache import ScoreCache
from sparkfs.search.sequential import SearchResult, run_sequential_search
from sparkfs.search.tolerance import Tolerance
from sparkfs.selectors.wrapping.wrapper import HasFloating, Workload, WrapperSelector


class BackwardSelector(HasFloating, WrapperSelector):
    """Start with all the features, and repeatedly remove the one that costs least, until there are `k`.

    Without `k`, it stops when every removal loses more than `tol`.

    Examples
    --------
    >>> selector = BackwardSelector(labelCol="churned", inputCols=["age", "noise", "tenure"], scoring="bic")
    >>> selector.fit(df).selectedFeatures
    ['tenure', 'age']
    """

    def __init__(
        self,
        *,
        labelCol: str | None = None,
        k: int | None = None,
        estimator: Estimator | None = None,
        evaluator: Evaluator | None = None,
        floating: bool | None = None,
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
        return run_sequential_search(
            score_cache,
            feature_count,
            forced,
            forward=False,
            size=self.get_setting("k"),
            tolerance=tolerance,
            floating=self.get_setting("floating"),
        )

    def estimate_workload(self, feature_count: int, forced_count: int) -> Workload | None:
        sizes = range(self.get_setting("k") or forced_count, feature_count)
        return Workload.from_steps({size: size + 1 - forced_count for size in sizes})
