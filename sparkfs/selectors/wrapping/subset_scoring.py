"""The interface between a search and its scorer, which is MLlib or a solver that works from aggregates.

Both encode features as `Encoding` describes. Means are the weighted means of the split's
training rows.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from pyspark.ml import Estimator
from pyspark.ml.evaluation import Evaluator

from sparkfs.aggregates.covariance.design import MAX_MODEL_LEVELS
from sparkfs.engine.folds import FoldPlan, Folds
from sparkfs.selectors.candidates import Candidates, make_folds
from sparkfs.selectors.encoding import get_encoding, is_high_cardinality
from sparkfs.stats.linear.information_criteria import compute_information_criterion

SCORINGS = ("cv", "rss", "aic", "bic")


class Metric(NamedTuple):
    """`name` is an evaluator's `metricName`, such as "logLoss" or "rmse", or "rss", "aic" or "bic"."""

    name: str
    larger_is_better: bool = False


class SubsetScorer(Protocol):
    """A scorer is called from one thread, and never twice for the same subset."""

    metric: Metric
    #: The maximum number of subsets per call. Progress and checkpoints advance between calls.
    chunk_size: int

    def score(self, subsets: np.ndarray) -> np.ndarray:
        """Compute the metric of each subset (a row) on each split (a column), in the order of `folds.splits`.

        Each row of `subsets` holds ascending indices into `request.candidates.features`, the forced features
        among them. With no columns, it asks for the model that has no features. Scorings other than "cv"
        fit and score on all the rows, and give one column.
        """


@dataclass
class ScoringRequest:
    """The candidates, model, metric and folds of a search. Constructing it reads no data.

    With no `estimator`, the model is MLlib's LogisticRegression or LinearRegression with its defaults. With
    no `evaluator`, the metric is log loss or RMSE. The data's weights count in both. The column names that
    the two were given are ignored, and of two classes the positive one is 1.
    """

    candidates: Candidates
    estimator: Estimator | None = None
    evaluator: Evaluator | None = None
    scoring: str = "cv"
    fold_plan: FoldPlan = field(default_factory=FoldPlan)

    @cached_property
    def folds(self) -> Folds:
        """The folds of "cv" and of target encodings. A scan reads them through `Dataset.register_folds`."""
        return make_folds(self.candidates.labeled_data, self.fold_plan)

    @cached_property
    def parameter_counts(self) -> np.ndarray:
        """The number of free coefficients that each of `candidates.features` adds to a linear model."""
        scores = self.candidates.scores
        level_terms = np.minimum(scores["category_count"].to_numpy(), MAX_MODEL_LEVELS + 1) - 1
        value_terms = np.where(scores["kind"] == "categorical", level_terms, scores["distinct"] > 1)
        counts = np.maximum(value_terms + (scores["missing_rate"].to_numpy() > 0), 0).astype(int)
        has_special = scores.index.isin(list(self.candidates.profile.summaries.binning.special))
        encoding, _ = get_encoding(self.candidates, scores.index[has_special | is_high_cardinality(scores)])
        for name, values in encoding.special_indicators.items():
            counts[scores.index.get_loc(name)] += len(values)
        for name in encoding.target_encodings:
            counts[scores.index.get_loc(name)] += len(encoding.levels[name]) + 1 - MAX_MODEL_LEVELS
        return counts

    def compute_criterion(self, subsets: np.ndarray, loss: np.ndarray, null_loss: float) -> np.ndarray:
        """Compute RSS, AIC or BIC from the weighted mean of the squared error, or of the log loss.

        `null_loss` is that of the model with no features.
        """
        label_summary = self.candidates.labeled_data.label_summary
        if self.scoring == "rss":
            return loss * label_summary.total_weight
        return compute_information_criterion(
            self.scoring,
            loss,
            null_loss,
            self.parameter_counts[subsets].sum(axis=1, keepdims=True),
            row_count=label_summary.effective_row_count,
            class_count=len(label_summary.target.classes),
        )
