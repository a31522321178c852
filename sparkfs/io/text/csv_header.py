"""Classify a CSV row as column names or data, by comparing its cells with the columns below it."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import pyarrow as pa

from sparkfs.io.text.cell_patterns import DATE_PATTERNS, MISSING_TYPES, NUMBER_TYPES
from sparkfs.io.text.type_counts import classify_cells

RowClass = Literal["header", "data", "ambiguous"]

_MAX_COLUMNS_PER_END = 100
_MAX_NEW_LEVEL_PROBABILITY = 0.1  # by the smoothed Good-Turing estimate
_LONG_SEQUENCE_LENGTH = 10
_YEARS = range(1900, 2101)
_KIND_BY_CELL_TYPE = {
    **dict.fromkeys(MISSING_TYPES, "missing"),
    **dict.fromkeys(NUMBER_TYPES, "number"),
    **dict.fromkeys(DATE_PATTERNS, "date"),
    **dict.fromkeys(("duration", "clock"), "duration"),
    "boolean": "boolean",
}


def classify_row(row: list[str], later_rows: list[list[str]], missing_values: Sequence[str]) -> RowClass:
    """Classify `row` by a vote of its cells.

    A cell votes for a header if its type differs from that of a non-text column (twice), or if it is absent
    from a column of repeated levels. It votes for data if it has a non-text column's type, or recurs.
    """
    later_rows = [other for other in later_rows if other != row]  # a header can be repeated
    all_indices = range(len(row))
    indices = sorted({*all_indices[:_MAX_COLUMNS_PER_END], *all_indices[-_MAX_COLUMNS_PER_END:]})
    columns = [[other[index] for other in (row, *later_rows) if index < len(other)] for index in indices]
    kinds = _infer_cell_kinds({cell for column in columns for cell in column}, missing_values)
    header_votes = data_votes = 0
    numeric_columns = []
    for cell, *values in columns:
        values = [value for value in values if kinds[value] != "missing"]
        if kinds[cell] == "missing" or not values:
            continue
        [(column_kind, _)] = Counter(kinds[value] for value in values).most_common(1)
        if column_kind == "text":
            singleton_count = list(Counter(values).values()).count(1)
            if cell in values:
                data_votes += 1
            elif (singleton_count + 1) / (len(values) + 1) <= _MAX_NEW_LEVEL_PROBABILITY:
                header_votes += 1
        elif kinds[cell] != column_kind:
            header_votes += 2
        elif column_kind == "number":
            numeric_columns.append([cell, *values])
        else:
            data_votes += 1
    if not _are_numeric_names(numeric_columns, has_header_votes=header_votes > data_votes + 1):
        data_votes += len(numeric_columns)
    if header_votes == data_votes:
        return "ambiguous"
    return "header" if header_votes > data_votes else "data"


def _infer_cell_kinds(cells: set[str], missing_values: Sequence[str]) -> dict[str, str]:
    distinct_cells = list(cells)
    cell_types = classify_cells(pa.array(distinct_cells, pa.string()), missing_values).to_pylist()
    return {
        cell: _KIND_BY_CELL_TYPE.get(cell_type, "text")
        for cell, cell_type in zip(distinct_cells, cell_types, strict=True)
    }


def _parse_numbers(cells: list[str]) -> list[float]:
    numbers = []
    for cell in cells:
        try:
            numbers.append(float(cell.replace(",", ".")))
        except ValueError:
            continue
    return numbers


def _are_numeric_names(columns: list[list[str]], *, has_header_votes: bool) -> bool:
    """Return whether the columns' first cells are strictly monotonic, like years or wavelengths."""
    names = _parse_numbers([column[0] for column in columns])
    steps = [second - first for first, second in pairwise(names)]
    is_increasing = all(step > 0 for step in steps)
    if len(names) < len(columns) or not (is_increasing or all(step < 0 for step in steps)):
        return False
    if len(names) > _LONG_SEQUENCE_LENGTH or set(steps) == {1} or (is_increasing and has_header_votes):
        return True
    # A short sequence can be monotonic by chance, so its values must also be outliers.
    for name, column in zip(names, columns, strict=True):
        values = _parse_numbers(column[1:])
        if values and min(values) <= name <= max(values):
            return False
    return all(name in _YEARS for name in names) or (is_increasing and len(names) > 2)
