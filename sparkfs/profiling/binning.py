"""The binning settings of numeric features, and their application to fine-grained histograms."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from math import isfinite
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from sparkfs.aggregates.rows import SQUARES, WEIGHT
from sparkfs.aggregates.target import Target
from sparkfs.aggregates.univariate.numeric import Histograms
from sparkfs.engine.schemas.features import FeatureSet
from sparkfs.errors import SparkfsError
from sparkfs.stats.binning.quantiles import find_quantile_bin_starts
from sparkfs.stats.binning.supervised import (
    DEFAULT_MIN_BIN_SHARE,
    find_mdlp_bin_starts,
    find_monotone_bin_starts,
)
from sparkfs.stats.tables import ContingencyTables, compute_effective_size, divide_or_zero

#: A number of quantile bins, one of `SUPERVISED_RULES`, or explicit cut-offs.
BinningRule = int | str | tuple[float, ...]
DEFAULT_BINS = 10
DEFAULT_MIN_SHARE: float | None = None  # see `find_monotone_bin_starts`
MAX_BINS = 1000
SUPERVISED_RULES = ("mdlp", "monotone")
_HEAVY_ROW_SHARE = 0.05  # of one bin's weight


@dataclass(frozen=True)
class Binning:
    """The default rule, and the rules and special values of single features or vector columns."""

    default: BinningRule = DEFAULT_BINS
    rules: Mapping[str, BinningRule] = field(default_factory=dict)
    special: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    min_share: float | None = DEFAULT_MIN_SHARE

    @classmethod
    def parse(cls, bins: Any, special: Any = None, min_share: Any = DEFAULT_MIN_SHARE) -> Binning:
        """Validate and normalize the user's `bins`, `special` and `min_bin_share` arguments."""
        if min_share is not None:
            if not (isinstance(min_share, Real) and 0 <= float(min_share) <= 0.5):
                raise SparkfsError(f"min_bin_share must be a number from 0 to 0.5, but got {min_share!r}.")
            min_share = float(min_share)
        special = special or {}
        if not isinstance(special, Mapping):
            raise SparkfsError(
                f"special must be a dict from column to a list of numbers, but got {special!r}."
            )
        special_values = {
            name: _parse_numbers(values, f"The special values of {name!r}")
            for name, values in special.items()
        }
        if isinstance(bins, Mapping):
            rules = {name: _parse_rule(rule, name) for name, rule in bins.items()}
            return cls(DEFAULT_BINS, rules, special_values, min_share)
        return cls(_parse_rule(bins, None), {}, special_values, min_share)

    @property
    def feature_names(self) -> list[str]:
        """The names that have their own rule or special values."""
        return list({**self.rules, **self.special})

    @property
    def cutoffs(self) -> dict[str, tuple[float, ...]]:
        return {name: rule for name, rule in self.rules.items() if isinstance(rule, tuple)}

    def get_rule(self, name: str, column: str) -> BinningRule:
        return self.rules.get(name, self.rules.get(column, self.default))

    def is_mergeable_with(self, other: Binning) -> bool:
        """Return whether the settings are equal. Release 0.1.0 saved the default `min_share` as 0.05."""
        if {self.min_share, other.min_share} == {None, DEFAULT_MIN_BIN_SHARE}:
            other = replace(other, min_share=self.min_share)
        return self == other

    def replace_supervised_rules(self) -> Binning:
        """Return a copy with `DEFAULT_BINS` quantiles for every rule that needs a label."""
        rules = {
            name: DEFAULT_BINS if rule in SUPERVISED_RULES else rule for name, rule in self.rules.items()
        }
        default = DEFAULT_BINS if self.default in SUPERVISED_RULES else self.default
        return replace(self, default=default, rules=rules)

    def validate_for_target(self, target: Target) -> None:
        if "monotone" in (self.default, *self.rules.values()) and not target.binary:
            raise SparkfsError(
                "bins='monotone' needs a label with two classes. Use 'mdlp' or a number of quantiles."
            )


