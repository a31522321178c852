"""Render the Jinja templates. Unlike `page`, this module does not import matplotlib."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2
import pandas as pd

from sparkfs.report.tables import build_html_table, format_cell

_NOTEBOOK_ROWS = 12


def render_template(name: str, **variables: Any) -> str:
    """Render the file `name` of `templates/`, with HTML escaping."""
    return _create_environment().get_template(name).render(**variables)


def render_notebook_table(title: str, frame: pd.DataFrame, warnings: Sequence[str] = ()) -> str:
    """Render a title, any warnings and the first rows of `frame` as HTML with no script."""
    table = build_html_table(frame.head(_NOTEBOOK_ROWS), page_rows=_NOTEBOOK_ROWS)
    return render_template(
        "notebook.html",
        title=title,
        table=table,
        omitted_row_count=len(frame) - table.embedded_row_count,
        warnings=list(warnings),
    )


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sparkfs.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_cell"] = format_cell
    return environment
