"""Warn of text columns that hold numbers or times, as Spark's CSV reader leaves them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from sparkfs.aggregates.univariate.levels import LevelSummary
from sparkfs.io.text.cell_patterns import CELL_PATTERNS, DATE_PATTERNS, MONTHS, WHITESPACE, anchor_pattern
from sparkfs.messages import format_names
from sparkfs.profiling.summaries import ProfileSummaries

_MAX_UNCHECKED_LEVELS = 20
_MIN_MATCHING_SHARE = 0.9
_MONTH = f"(?i:{'|'.join(MONTHS)})[a-z]*[.]?"
_DAY = "[0-9]{1,2}(?:st|nd|rd|th)?"
# Dates that the CSV reader leaves as text, such as RFC 2822's and those with a named time zone.
_OTHER_DATES = (
    f"(?:[A-Z][a-z]+,? )?(?:{_DAY}[ ./-]*{_MONTH}|{_MONTH} +{_DAY}).{{0,16}}[12][0-9]{{3}}.{{0,24}}",
    "[12][0-9]{3}-?[01][0-9]-?[0-3][0-9][ T][0-2][0-9]:?[0-5][0-9].{0,32}",
)
_PATTERNS_BY_KIND = {
    "numbers": (CELL_PATTERNS["integer"], CELL_PATTERNS["decimal"]),
    "dates": (*DATE_PATTERNS.values(), *_OTHER_DATES),
    "durations": (CELL_PATTERNS["duration"],),
    "times of day": ("[0-2]?[0-9]:[0-5][0-9](?::[0-5][0-9](?:[.][0-9]+)?)?(?i: ?[ap]m)?",),
}
_ID_NAME = re.compile(r"(?i:(?:^|[\W_])id)$|[a-z]I[dD]$")


def infer_text_content(levels: pa.Array) -> str | None:
    """Return the key of `_PATTERNS_BY_KIND` that nearly all of `levels` match, or None.

    The result is also None for few levels, and for levels with a leading zero, which are codes.
    """
    if len(levels) <= _MAX_UNCHECKED_LEVELS:
        return None
    for kind, patterns in _PATTERNS_BY_KIND.items():
        if _count_matches(levels, *patterns) >= _MIN_MATCHING_SHARE * len(levels):
            return None if _count_matches(levels, CELL_PATTERNS["zero_led"]) else kind
    return None


def _count_matches(levels: pa.Array, *patterns: str) -> int:
    matches = pc.match_substring_regex(pc.utf8_trim(levels, WHITESPACE), anchor_pattern("|".join(patterns)))
    return int(pc.sum(matches).as_py())  # true_count crashes PyArrow 14


def _is_identifier(name: str, levels: pa.Array, state: LevelSummary) -> bool:
    """Return whether numeric text holds IDs: integers that are unique, or in a column named like an ID."""
    if _count_matches(levels, CELL_PATTERNS["decimal"]):
        return False
    table = state.to_table()
    is_unique = len(table.levels) + table.pooled_levels == table.row_counts[:-1].sum()
    return bool(is_unique or _ID_NAME.search(name))


def format_text_column_warnings(summaries: ProfileSummaries, declared: Collection[str]) -> list[str]:
    """Return warnings for the text label and features that hold numbers or times, except `declared` ones."""
    warnings = []
    label = summaries.target.label
    assert label is not None
    if label.dtype == "string" and label.name not in declared:
        classes = pa.array(summaries.target.classes, pa.string())
        if infer_text_content(classes) == "numbers":
            warnings.append(
                f"The label {label.name!r} is text that holds numbers, so it was treated as {len(classes):,} "
                "classes. For regression, cast it to a number. For classes, set the task to 'classification'."
            )
    names_by_kind = defaultdict(list)
    for feature, state in zip(summaries.feature_set.features, summaries.states, strict=True):
        if feature.dtype == "string" and feature.name not in declared:
            levels = pa.concat_arrays(
                [state.get_levels().cast("string"), pa.array(state.pooled_examples, "string")]
            )
            kind = infer_text_content(levels)
            if kind and not (kind == "numbers" and _is_identifier(feature.name, levels, state)):
                names_by_kind[kind].append(feature.name)
    for kind, names in names_by_kind.items():
        target_type = "seconds since midnight" if kind == "times of day" else kind
        warnings.append(
            f"Text that holds {kind} was scored as categories: {format_names(names)}. "
            f"Cast such columns to {target_type}, or declare them categorical."
        )
    return warnings
