"""The tables and reasons that describe a search over subsets."""

from __future__ import annotations

import numpy as np
import pandas as pd

from sparkfs.messages import format_names
from sparkfs.search.score_cache import ScoreCache
from sparkfs.search.sequential import SearchStep
from sparkfs.search.tolerance import compute_split_std

STEP_COLUMNS = ["step", "action", "feature", "score", "spread", "gain", "size"]


def build_steps_table(steps: list[SearchStep], names: np.ndarray, sign: float) -> pd.DataFrame:
    """Build a row per step. Features that enter together, as forced ones do, share a step and a score."""
    rows = []
    previous_score = np.nan
    first_number = 0 if steps[0].action == "start" else 1
    for number, step in enumerate(steps, first_number):
        signed_score = step.signed_scores.mean()
        split_std = float(compute_split_std(step.signed_scores))
        values = (sign * signed_score, split_std, signed_score - previous_score, len(step.members))
        if step.feature is not None:
            rows.append((number, step.action, names[step.feature], *values))
        elif step.action == "return":
            rows.append((number, step.action, ", ".join(names[list(step.members)]), *values))
        elif step.action != "start":
            rows += [(number, step.action, name, *values) for name in names[list(step.members)]]
        previous_score = signed_score
    return pd.DataFrame(rows, columns=STEP_COLUMNS)


def build_subset_tables(score_cache: ScoreCache, names: np.ndarray) -> dict[str, pd.DataFrame]:
    """Build "subsets", with every scored subset, best first, and "curve", with the best of each size."""
    sizes = np.concatenate([np.full(len(subsets), subsets.shape[1]) for subsets, _ in score_cache.blocks])
    scores = np.concatenate([scores for _, scores in score_cache.blocks])
    features = [row for subsets, _ in score_cache.blocks for row in names[subsets].tolist()]
    means = scores.mean(axis=1)
    table = pd.DataFrame(
        {
            "features": pd.Series(features, dtype=object),
            "size": sizes,
            "score": means,
            "spread": compute_split_std(scores),
        }
    )
    table = table.take(np.argsort(-score_cache.sign * means, kind="stable")).reset_index(drop=True)
    curve = table.drop_duplicates("size").sort_values("size").reset_index(drop=True)
    return {"subsets": table, "curve": curve}


def build_reasons(
    gains: pd.Series, selected: list[str], filler: list[str], metric: str, k: int | None, tolerance_rule: str
) -> dict[str, str]:
    """Build a reason for each of `gains`, which are NaN where no two scored subsets differ in the feature."""
    kept = set(selected)
    tolerance = f"tolerance: {tolerance_rule}"

    def format_reason(name: str, gain: float) -> str:
        if np.isnan(gain):
            if name not in kept:
                return "untried: no scored subset contains it"
            effect = "it is in the best scored subset"
        else:
            effect = f"it {'improves' if gain >= 0 else 'worsens'} {metric} by {abs(gain):.3g}"
        if name in filler:
            return (
                f"filler: selected only to reach k={k}; {effect}, and its gain given the other selected "
                f"features is within the tolerance ({tolerance_rule})"
            )
        if name in kept:
            return f"kept: {effect} ({tolerance})"
        if k is not None:
            return f"outranked: {effect}, and is not among the best {k:,} (k={k})"
        if gain > 0:
            return f"no gain: {effect}, which is within the tolerance ({tolerance_rule})"
        return f"no gain: {effect} ({tolerance})"

    return {name: format_reason(name, gain) for name, gain in gains.items()}


def format_filler_warnings(filler: list[str]) -> list[str]:
    if not filler:
        return []
    return [
        f"Selected only to make up k, with no gain beyond noise: {format_names(filler, max_count=10)}. "
        "Lower k, or unset it."
    ]
