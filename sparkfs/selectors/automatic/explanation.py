"""Turn AutoSelector's findings into a `Selection`, with reasons and warnings."""

from __future__ import annotations

import numpy as np
import pandas as pd

from sparkfs.messages import MAX_DETAILED_REASONS, format_p_value
from sparkfs.profiling import reporting
from sparkfs.profiling.diagnostics.degenerate import ROW_INDEX_REASON
from sparkfs.profiling.diagnostics.leaks import find_leaks_by_score
from sparkfs.profiling.scoring import DEFAULT_SCORE
from sparkfs.search.ranking import rank_descending
from sparkfs.search.tolerance import compute_split_std
from sparkfs.selectors.automatic import redundancy
from sparkfs.selectors.automatic.judge import METRIC
from sparkfs.selectors.automatic.run import MAX_POOL, Findings
from sparkfs.selectors.automatic.screening import ALONE, FAINT, STRICTNESS
from sparkfs.selectors.automatic.subset_search import TOLERANCE
from sparkfs.selectors.selection import Selection
from sparkfs.stats.significance.adjusted_p import adjust_benjamini_hochberg

ROWS_PER_FEATURE = 100
_MAPPED = 100
_WITHIN_TOLERANCE = f"the kept features come within {TOLERANCE:.1%} of the best held-out score without it"
_IRRELEVANT = "irrelevant: not significant"
# How alike a dropped feature must be to a kept one to be called redundant with it. With k, one may be dropped
# that still adds something.
_ALIKE, _ALIKE_WITH_K = 0.3, 0.7


def explain(found: Findings, fdr: float, k: int | None) -> Selection:
    scores = found.candidates.scores[DEFAULT_SCORE]
    ranked = scores.index[rank_descending(scores.to_numpy(float))]
    names = pd.Index([*found.order, *found.evidence.relevant], dtype=object).append(ranked).unique()
    reached = [merits.mean() for size, merits in found.curve.items() if size <= len(found.selected)]
    shares = found.shares * max(reached[-1] if reached else 0.0, 0.0)
    tables = {"interactions": found.evidence.pairs, "curve": _curve(found.curve)}
    mapped = names[: len(found.order) + len(found.evidence.relevant)]
    mapped = [n for n in mapped if n in found.alike.index and (n in found.evidence.relevant or n in shares)]
    tables["matrix"] = found.alike.loc[mapped[:_MAPPED], mapped[:_MAPPED]]
    return Selection(
        found.selected,
        shares.reindex(names, fill_value=0.0),
        METRIC,
        _build_reasons(found, fdr, k),
        f"{_IRRELEVANT} (fdr={fdr:g})",
        tables={name: table for name, table in tables.items() if not table.empty},
        warnings=[*_late_leaks(found), *_warnings(found, k)],
        notes=[*found.notes, *found.evidence.notes],
        facts={"measure": "rank correlation, without its sign"},
    )


def _curve(curve: dict[int, np.ndarray]) -> pd.DataFrame:
    rows = [(size, merits.mean(), float(compute_split_std(merits))) for size, merits in curve.items()]
    return pd.DataFrame(rows, columns=["size", "score", "spread"])


