"""Classify the rows of a CSV file as data, header, title, blank, comment or malformed.

Rows are classified by content, since Spark has no line numbers.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from pyspark.sql import Column
from pyspark.sql import functions as F

from sparkfs.io.text.cell_patterns import WHITESPACE
from sparkfs.io.text.csv_layout import CsvLayout
from sparkfs.io.text.options import TextOptions
from sparkfs.spark.expressions import get_column, quote_identifier

#: The column with the text of each row whose cell count differs from the header's. It is null otherwise.
RAGGED_ROW_COLUMN = "_sparkfs_ragged_row"
_IGNORED_CHARACTERS = f"{WHITESPACE}\ufeff"
_IGNORED_PATTERN = re.compile(f"[{_IGNORED_CHARACTERS}]")


@dataclass(frozen=True)
class RowClassifier:
    """Applies one set of rules to rows that Python has parsed, or to the rows of a DataFrame."""

    layout: CsvLayout
    options: TextOptions
    is_multiline: bool

    @property
    def retained_kinds(self) -> list[str]:
        return ["data", "short"] if self.options.ragged == "pad" else ["data"]

    def _build_kind_lookup(self) -> dict[str, str]:
        """Map the normalized text of the titles, the header and a blank row to their kinds."""
        width = len(self.layout.names)
        lookup = {_normalize_row(title[:width]): "title" for title in self.layout.titles}
        if not self.layout.is_header_positional:
            lookup[_normalize_row(self.layout.header[:width])] = "header"
        lookup[""] = "blank"
        return lookup

    def _evaluate_rules(
        self, *, is_comment: Any, has_open_quote: Any, cell_count: Any, trimmed_cell_count: Any
    ) -> dict[str, Any]:
        """Map each kind to its condition, in order of precedence, for the rows that the lookup lacks.

        The arguments are all NumPy arrays or all Spark columns. A row that meets no condition is data.
        """
        width = len(self.layout.names)
        return {
            "comment": is_comment,
            "open_quote": has_open_quote,
            "short": cell_count < width,
            "long": trimmed_cell_count > width,
        }

    def classify_rows(self, rows: list[list[str]]) -> list[str]:
        """Return the kind of each row. Python's parser must have found all quotes balanced."""
        dialect = self.layout.dialect
        conditions = self._evaluate_rules(
            is_comment=np.array([dialect.is_comment(row, self.options.comment) for row in rows], bool),
            has_open_quote=np.zeros(len(rows), bool),
            cell_count=np.array([len(row) for row in rows], int),
            trimmed_cell_count=np.array([_count_trimmed_cells(row) for row in rows], int),
        )
        kinds = np.select(list(conditions.values()), list(conditions), "data").tolist()
        lookup = self._build_kind_lookup()
        width = len(self.layout.names)
        return [lookup.get(_normalize_row(row[:width]), kind) for row, kind in zip(rows, kinds, strict=True)]

    def build_cells_column(self) -> Column:
        return F.expr(f"array({', '.join(map(quote_identifier, self.layout.names))})")

    def build_kind_column(self) -> Column:
        """Return the kind of each row of a DataFrame of string cells and `RAGGED_ROW_COLUMN`."""
        dialect = self.layout.dialect
        sep = re.escape(dialect.sep)
        quote = re.escape(dialect.quote)
        line = F.col(RAGGED_ROW_COLUMN)
        is_ragged = line.isNotNull()
        has_open_quote = is_comment = F.lit(False)
        if quote:
            line = F.regexp_replace(line, f"{quote}[^{quote}]*{quote}", "x")
            if not self.is_multiline:
                has_open_quote = is_ragged & line.rlike(f"(^|{sep}) *{quote}|{quote} *($|{sep})")
        if self.options.comment:
            first_cells = F.slice(self.build_cells_column(), 1, self.options.comment.count(dialect.sep) + 1)
            is_comment = F.array_join(first_cells, dialect.sep, "").startswith(self.options.comment)
        trimmed_line = F.regexp_replace(line, f"[{sep}{WHITESPACE}]+$", "")
        conditions = self._evaluate_rules(
            is_comment=is_comment,
            has_open_quote=has_open_quote,
            cell_count=F.when(is_ragged, F.size(F.split(line, sep))),
            trimmed_cell_count=F.when(is_ragged, F.size(F.split(trimmed_line, sep))),
        )
        kinds = [F.when(condition, kind) for kind, condition in conditions.items()]
        return F.coalesce(self._build_lookup_column(), *kinds, F.lit("data"))

    def _build_lookup_column(self) -> Column:
        lookup = F.create_map(*(F.lit(text) for item in self._build_kind_lookup().items() for text in item))
        normalized_row = F.regexp_replace(
            F.array_join(self.build_cells_column(), ""), _IGNORED_PATTERN.pattern, ""
        )
        # Joining a row's cells is slow, and its first cell nearly always rules out a match.
        known_first_cells = {"", *(row[0] for row in (*self.layout.titles, self.layout.header) if row)}
        first_cell = F.coalesce(get_column(self.layout.names[0]), F.lit(""))
        may_match = F.btrim(first_cell, F.lit(_IGNORED_CHARACTERS)).isin(*known_first_cells)
        return F.when(may_match, F.try_element_at(lookup, normalized_row))


def _normalize_row(row: list[str]) -> str:
    """Return the text of `row` without whitespace or separators."""
    return _IGNORED_PATTERN.sub("", "".join(row))


def _count_trimmed_cells(row: list[str]) -> int:
    """Return the number of cells up to the last one that is not blank."""
    count = len(row)
    while count and not row[count - 1].strip(_IGNORED_CHARACTERS):
        count -= 1
    return count
