"""Random search among subsets."""

from __future__ import annotations

from math import comb
from typing import Any

import numpy as np
from pyspark.ml import Estimator
from pyspark.ml.evaluation import Evaluator

from sparkfs.errors import SparkfsError
from sparkfs.io.storage import AnyPath
from sparkfs.profiling.labeled_dataset import LabeledDataset
from sparkfs.search.score_cache import ScoreCache
from sparkfs.search.sequential import SearchResult
from sparkfs.search.subsets import find_best_subset, sample_subsets
from sparkfs.search.tolerance import Tolerance
from sparkfs.selectors.wrapping.wrapper import Workload, WrapperSelector
from sparkfs.stages.converters import require_integer
from sparkfs.stages.params import Setting


class RandomSelector(WrapperSelector):
    """Score `numTrials` distinct random subsets of `k` features, and keep the best.

    Unlike the other selectors, it requires `k`.

    Examples
    --------
    >>> model = RandomSelector(labelCol="churned", k=3, numTrials=20, seed=1).fit(df)
    >>> len(model.selectedFeatures), len(model.subsets())
    (3, 20)
    """

    numTrials = Setting("The number of distinct subsets to score.", require_integer(1), default=100)
    _lists_subsets = True

    def __init__(
        self,
        *,
        labelCol: str | None = None,
        k: int | None = None,
        estimator: Estimator | None = None,
        evaluator: Evaluator | None = None,
        numTrials: int | None = None,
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

    def validate_params(self, labeled_data: LabeledDataset) -> None:
        if self.get_setting("k") is None:
            raise SparkfsError("RandomSelector needs k, the size of the subsets. Set it.")
        super().validate_params(labeled_data)

    def run_search(
        self, score_cache: ScoreCache, feature_count: int, forced: list[int], tolerance: Tolerance
    ) -> SearchResult:
        free_count = feature_count - len(forced)
        size = min(self.get_setting("k"), feature_count) - len(forced)
        sampled = sample_subsets(free_count, size, self.get_setting("numTrials"), self.get_setting("seed"))
        # The sample indexes the features in order of name, so the order of the columns does not change it.
        name_order = np.argsort(np.delete(np.array(score_cache.names, object), forced))
        subsets = np.array(sorted(np.sort(name_order[sampled], axis=1).tolist()), np.int32)
        return find_best_subset(score_cache, feature_count, forced, [subsets], tolerance)

    def estimate_workload(self, feature_count: int, forced_count: int) -> Workload | None:
        size = min(self.get_setting("k"), feature_count)
        possible_count = comb(feature_count - forced_count, size - forced_count)
        subset_count = min(self.get_setting("numTrials"), possible_count)
        return Workload(subset_count, subset_count * size)
