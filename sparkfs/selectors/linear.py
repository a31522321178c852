"""The passes that collect what the linear and logistic solvers in `stats.linear` need."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparkfs.aggregates.base import Aggregate, CompositeAggregate
from sparkfs.aggregates.covariance.comoments import CoMoments
from sparkfs.aggregates.covariance.design import Design, WithDerivedColumns
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.sampling import RowSample
from sparkfs.aggregates.target import Target
from sparkfs.engine.folds import FoldPlan, Folds
from sparkfs.errors import SparkfsError
from sparkfs.profiling.label import LabelSummary
from sparkfs.profiling.scoring import DEFAULT_SCORE
from sparkfs.search.ranking import rank_descending
from sparkfs.selectors.candidates import Candidates, make_folds
from sparkfs.selectors.encoding import fit_encoding
from sparkfs.stats.linear.design_moments import DesignMoments
from sparkfs.stats.linear.logistic import LogisticFitter

log = logging.getLogger(__name__)

#: Limits of the driver's sample. A table within them is fitted on the driver, and read only once.
MAX_SAMPLE_ROWS = 20_000
MAX_SAMPLE_VALUES = 2_000_000
_MIN_SAMPLE_ROWS = 200
_NUMERIC_FEATURES_PER_BLOCK = 64

_LevelsByFeature = dict[str, list[Any]]


def validate_linear_target(target: Target, selector_name: str) -> None:
    """Raise unless the label is continuous or has two classes."""
    if target.continuous or target.binary:
        return
    assert target.label is not None
    prefix = f"{selector_name} needs a numeric label or two classes, but {target.label.name!r} has"
    if len(target.classes) == 1:
        raise SparkfsError(f"{prefix} only one value. Check labelCol, and any filter on the rows.")
    hint = (
        "" if target.label.storage_type == "text" else "If the label is continuous, set task='regression'. "
    )
    raise SparkfsError(
        f"{prefix} {len(target.classes)}. {hint}To keep all the classes, use BackwardSelector, "
        "ImportanceSelector or InformationSelector. For one class against the rest, use a binary label."
    )


def get_forced_indices(candidates: Candidates) -> list[int]:
    return candidates.scores.index.get_indexer(candidates.forced).tolist()


def rank_by_relevance(candidates: Candidates) -> np.ndarray:
    """Return each candidate's rank by the default score, with 0 for the most relevant."""
    return np.argsort(rank_descending(candidates.scores[DEFAULT_SCORE].to_numpy()))


def collect_design_moments(candidates: Candidates, folds: Folds | None, fold_plan: FoldPlan) -> DesignMoments:
    """Collect the co-moments of the candidates' terms by fold, in the profile's pass where that is possible.

    Target encodings are cross-fitted on `folds` or, if that is None, on the folds of `fold_plan`.
    """
    moments, _ = _collect_moments_and_sample(candidates, folds, fold_plan)
    return moments


def collect_logistic_fitter(
    candidates: Candidates,
    folds: Folds | None,
    fold_plan: FoldPlan,
    *,
    include_full_split: bool = False,
    marginal_only: bool = True,
) -> LogisticFitter:
    """Collect moments as `collect_design_moments` does, and in the same pass a sample to start fits from.

    `include_full_split` adds a last split that trains on every row. With `marginal_only`, the moments give
    no Gram matrix, and the number of terms is unlimited.
    """
    data = candidates.labeled_data
    create_sample = partial(_create_sample, data.label_summary, fold_plan.seed)
    moments, sample = _collect_moments_and_sample(candidates, folds, fold_plan, marginal_only, create_sample)
    assert sample is not None
    splits = moments.path_splits if include_full_split else moments.scoring_splits
    return LogisticFitter(moments, splits, sample, partial(data.scan, description="Fitting"))


