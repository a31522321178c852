"""The input of a report, and the overview of a selection that is derived from its summary."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

#: A report names no categorical level with fewer rows than this, since it could identify a person.
MIN_LEVEL_ROWS = 20

_MAX_EXAMPLES = 6
_MAX_REASON_GROUPS = 8
_OTHER_REASONS = "other reasons"
# A reason is a prefix and its details. The details start at punctuation, or after "redundant".
_REASON_DETAILS = re.compile(r"(?<=^redundant) .*|\s*[:;(,].*", re.DOTALL | re.IGNORECASE)
_EVIDENCE = re.compile(r" \([^()]*\)$")
_NUMBER = re.compile(r"(?<![\w.])-?\d[\d.]*(e[-+]?\d+)?")


@dataclass(eq=False)
class ReportContent:
    """The results to report. A section appears when its table is in `tables`.

    | table | shape |
    |---|---|
    | scores | a row per feature, best first |
    | bins | feature, bin, rows, label_rate; `facts["label_rate"]` describes the rate |
    | matrix | square, by feature |
    | interactions | two columns of names, then gain, log10p, significant |
    | drift | feature, group, psi, score |
    | coefficients | by term: feature, then any columns; `feature=level` is shown only if in `level_terms` |
    | level_terms | term, for the levels with at least `MIN_LEVEL_ROWS` rows; not shown itself |
    | curve | size, score, spread; without it the curve is derived from `steps` |

    Any other table is listed unchanged. `facts["score"]` names the ranking's score, and `facts["metric"]`
    the curve's, if that differs.
    """

    title: str
    #: A row per candidate: selected, rank, score, reason. None for a profile.
    summary: pd.DataFrame | None = None
    steps: pd.DataFrame | None = None
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)


class DropReasonGroup(NamedTuple):
    """The dropped features whose reasons share a prefix."""

    reason: str
    feature_count: int
    examples: list[str]
    #: The rest of the reason, if it is identical for all the features.
    details: str


def sort_summary(summary: pd.DataFrame) -> pd.DataFrame:
    """Sort the selected features before the dropped ones, and each part by rank."""
    keys = summary.reset_index(drop=True).reindex(columns=["selected", "rank"])
    return summary.iloc[keys.sort_values(["selected", "rank"], ascending=[False, True]).index]


def get_selected_rows(summary: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the selected features, by rank."""
    return sort_summary(summary[summary["selected"].astype(bool)])


def format_headline(summary: pd.DataFrame) -> str:
    """Format a title such as "Kept 5 of 40 features"."""
    selected_count = int(summary["selected"].sum())
    selected = f"{selected_count:,}" if selected_count else "none"
    noun = "feature" if len(summary) == 1 else "features"
    return f"Kept {selected} of {len(summary):,} {noun}"


def group_dropped_features(summary: pd.DataFrame) -> list[DropReasonGroup]:
    """Group the dropped features by the prefix of their reason, ignoring numbers. The largest is first."""
    is_dropped = ~summary["selected"].astype(bool)
    reasons = summary.loc[is_dropped, "reason"].astype(object).fillna("no reason given")
    prefixes = {reason: _REASON_DETAILS.sub("", reason, count=1) or reason for reason in reasons.unique()}
    patterns = reasons.map({reason: _NUMBER.sub("…", prefix) for reason, prefix in prefixes.items()})
    frequent_patterns = patterns.value_counts().index[:_MAX_REASON_GROUPS]

    groups = []
    for pattern in frequent_patterns:
        members = reasons[(patterns == pattern).to_numpy()]
        distinct_reasons = members.unique()
        distinct_prefixes = {prefixes[reason] for reason in distinct_reasons}
        title = distinct_prefixes.pop() if len(distinct_prefixes) == 1 else pattern
        if len(distinct_reasons) > 1:  # the features may differ only in their statistics
            distinct_reasons = list({_EVIDENCE.sub("", reason) for reason in distinct_reasons})
        details = distinct_reasons[0].removeprefix(title) if len(distinct_reasons) == 1 else ""
        groups.append(_build_group(title, members, details))
    remaining = reasons[~patterns.isin(frequent_patterns).to_numpy()]
    if len(remaining):
        groups.append(_build_group(_OTHER_REASONS, remaining, ""))
    return groups


def _build_group(title: str, reasons: pd.Series, details: str) -> DropReasonGroup:
    examples = [str(name) for name in reasons.index[:_MAX_EXAMPLES]]
    return DropReasonGroup(title, len(reasons), examples, details)
