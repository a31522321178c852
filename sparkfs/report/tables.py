"""Format pandas tables for HTML: the first page as text, and all rows compressed for the page's script."""

import base64
import gzip
import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

PAGE_ROWS = 15
_MAX_COLUMNS = 40
_MAX_CELL_LENGTH = 400
_MAX_LIST_ITEMS = 30
_MIN_BYTES_PER_CELL = 3  # a lower bound, which only avoids formatting rows that cannot fit


class HtmlTable(NamedTuple):
    headers: list[str]
    is_numeric: list[bool]  # by column
    first_page: list[tuple[str, ...]]
    #: Base64 of gzip of JSON: a list of cells for each column.
    compressed_cells: str
    embedded_row_count: int
    total_row_count: int
    total_column_count: int


def build_html_table(frame: pd.DataFrame, max_bytes: int = 100_000, page_rows: int = PAGE_ROWS) -> HtmlTable:
    """Format as many of the leading rows of `frame` as fit in `max_bytes` after compression."""
    has_named_index = any(name is not None for name in frame.index.names)
    if has_named_index or frame.index.dtype.kind not in "iu":
        frame = frame.rename_axis([name or "feature" for name in frame.index.names])
        frame = frame.reset_index(allow_duplicates=True)
    total_row_count, total_column_count = frame.shape
    frame = frame.iloc[:, :_MAX_COLUMNS]
    max_rows = max_bytes // (_MIN_BYTES_PER_CELL * max(frame.shape[1], 1))
    frame = frame.head(max(page_rows, max_rows))

    columns = [[format_cell(value) for value in values.tolist()] for _, values in frame.items()]
    row_count = len(frame)
    compressed = _compress_cells(columns)
    while len(compressed) > max_bytes and row_count > 1:
        row_count = max(1, int(0.9 * row_count * max_bytes / len(compressed)))
        columns = [cells[:row_count] for cells in columns]
        compressed = _compress_cells(columns)
    return HtmlTable(
        headers=[format_cell(name) for name in frame.columns],
        is_numeric=[dtype.kind in "iuf" for dtype in frame.dtypes],
        first_page=list(zip(*(cells[:page_rows] for cells in columns), strict=True)),
        compressed_cells=compressed,
        embedded_row_count=row_count,
        total_row_count=total_row_count,
        total_column_count=total_column_count,
    )


def _compress_cells(columns: list[list[str]]) -> str:
    text = json.dumps(columns, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=5, mtime=0)).decode()


def format_cell(value: Any) -> str:
    """Format a float to four significant digits, a boolean as yes or no, and a missing value as ""."""
    if isinstance(value, str):
        return truncate_middle(value, _MAX_CELL_LENGTH)
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float | np.floating):
        number = float(value)
        if math.isnan(number):
            return ""
        return f"{number:,.0f}" if 1e3 <= abs(number) < 1e9 else f"{number:.4g}"
    if isinstance(value, Mapping):
        return format_cell([f"{key}: {format_cell(item)}" for key, item in value.items()])
    if isinstance(value, list | tuple | np.ndarray):
        text = ", ".join(map(format_cell, value[:_MAX_LIST_ITEMS]))
        omitted_count = len(value) - _MAX_LIST_ITEMS
        return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    return format_cell(str(value))


def truncate_middle(text: str, max_length: int) -> str:
    """Replace the middle of a long text with an ellipsis, since related names tend to differ at the ends."""
    if len(text) <= max_length:
        return text
    head = text[: max_length // 2]
    tail = text[len(text) - (max_length - 1) // 2 :]
    return f"{head}…{tail}"
