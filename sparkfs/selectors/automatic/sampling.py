"""The bounded sample on which AutoSelector looks at pairs and trains its models."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from sparkfs.aggregates.batch import Batch, mask_special_values
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.sampling import BernoulliSample, ExtremeLabels, HashedSample, flatten_feature
from sparkfs.aggregates.target import Target
from sparkfs.engine.folds import FoldPlan, Folds
from sparkfs.profiling.in_memory import build_in_memory_dataset
from sparkfs.profiling.label import LabelSummary
from sparkfs.profiling.labeled_dataset import LabeledDataset
from sparkfs.selectors.candidates import Candidates, make_folds

MAX_ROWS = 60_000
MAX_VALUES = 10_000_000
MAX_FEATURES = 1_000
#: A table of no more rows is short, and its sample may hold more features than models are shown.
SHORT_ROWS = 1_000
_MAX_SHORT_FEATURES = 60_000
_FEWEST_DISTINCT = 0.8  # as a share of a sample's rows
_EXTREME_DEVIATIONS = 6  # oversampling adds at most 1 / 6**2 of the sample's rows
_MIN_EXTREME_ROWS = 100
_MIN_EXTREME_SHARE = 0.1  # of the label's sum of squares


@dataclass
class Sample:
    """Rows in a random order. Unless it is `whole`, rare classes are commoner in it than in the table."""

    batch: Batch
    features: list[Feature]
    target: Target
    whole: bool
    folds: Folds
    fold: np.ndarray | None  # of each row; None where folds are random, and so can be dealt afresh
    fold_feature: Feature | None  # what a pass reads to get `fold`
    table_weight: np.ndarray  # each row's weight in the table
    special: Mapping[str, tuple[float, ...]]  # the special values, by feature name
    #: By feature name, each row's target encoding from all the table's rows.
    table_encodings: Mapping[str, np.ndarray] = field(default_factory=dict)
    outlier_count: int = 0  # rows that were dropped for their label

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates(build_in_memory_dataset(self.batch, self.features, self.target, self.special))

    @property
    def weight(self) -> np.ndarray:
        """Each row's weight in the models."""
        weight = self.batch.outcome.weight
        return np.ones(self.batch.size) if weight is None else weight

    def get_numbers(self, feature: Feature) -> np.ndarray:
        """The values of a numeric feature, with NaN for missing and special ones."""
        return mask_special_values(self.batch.get_numbers(feature), self.special.get(feature.name, ()))

    def get_missing(self, feature: Feature) -> np.ndarray:
        """Mask the rows in which the feature is missing or has a special value."""
        if not feature.is_categorical:
            return np.isnan(self.get_numbers(feature))
        index, levels = self.batch.encode_levels(feature)
        return levels.is_null().to_numpy(zero_copy_only=False)[index]

    def drop_rows(self, outlier_rows: np.ndarray) -> Sample:
        rows = np.delete(np.arange(self.batch.size), outlier_rows)
        batch = self.batch.take(rows)
        batch.outcome = self.target.compute_outcome(batch)._replace(weight=self.weight[rows])
        return replace(
            self,
            batch=batch,
            fold=None if self.fold is None else self.fold[rows],
            table_weight=self.table_weight[rows],
            table_encodings={name: values[rows] for name, values in self.table_encodings.items()},
            outlier_count=self.outlier_count + len(outlier_rows),
        )

    def only(self, names: Iterable[str]) -> Sample:
        wanted = set(names)
        return replace(self, features=[feature for feature in self.features if feature.name in wanted])

    def note(self, rows: int) -> str:
        if self.whole:
            return (
                f"Pairs were tested and subsets scored on all {rows:,} rows, with {self.folds.description}."
            )
        return (
            f"Single features were tested on all {rows:,} rows. Pairs were tested and subsets scored on a "
            f"seeded, stratified sample of {self.batch.size:,} rows, with {self.folds.description}."
        )