def _build_reasons(found: Findings, fdr: float, k: int | None) -> dict[str, str]:
    """Each reason gives the feature's marginal test."""
    evidence, kept = found.evidence, set(found.selected)
    dropped = [name for name in evidence.relevant if name not in kept]
    leading = evidence.log10p.nsmallest(MAX_DETAILED_REASONS).index
    reasons = dict.fromkeys(leading, _IRRELEVANT)
    reasons |= dict.fromkeys(found.nested, "too noisy: none of its levels occurs in more than one fold")
    if k is not None:
        reasons |= dict.fromkeys(dropped, f"outranked: relevant, but the k={k} kept features predict better")
    elif not evidence.convincing:
        reasons |= dict.fromkeys(dropped, f"too noisy: no test of the table passes at {STRICTNESS * fdr:g}")
    else:
        reasons |= dict.fromkeys(dropped, f"outranked: not among the {MAX_POOL:,} most relevant")
        compared = [*found.order, *redundancy.stand_ins(found.alike, dropped, found.order, redundancy.COPY)]
        reasons |= dict.fromkeys(
            set(dropped).intersection(compared), f"too noisy: relevant, but {_WITHIN_TOLERANCE}"
        )
    leaks = set(found.candidates.profile.leaks)
    for name in found.selected:
        cause = evidence.relevant.get(name, "filler that makes up k, with no significant association")
        if name in found.spares:
            cause += ", and too few rows to show that it is unnecessary"
        reasons[name] = f"kept: {'a likely leak, so check it' if name in leaks else cause}"

    log10p = evidence.log10p[list(reasons)]
    log10q = adjust_benjamini_hochberg(log10p.to_numpy(), evidence.log10p.to_numpy())
    for name, marginal, adjusted in zip(log10p.index, log10p, log10q, strict=True):
        reasons[name] += (
            f" (marginal {format_p_value(marginal)}, {format_p_value(adjusted, 'q')}, fdr={fdr:g})"
        )
        if name not in kept and evidence.relevant.get(name, ALONE) != ALONE:
            reasons[name] += f"; relevant by another test: {evidence.relevant[name]}"
    min_correlation = _ALIKE_WITH_K if k else _ALIKE
    for name, other in redundancy.stand_ins(found.alike, dropped, found.selected, min_correlation).items():
        reasons[name] = _describe_redundancy(found, name, other, k)
    return reasons | dict.fromkeys(found.row_numbers, ROW_INDEX_REASON)


def _describe_redundancy(found: Findings, name: str, other: str, k: int | None) -> str:
    correlation = found.alike.loc[name, other]
    has_levels = (found.candidates.scores.loc[[name, other], "kind"] == "categorical").any()
    measure = "correlation with levels as numbers" if has_levels else "rank correlation"
    if correlation >= redundancy.COPY:
        return f"redundant: with {other!r} ({measure} {correlation:.2f}, threshold {redundancy.COPY:g})"
    cause = _WITHIN_TOLERANCE if k is None else f"the k={k} kept features predict better"
    return f"redundant: {cause}; of them, {other!r} is the most correlated ({measure} {correlation:.2f})"


def _late_leaks(found: Findings) -> list[str]:
    """Warnings of the row numbers that predict the label, but that the profile did not know for such."""
    profile = found.candidates.profile
    late = pd.Series(ROW_INDEX_REASON, pd.Index(found.row_numbers, dtype=object).difference(profile.leaks))
    if late.empty:
        return []
    scores = profile.unsorted_scores.loc[late.index]
    leaks = list(find_leaks_by_score(scores, late, profile.compute_label_entropy()))
    return reporting.format_profile_warnings(profile, leaks, late) if leaks else []


def _warnings(found: Findings, k: int | None) -> list[str]:
    candidates, count = found.candidates, len(found.selected)
    if not count:
        return ["No feature was selected: none has a significant association with the label."]
    warnings = []
    relevant = found.evidence.relevant if found.evidence.convincing else {}
    if fillers := len(set(found.selected).difference(relevant, candidates.forced)):
        warnings.append(
            f"k is {k}, but {fillers:,} of the kept features have no significant association with the label. "
            "Unset k to keep only those that help."
        )
    if faint := sum(relevant.get(name) == FAINT for name in found.selected):
        warnings.append(
            f"{faint:,} of the kept features are significant only in a joint test, so a share of them well "
            "above fdr may be noise."
        )
    rows = candidates.labeled_data.label_summary.effective_row_count
    if rows < ROWS_PER_FEATURE * count * (1 - 1e-9):
        counted = "rows" if candidates.profile.target.weight is None else "effective rows"
        warnings.append(
            f"There are fewer than {ROWS_PER_FEATURE} rows for each selected feature ({rows:,.0f} {counted} "
            f"for {count:,}), so another sample of the data might select others."
        )
    return warnings
