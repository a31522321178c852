"""Format result tables as aligned text, CSV or JSON."""

import csv
import json
import math
import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from sparkfs.cli.terminal import escape_control_characters
from sparkfs.selectors.automatic.judge import METRIC
from sparkfs.selectors.selection import Selection

_DEFAULT_TEXT_ROWS = 40
_MAIN_SCORES = ("adjusted_mutual_info", "pearson", "f", "chi2_log10p", "auc", "iv", "psi")
_SCORE_DESCRIPTIONS = {
    METRIC: "each kept feature's contribution to the label variance explained on held-out rows",
    "adjusted_mutual_info": "adjusted_mutual_info: mutual information with the label in bits, "
    "corrected for chance",
}
_FORMULA_PREFIX = re.compile(r"\s*[=+\-@]|[\t\r]")
# A spreadsheet that splits at these delimiters would start a new cell, with a formula, inside the text.
_EMBEDDED_FORMULA = r"[;\t\r]\s*[=+\-@]|\r"


def reset_feature_index(table: pd.DataFrame) -> pd.DataFrame:
    """Move an index of feature names to a first column, "feature"."""
    return table.rename_axis("feature").reset_index()


def abridge_scores(scores: pd.DataFrame, sort_score: str | None = None) -> pd.DataFrame:
    """Keep the main columns of `scores` that have values, with `sort_score` as the first score."""
    names = dict.fromkeys(["feature", "kind", "missing_rate", sort_score, *_MAIN_SCORES])
    return scores[[name for name in names if name in scores and scores[name].notna().any()]]


def abridge_summary(summary: pd.DataFrame) -> pd.DataFrame:
    """Keep the main columns of `summary`, and move the selected features to the top."""
    names = [name for name in ("feature", "selected", "rank", "score", "step", "reason") if name in summary]
    return summary.sort_values("selected", ascending=False, kind="stable")[names]


def format_selection_footer(
    selection: Selection, score_names: dict[str, str], report_path: str | None
) -> str:
    """Format the lines below a selection's table. `score_names` is keyed by step."""
    lines = [f"Selected {len(selection.selected):,} of {len(selection.summary):,} features."]
    for step, name in score_names.items():
        subject = f"The score in step {step}" if len(score_names) > 1 else "The score"
        lines.append(f"{subject} is {_SCORE_DESCRIPTIONS.get(name, name)}.")
    lines += selection.notes
    lines += [f"Warning: {warning}" for warning in selection.warnings]
    if report_path:
        lines.append(f"Open {report_path} for the charts and the statistics.")
    else:
        lines.append("To save the model and a report with charts, add --out DIR.")
    return "\n".join(map(escape_control_characters, lines))


def format_table(
    table: pd.DataFrame, output_format: str, max_rows: int | None = None, min_rows: int = 0
) -> str:
    """Format the first `max_rows` rows as "table", "csv" or "json".

    Without `max_rows`, a "table" has 40 rows, or `min_rows` if that is more, and the others have all rows.
    """
    if output_format == "table":
        return format_text(table, max_rows or max(min_rows, _DEFAULT_TEXT_ROWS))
    table = table.iloc[:max_rows]
    return format_csv(table) if output_format == "csv" else format_json(table.to_dict("records"))


def format_csv(table: pd.DataFrame) -> str:
    """Format CSV that is safe from formula injection: text that starts like a formula gets an apostrophe."""
    escaped = table.rename(columns=_escape_formula)
    quoting: Any = csv.QUOTE_MINIMAL
    for name in escaped.select_dtypes(exclude=["number", "bool"]):
        escaped[name] = escaped[name].astype(object).map(_escape_formula)
        if escaped[name].astype(str).str.contains(_EMBEDDED_FORMULA).any():
            quoting = csv.QUOTE_NONNUMERIC
    return str(escaped.to_csv(index=False, lineterminator="\n", quoting=quoting))


def _escape_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA_PREFIX.match(value) else value


def format_json(value: Any) -> str:
    """Format strict JSON, with null for NaN and infinity."""
    return json.dumps(_to_json_value(value), indent=2, allow_nan=False, default=str) + "\n"


def _to_json_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_to_json_value(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    is_missing = value is pd.NA or value is pd.NaT
    is_non_finite = isinstance(value, float) and not math.isfinite(value)
    return None if is_missing or is_non_finite else value


def format_text(table: pd.DataFrame, max_rows: int) -> str:
    """Format the first `max_rows` rows as aligned columns, with numbers to four digits."""
    columns = [_format_text_column(name, values) for name, values in table.iloc[:max_rows].items()]
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    if len(table) > max_rows:
        lines.append(f"... and {len(table) - max_rows:,} more. Show them with --top N or --format csv.")
    return "\n".join(lines) + "\n"


def _format_text_column(name: object, values: pd.Series) -> list[str]:
    """Format a header, a rule and `values`, padded to one width. Numbers are right-aligned."""
    cells = [escape_control_characters(str(name)), *map(_format_text_cell, values)]
    width = max(map(_measure_display_width, cells))
    cells.insert(1, "-" * width)
    is_numeric = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
    padded_cells = []
    for cell in cells:
        padding = " " * (width - _measure_display_width(cell))
        padded_cells.append(padding + cell if is_numeric else cell + padding)
    return padded_cells


def _format_text_cell(value: Any) -> str:
    if isinstance(value, float) and math.isinf(value):
        return str(value)
    value = _to_json_value(value)
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, int | float):
        return escape_control_characters(str(value))
    if abs(value) < 1e12 and (value == int(value) or abs(value) >= 1000):
        return f"{round(value):,}"
    return f"{value:.4f}" if 1e-4 <= abs(value) < 1 else f"{value:#.4g}".rstrip(".")


def _measure_display_width(text: str) -> int:
    """Count terminal cells: none for a combining character, and two for a wide East Asian one."""
    return sum(
        2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
        for character in text
        if not unicodedata.combining(character)
    )
