"""Detect undeclared placeholders and gross outliers in a profile, and warn of them."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.univariate.numeric import TailInterval, TailValues
from sparkfs.profiling.binning import build_class_tables
from sparkfs.profiling.formatting import decode_value
from sparkfs.profiling.scored_summaries import ScoredSummaries
from sparkfs.profiling.scoring import score_features
from sparkfs.profiling.source import ScanSource
from sparkfs.profiling.summaries import ProfileSummaries
from sparkfs.search.ranking import to_signed_scores
from sparkfs.stats.binning.outliers import (
    MAX_OUTLIERS,
    MIN_POINT_MASS_ROWS,
    count_cell_rows,
    find_outlier_cells,
)
from sparkfs.stats.significance.independence import compute_independence_log10p

log = logging.getLogger(__name__)

#: By feature name, the values in ascending order.
Placeholders = Mapping[str, tuple[float, ...]]

_MAX_LISTED_FEATURES = 10
_MAX_INFORMATIVE_LOG10P = -3
_CONVENTIONAL_CODE = re.compile(r"9\d?|(\d)\1+\d")
#: The scores that exclude special values. Contingency tables have a row for each instead.
_ORDINARY_VALUE_SCORES = ("pearson", "spearman", "f", "f_log10p", "t", "auc", "ks")


class OutlierTail(NamedTuple):
    """The histogram cells of the outliers at one end of a feature, in ascending order."""

    feature: Feature
    low: np.ndarray
    high: np.ndarray
    is_repeated: np.ndarray
    is_distant: np.ndarray

    @property
    def interval(self) -> TailInterval:
        stop = max(self.high[-1], np.nextafter(self.low[-1], np.inf))
        return self.feature, float(self.low[0]), float(stop)

    @property
    def is_exact(self) -> bool:
        return bool((self.low == self.high).all())


def resolve_placeholders(
    summaries: ProfileSummaries, source: ScanSource, can_handle: bool
) -> tuple[Placeholders, list[str]]:
    """Return the placeholders that the caller must add to the special values, and the logged warnings.

    A declared list is never extended, so further placeholders in its column only cause a warning. So do
    rare extreme values that predict the label, since an indicator of so few rows could not replace them.
    """
    repeated, rare = _find_placeholders(summaries, source)
    predictive_names = _find_features_with_predictive_extremes(summaries, list(rare))
    handled: dict[str, tuple[float, ...]] = {}
    unhandled: dict[str, tuple[float, ...]] = {}
    for name in sorted(repeated.keys() | rare.keys()):
        is_extensible = can_handle and name not in summaries.binning.special
        if name in repeated:
            _add_values(handled if is_extensible else unhandled, name, repeated[name])
        if name in rare:
            _add_values(
                handled if is_extensible and name not in predictive_names else unhandled, name, rare[name]
            )
    warnings = []
    if handled:
        warnings.append(_format_warning(handled, summaries, is_handled=True))
    if unhandled:
        warnings.append(_format_warning(unhandled, summaries, is_handled=False))
    for warning in warnings:
        log.warning("%s", warning)
    return handled, warnings


def _add_values(placeholders: dict[str, tuple[float, ...]], name: str, values: list[float]) -> None:
    placeholders[name] = tuple(sorted([*placeholders.get(name, ()), *values]))


def restore_placeholder_scores(
    profile: ScoredSummaries, original: ScoredSummaries, placeholders: Placeholders
) -> None:
    """Where `placeholders` predict the label, give `profile` the better of its scores with and without them.

    `original` treats `placeholders` as ordinary values, and `profile` treats them as special values.
    """
    scores = profile.unsorted_scores
    original_scores = original.unsorted_scores
    names = [name for name in placeholders if _has_informative_special_values(profile, name)]
    for score in _ORDINARY_VALUE_SCORES:
        original_values = original_scores.loc[names, score].to_numpy()
        values = scores.loc[names, score].to_numpy()
        is_original_better = to_signed_scores(score, original_values) > to_signed_scores(score, values)
        scores.loc[names, score] = np.where(is_original_better, original_values, values)


def _has_informative_special_values(profile: ScoredSummaries, name: str) -> bool:
    """Test the label against a table with one row for all the ordinary values, and one per special value."""
    histogram = profile.summaries.build_histogram(profile.get_feature(name))
    counts = np.concatenate([histogram.counts.sum(axis=0, keepdims=True), histogram.unbinned_counts[0, :-1]])
    table = build_class_tables(np.array([0, len(counts)]), counts, profile.target)
    return bool(compute_independence_log10p(table)[0] <= _MAX_INFORMATIVE_LOG10P)


def warn_of_label_placeholders(summaries: ProfileSummaries, source: ScanSource) -> list[str]:
    """Log and return a warning if the continuous label in `summaries` has isolated extreme values."""
    repeated, rare = _find_placeholders(summaries, source)
    label = summaries.target.label
    assert label is not None
    values = sorted([*repeated.get(label.name, ()), *rare.get(label.name, ())])
    if not values:
        return []
    warning = (
        f"Isolated extreme values dominate the variance of the label {label.name!r}: "
        f"[{', '.join(_format_number(value, label.dtype) for value in values)}]. They can hide every feature "
        "from a model. If they are placeholders or errors, set the label to null in those rows."
    )
    log.warning("%s", warning)
    return [warning]


def _find_placeholders(
    summaries: ProfileSummaries, source: ScanSource
) -> tuple[dict[str, list[float]], dict[str, list[float]]]:
    """Return, by feature name, the repeated placeholders and the rare outliers.

    If an outlier lies in a coarse histogram cell, one scan of the affected columns finds its exact value.
    """
    tails = list(_find_tails(summaries))
    inexact_intervals = [tail.interval for tail in tails if not tail.is_exact]
    tail_values = TailValues(inexact_intervals, MAX_OUTLIERS + 1, summaries.binning.special)
    if tail_values.features:
        source.scan(tail_values, tail_values.features, summaries.target, "Reading outliers")
    repeated: dict[str, list[float]] = {}
    rare: dict[str, list[float]] = {}
    for tail in tails:
        values = tail.low if tail.is_exact else tail_values.values[tail.interval]
        if len(values) > MAX_OUTLIERS:
            continue  # a second mode
        cells = np.searchsorted(tail.low, values, side="right") - 1
        is_repeated = tail.is_repeated[cells]
        is_code = np.array([_is_conventional_code(value) for value in values.tolist()], bool)
        # Several repeated values, or a near one, are tiers of the feature, such as prices or loan terms.
        is_isolated = tail.is_distant[cells] & (np.count_nonzero(is_repeated) == 1)
        is_placeholder = is_repeated & (is_code | is_isolated)
        is_outlier = ~is_repeated & (tail.is_distant[cells] | is_placeholder.any())
        for values_by_name, mask in ((repeated, is_placeholder), (rare, is_outlier)):
            if mask.any():
                values_by_name.setdefault(tail.feature.name, []).extend(values[mask].tolist())
    return repeated, rare


def _find_tails(summaries: ProfileSummaries) -> Iterator[OutlierTail]:
    """Apply the tail gap test to every numeric feature whose special values are not an empty list."""
    special = summaries.binning.special
    for block in summaries.iter_blocks():
        histograms = block.histograms
        for index, lower, upper, distant in find_outlier_cells(histograms):
            feature = summaries.get_feature(int(block.entry_indices[index]), int(block.slots[index]))
            if special.get(feature.name, special.get(feature.column)) == ():
                continue
            for cells in (lower, upper):
                if not len(cells):
                    continue
                is_repeated = count_cell_rows(histograms, cells) >= MIN_POINT_MASS_ROWS
                low, high = histograms.low[cells], histograms.high[cells]
                yield OutlierTail(feature, low, high, is_repeated, np.isin(cells, distant))


def _is_conventional_code(value: float) -> bool:
    """Return whether the integer part repeats one digit, except its last: -9, 99, -999, 9998 or 7777."""
    return bool(_CONVENTIONAL_CODE.fullmatch(str(int(abs(value)))))


def _find_features_with_predictive_extremes(summaries: ProfileSummaries, names: list[str]) -> set[str]:
    """Return those of `names` whose extreme values are associated with the label.

    An erroneous extreme value lowers Pearson's correlation below Spearman's, and a real one raises it.
    """
    if not names or summaries.target.label is None:
        return set()
    scores = score_features(summaries).loc[names]
    is_attenuated = scores["pearson"].abs() < scores["spearman"].abs()  # false where neither applies
    return set(scores.index[(scores["f_log10p"] <= _MAX_INFORMATIVE_LOG10P) & ~is_attenuated])


def _format_warning(placeholders: Placeholders, summaries: ProfileSummaries, is_handled: bool) -> str:
    """List the features and values. `is_handled` is whether they were added to the special values."""
    entries = []
    for name, values in islice(placeholders.items(), _MAX_LISTED_FEATURES):
        feature = summaries.feature_set.find_feature(name)
        assert feature is not None
        entry = f"{name!r}: [{', '.join(_format_number(value, feature.dtype) for value in values)}]"
        if feature.kind in ("date", "timestamp"):
            entry += f" ({', '.join(str(decode_value(feature, value)) for value in values)})"
        entries.append(entry)
    if len(placeholders) > len(entries):
        entries.append(f"and {len(placeholders) - len(entries):,} more features")
    outcome = (
        "They were treated as special values. List them in specialValues to confirm this"
        if is_handled
        else "They were treated as ordinary values. If they are placeholders or errors, list them in "
        "specialValues (special= of sparkfs.profile)"
    )
    return (
        f"Isolated extreme values dominate the variance of {', '.join(entries)}. {outcome}; "
        "an empty list for a column disables the check."
    )


def _format_number(value: float, dtype: str) -> str:
    return str(np.float32(value) if dtype == "float" else value).removesuffix(".0")