def rows_allowed(features: int) -> int:
    return min(MAX_ROWS, MAX_VALUES // max(features, 1))


def holds_all(features: int, rows: int) -> bool:
    """Whether a sample can hold all the features, and not only the most relevant."""
    short = rows <= min(SHORT_ROWS, rows_allowed(features))
    return features <= (_MAX_SHORT_FEATURES if short else MAX_FEATURES)


def sampling_rates(label_summary: LabelSummary, rows: int) -> list[float] | None:
    """By class, the chance for each unit of weight: the commonest classes are cut to one size."""
    if label_summary.row_count <= rows:
        return None
    if label_summary.target.continuous:
        return [rows / label_summary.total_weight] * label_summary.target.class_count
    weights = np.array(label_summary.class_weights)
    if label_summary.target.weight is not None:  # a class of little weight may still have many rows
        return list(rows / len(weights) / weights)
    sizes = np.sort(weights)
    quota = ((rows - np.cumsum(sizes) + sizes) / np.arange(len(sizes), 0, -1)).max()
    return list(quota / weights)


class Sampler:
    """Draws samples of one problem, in the profile's own pass if that has yet to be made."""

    def __init__(self, problem: LabeledDataset, plan: FoldPlan) -> None:
        self._problem, self._seed = problem, plan.seed
        # Random folds are dealt on the driver, which spares Spark's queries and keeps the quick route.
        self._folds = Folds("", plan.split_count, f"{plan.split_count} random folds")
        self._fold = None
        if plan.fold or plan.group or plan.time:
            self._folds = make_folds(problem, plan)
            self._fold = problem.dataset.register_folds(self._folds)
        self._oversampled: ExtremeLabels | None = None

    def draw(self, features: Sequence[Feature]) -> Sample:
        problem, target = self._problem, self._problem.target
        assert target.label is not None
        columns = [*features, target.label, *filter(None, [self._fold])]
        weight_columns = [] if target.weight is None else [target.weight]
        rates = sampling_rates(problem.label_summary, rows_allowed(len(features)))
        for kind in (HashedSample, BernoulliSample):
            sample = kind(columns, rates, self._seed, weight_columns, self._oversampled)
            problem.get_profile(sample, columns)
            if not sample.is_empty:
                batch, hashes = sample.to_shuffled_batch()
                # Copies that lie far apart stay or go together, which leaves too few different rows.
                if rates is None or not _is_lumpy(hashes, problem.label_summary.row_count):
                    break
        if rates is not None and target.continuous and self._oversampled is None:
            self._oversampled = _find_undersampled_labels(batch, sample.label_squares, problem.label_summary)
            if self._oversampled is not None:
                return self.draw(features)
        table_weight = np.ones(batch.size) if target.weight is None else batch.get_numbers(target.weight)
        classes, weight = batch.outcome.classes, batch.outcome.weight
        assert weight is not None
        if rates is not None and not target.continuous:
            weight = weight * np.bincount(classes)[classes] / np.bincount(classes, weight)[classes]
        if target.weight is not None:
            batch.number_columns[target.weight.column] = weight / weight.mean()
        batch.outcome = target.compute_outcome(batch)
        if self._oversampled is not None:
            batch.outcome = batch.outcome._replace(weight=weight / weight.mean())
        fold = None if self._fold is None else batch.get_numbers(self._fold).astype(int)
        return Sample(
            batch,
            list(map(flatten_feature, features)),
            target,
            whole=rates is None,
            folds=self._folds,
            fold=fold,
            fold_feature=self._fold,
            table_weight=table_weight,
            special=problem.get_profile().summaries.binning.special,
        )


def _find_undersampled_labels(
    batch: Batch, label_squares: float, label_summary: LabelSummary
) -> ExtremeLabels | None:
    """The extreme labels, if they hold much of the table's variance and the sample has few of them."""
    mean_square = label_squares / label_summary.total_weight
    extreme = ExtremeLabels(label_summary.target.center, _EXTREME_DEVIATIONS * np.sqrt(mean_square))
    deviations = batch.outcome.y - extreme.center
    is_extreme = np.abs(deviations) > extreme.distance
    if not np.isfinite(mean_square) or np.count_nonzero(is_extreme) >= _MIN_EXTREME_ROWS:
        return None
    ordinary_mean_square = np.average(np.where(is_extreme, 0, deviations) ** 2, weights=batch.outcome.weight)
    return extreme if ordinary_mean_square < (1 - _MIN_EXTREME_SHARE) * mean_square else None


def _is_lumpy(hashes: np.ndarray, table_rows: int) -> bool:
    return table_rows > 10 * len(hashes) and len(np.unique(hashes)) < _FEWEST_DISTINCT * len(hashes)