def _parse_rule(rule: Any, name: str | None) -> BinningRule:
    """Validate the rule of the feature `name`, or the default rule if `name` is None."""
    if isinstance(rule, Integral) and 2 <= int(rule) <= MAX_BINS:
        return int(rule)
    if isinstance(rule, str) and rule in SUPERVISED_RULES:
        return rule
    if name is not None and not isinstance(rule, str | Real):
        return _parse_numbers(rule, f"The cut-offs of {name!r}")
    argument = "bins" if name is None else f"bins[{name!r}]"
    alternative = "a dict by column" if name is None else "a list of cut-offs"
    raise SparkfsError(
        f"{argument} must be a count from 2 to {MAX_BINS:,}, 'mdlp', 'monotone' or {alternative}, "
        f"but got {rule!r}."
    )


def _parse_numbers(values: Any, description: str) -> tuple[float, ...]:
    """Return the sorted distinct numbers in `values`. `description` names them in the error message."""
    numbers = list(values) if isinstance(values, Iterable) and not isinstance(values, Mapping) else [values]
    if len(numbers) > MAX_BINS or not all(isinstance(value, Real) and isfinite(value) for value in numbers):
        raise SparkfsError(
            f"{description} must be a list of at most {MAX_BINS:,} finite numbers, but got {values!r:.80}."
        )
    return tuple(sorted({float(value) for value in numbers}))


class BinnedCounts(NamedTuple):
    """Feature i has rows `starts[i]` to `starts[i + 1]`: its bins, special values, then missing."""

    starts: np.ndarray
    counts: np.ndarray  # (rows, depth, strata)
    edges: np.ndarray  # the inner cut points of all the features, concatenated


def build_class_tables(
    starts: np.ndarray, counts: np.ndarray, target: Target, group: int | None = None
) -> ContingencyTables:
    """Build contingency tables by class from counts by stratum, for one `group` or summed over all."""
    class_counts = reduce_to_classes(counts, target, group)
    squared_weights = class_counts[:, SQUARES] if target.layout.weighted else None
    return ContingencyTables(starts, class_counts[:, WEIGHT], squared_weights)


def reduce_to_classes(sums: np.ndarray, target: Target, group: int | None = None) -> np.ndarray:
    """Reduce the last axis from strata to classes."""
    if not target.groups:
        return sums
    grouped = sums.reshape(*sums.shape[:-1], len(target.groups), target.class_count)
    return grouped.sum(axis=-2) if group is None else grouped[..., group, :]


def find_heavy_rows(histograms: Histograms, bin_count: int) -> np.ndarray:
    """Return, by feature, whether one row's weight can move the edges of `bin_count` quantile bins."""
    weights, squares = histograms.counts[:, WEIGHT], histograms.counts[:, SQUARES]
    starts = histograms.starts[:-1]
    max_row_weights = np.maximum.reduceat(
        divide_or_zero(squares, weights).max(axis=1), starts
    )  # a lower bound
    total_weights = np.add.reduceat(weights.sum(axis=1), starts)
    return max_row_weights * bin_count > _HEAVY_ROW_SHARE * (1 + 1e-9) * total_weights


def bin_histograms(
    histograms: Histograms,
    rule: BinningRule,
    target: Target,
    min_share: float | None,
    *,
    by_row_count: bool = False,
) -> BinnedCounts:
    """Bin features that share a rule. Bins are the same for every group.

    With `by_row_count`, weighted features are cut by each cell's effective number of rows, not its weight.
    """
    if isinstance(rule, tuple):
        starts, counts, edges = _bin_at_cutoffs(histograms, rule)
    else:
        cells = build_class_tables(histograms.starts, histograms.counts, target)
        if by_row_count:
            cells = ContingencyTables(
                cells.starts, compute_effective_size(cells.counts, cells.squared_weights)
            )
        is_bin_start = _find_bin_starts(cells, np.isfinite(histograms.low), rule, target, min_share)
        starts, counts, edges = _merge_cells(histograms, is_bin_start, use_midpoints=rule in SUPERVISED_RULES)

    # Append each feature's rows for its special and missing values.
    extra_row_count = histograms.unbinned_counts.shape[1]
    extra_rows = histograms.unbinned_counts.reshape(-1, *counts.shape[1:])
    counts = np.insert(counts, np.repeat(starts[1:], extra_row_count), extra_rows, axis=0)
    return BinnedCounts(starts + extra_row_count * np.arange(len(starts)), counts, edges)