def _collect_moments_and_sample(
    candidates: Candidates,
    folds: Folds | None,
    fold_plan: FoldPlan,
    marginal_only: bool = False,
    create_sample: Callable[[list[Feature]], RowSample | None] = lambda features: None,
) -> tuple[DesignMoments, RowSample | None]:
    data = candidates.labeled_data
    fold_feature = None if folds is None else data.dataset.register_folds(folds)
    fold_count = 1 if folds is None else folds.count
    fold_inputs = [] if fold_feature is None else [fold_feature]

    def create_blocks(design: Design, levels: _LevelsByFeature) -> list[CoMoments]:
        blocks = []
        for columns in _group_columns(design, marginal_only):
            block_levels = {column.name: levels[column.name] for column in columns if column.name in levels}
            blocks.append(CoMoments(columns, block_levels, fold_feature, fold_count))
        return blocks

    known_features = candidates.get_features_without_scan() if data.cached_profile is None else None
    if known_features is not None:
        # Until the profile is known, any feature may have missing values, and any special value may occur.
        names = [feature.name for feature in known_features]
        special_values = data.config.binning.special
        provisional = Design.from_features(known_features, names, {}, special_values, special_values)
        inputs = [*known_features, *fold_inputs]
        sample = create_sample(inputs)
        blocks = create_blocks(provisional, {})
        data.get_profile(_combine_aggregates(provisional, blocks, sample), inputs)

    encoding, cross_fitting = fit_encoding(
        candidates, candidates.scores.index, lambda: folds or make_folds(data, fold_plan)
    )
    design = Design.from_features(
        encoding.features,
        encoding.incomplete,
        encoding.levels,
        encoding.special_values,
        encoding.special_indicators,
        None if cross_fitting is None else cross_fitting.encodings,
    )
    if cross_fitting is not None:
        fold_inputs = fold_inputs or [data.dataset.register_folds(cross_fitting.folds)]
        nested_test_folds = () if folds is None else cross_fitting.nested_test_folds
        design = replace(design, fold=fold_inputs[0], nested_test_folds=nested_test_folds)

    inputs = [*encoding.features, *fold_inputs]
    if known_features is None or cross_fitting is not None:
        sample = create_sample(inputs)
        blocks = create_blocks(design, encoding.levels)
        data.scan(_combine_aggregates(design, blocks, sample), inputs)
    else:
        high_cardinality = {name for block in blocks for name in block.high_cardinality_names}
        incomplete = high_cardinality.intersection(encoding.levels)
        if incomplete:
            log.info("Reading again, now that the most frequent levels of %r are known", min(incomplete))
            blocks = create_blocks(design, encoding.levels)
            data.scan(_combine_aggregates(design, blocks, None), inputs)

    slot_names = zip(encoding.list_slot_names(), np.diff(design.starts), strict=True)
    term_names = [name for names, term_count in slot_names for name in names[:term_count]]
    # Plain tuples, because they are sent to executors, which lack the module that defines `Split`.
    splits = [] if folds is None else [(train, test) for train, test in folds.splits]
    return DesignMoments(design, term_names, blocks, fold_feature, fold_count, splits), sample


def _group_columns(design: Design, marginal_only: bool) -> list[list[Feature]]:
    """Group the columns that `design` reads into blocks. Products are collected only within a block."""
    source_columns = [design.features[term.feature] for term in design.terms if not design.is_derived(term)]
    columns = [*dict.fromkeys(source_columns), *design.list_derived_columns()]
    if not marginal_only:
        return [columns]
    numeric = [column for column in columns if not column.is_categorical]
    starts = range(0, max(len(numeric), 1), _NUMERIC_FEATURES_PER_BLOCK)
    numeric_blocks = [numeric[start : start + _NUMERIC_FEATURES_PER_BLOCK] for start in starts]
    return numeric_blocks + [[column] for column in columns if column.is_categorical]


def _combine_aggregates(design: Design, blocks: list[CoMoments], sample: RowSample | None) -> Aggregate:
    """Return the aggregate that fills `blocks` and `sample` in one pass."""
    aggregate = CompositeAggregate(*blocks) if sample is None else CompositeAggregate(*blocks, sample)
    return WithDerivedColumns(aggregate, design) if design.list_derived_columns() else aggregate


def _create_sample(label_summary: LabelSummary, seed: int, features: list[Feature]) -> RowSample:
    """Create an empty sample that keeps every row if they fit, and otherwise balances the classes."""
    max_rows = min(max(MAX_SAMPLE_VALUES // max(len(features), 1), _MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
    if label_summary.row_count <= max_rows:
        return RowSample(features, None, seed)
    return RowSample(features, [max_rows / 2 / weight for weight in label_summary.class_weights], seed)
