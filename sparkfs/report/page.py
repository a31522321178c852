"""Render the report: one HTML page that needs no other file and no network."""

import base64
import hashlib
import json
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import pandas as pd

from sparkfs.report.content import ReportContent, format_headline, get_selected_rows, group_dropped_features
from sparkfs.report.sections import build_sections
from sparkfs.report.tables import PAGE_ROWS, HtmlTable, build_html_table, truncate_middle
from sparkfs.report.templating import render_template

_MAX_FACT_LENGTH = 20_000
_SELECTED_TABLE_BYTES = 300_000
_FACTS_IN_OTHER_SECTIONS = ("label_rate",)


def render_page(content: ReportContent) -> str:
    """Render the HTML page of a selection or a profile."""
    script = (files("sparkfs.report") / "templates" / "tables.js").read_text(encoding="utf-8")
    summary = content.summary
    return render_template(
        "page.html",
        content=content,
        headline=content.title if summary is None else format_headline(summary),
        header_facts=_get_header_facts(content),
        selected=None if summary is None else _build_selected_table(summary),
        dropped=[] if summary is None else group_dropped_features(summary),
        sections=build_sections(content),
        run_facts=_group_run_facts(content.facts),
        page_rows=PAGE_ROWS,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _build_selected_table(summary: pd.DataFrame) -> HtmlTable:
    selected = get_selected_rows(summary)
    selected = selected.assign(reason=[str(reason).removeprefix("kept: ") for reason in selected["reason"]])
    columns = [name for name in ("rank", "score", "reason") if name in selected]
    return build_html_table(selected[columns], _SELECTED_TABLE_BYTES)


def _get_header_facts(content: ReportContent) -> dict[str, Any]:
    facts = content.facts
    scores = content.tables.get("scores") if content.summary is None else None
    header_facts = {
        "label": facts.get("label"),
        "task": facts.get("task"),
        "rows": facts.get("rows"),
        "unlabeled rows": facts.get("unlabelled_rows") or None,
        "features": None if scores is None else len(scores),
        "method": facts.get("selector"),
    }
    return {name: value for name, value in header_facts.items() if value is not None}


def _group_run_facts(facts: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """Group the facts that reproduce a run under headings. Those that are not mappings go under "Data"."""
    groups = {name: value for name, value in facts.items() if isinstance(value, Mapping)}
    excluded = {*groups, *_FACTS_IN_OTHER_SECTIONS}
    groups["data"] = {name: value for name, value in facts.items() if name not in excluded}
    formatted = {}
    for title, group in groups.items():
        if group:
            values = {name: _format_fact_value(value) for name, value in group.items() if value is not None}
            formatted[title.replace("_", " ").capitalize()] = values
    return formatted


def _format_fact_value(value: Any) -> str:
    is_nested = isinstance(value, list | tuple | Mapping)
    text = json.dumps(value, default=str, ensure_ascii=False) if is_nested else str(value)
    return truncate_middle(text, _MAX_FACT_LENGTH)