def _bin_at_cutoffs(histograms: Histograms, cutoffs: tuple[float, ...]) -> BinnedCounts:
    """Sum the cells between consecutive `cutoffs`. The result has no rows for special or missing values."""
    feature_count = len(histograms)
    bin_count = len(cutoffs) + 1
    feature_indices = np.repeat(np.arange(feature_count), np.diff(histograms.starts))
    bin_indices = np.searchsorted(cutoffs, histograms.low, side="right")
    counts = np.zeros((feature_count * bin_count, *histograms.counts.shape[1:]))
    np.add.at(counts, feature_indices * bin_count + bin_indices, histograms.counts)
    return BinnedCounts(np.arange(feature_count + 1) * bin_count, counts, np.tile(cutoffs, feature_count))


def _merge_cells(histograms: Histograms, is_bin_start: np.ndarray, *, use_midpoints: bool) -> BinnedCounts:
    """Sum the cells of each bin. The result has no rows for special or missing values.

    An edge is the lowest value of the bin above it. With `use_midpoints` it is halfway between the two bins,
    as in the published supervised methods.
    """
    first_cells = np.flatnonzero(is_bin_start)
    counts = histograms.counts if is_bin_start.all() else np.add.reduceat(histograms.counts, first_cells)
    starts = np.searchsorted(first_cells, histograms.starts)
    cells_above_edges = np.delete(first_cells, starts[:-1])
    edges = histograms.low[cells_above_edges]
    if use_midpoints:
        values_below = histograms.high[cells_above_edges - 1]
        midpoints = values_below / 2 + edges / 2
        edges = np.where(midpoints > values_below, np.minimum(midpoints, edges), edges)
    return BinnedCounts(starts, counts, edges)


def _find_bin_starts(
    cells: ContingencyTables, is_finite: np.ndarray, rule: int | str, target: Target, min_share: float | None
) -> np.ndarray:
    """Return whether a bin starts at each cell."""
    can_start = is_finite & np.append(True, is_finite[:-1])  # infinities belong to the end bins
    if isinstance(rule, int):
        return find_quantile_bin_starts(cells, rule, can_start)
    is_bin_start = np.ones(len(is_finite), bool)
    for index in np.flatnonzero(np.diff(cells.starts) > 1):
        span = slice(cells.starts[index], cells.starts[index + 1])
        counts = cells.counts[span]
        squared_weights = None if cells.squared_weights is None else cells.squared_weights[span]
        if rule == "mdlp":
            is_bin_start[span] = find_mdlp_bin_starts(counts, squared_weights, can_start[span])
        else:
            is_bin_start[span] = find_monotone_bin_starts(
                counts, squared_weights, can_start[span], target.positive, min_share
            )
    return is_bin_start


def cast_constants(binning: Binning, feature_set: FeatureSet) -> Binning:
    """Return `binning` with the constants of float32 columns as the doubles that those columns convert to.

    Other types need no rounding: a decimal converts to the nearest double, as a Python literal does.
    """

    def cast_values(name: str, values: tuple[float, ...]) -> tuple[float, ...]:
        feature = feature_set.find_feature(name)
        if feature is None or feature.dtype != "float":
            return values
        with np.errstate(over="ignore"):
            rounded = np.array(values, np.float32)
        converted = np.where(np.isfinite(rounded), rounded, np.array(values, float))
        return tuple(np.unique(converted).tolist())

    cutoffs = {name: cast_values(name, values) for name, values in binning.cutoffs.items()}
    special = {name: cast_values(name, values) for name, values in binning.special.items()}
    return replace(binning, rules={**binning.rules, **cutoffs}, special=special)
