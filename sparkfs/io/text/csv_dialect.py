"""Detect a CSV file's separator, quote and escape characters with DuckDB's sniffer."""

import csv
import io
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from statistics import mode

import duckdb

from sparkfs.errors import SparkfsError
from sparkfs.io.text.cell_patterns import WHITESPACE
from sparkfs.io.text.options import TextOptions
from sparkfs.io.text.type_counts import EXCERPT_LENGTH

SAMPLE_ROW_COUNT = 100
_MIN_LINE_COUNT = 6
_MAX_SAMPLE_LENGTH = 200_000
_SNIFFED_SEPARATORS = ",;\t|"
_DUCKDB_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,
}


@dataclass(frozen=True)
class Dialect:
    """How cells are separated and quoted. With ``is_aligned``, a run of spaces is one separator."""

    sep: str
    quote: str
    escape: str
    is_aligned: bool = False

    def parse_rows(self, text: str, strict: bool = False) -> Iterator[list[str]]:
        """Yield the rows of `text`, without its empty lines."""
        lines = io.StringIO(text, newline="")
        rows = csv.reader(
            (line.rstrip(" \r\n") + "\n" for line in lines) if self.is_aligned else lines,
            delimiter=self.sep,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=None if self.escape == self.quote else self.escape,
            skipinitialspace=self.sep != " " or self.is_aligned,
            strict=strict,
        )
        return (row for row in rows if row)

    def is_comment(self, row: list[str], comment: str | None) -> bool:
        return bool(comment and self.sep.join(row).startswith(comment))

    def format_excerpt(self, row: list[str]) -> str:
        return self.sep.join(row)[:EXCERPT_LENGTH]


def detect_dialect(text: str, options: TextOptions, file: str) -> Dialect:
    """Return the dialect of `text`, the head of `file`. Characters that `options` sets are not detected."""
    excel_directive = re.match(r"sep=(.)[\r\n]", text)
    if excel_directive and options.sep is None:
        options = replace(options, sep=excel_directive[1])
    lines = _sample_lines(text, options.skip or 0)
    with duckdb.connect(config=_DUCKDB_CONFIG) as connection:
        # The sniffer tries a space only if given one. It takes the column count from its first line,
        # so it is rerun below each title line.
        for sep in [options.sep] if options.sep else [None, " "]:
            for start, line in enumerate(lines[: len(lines) // 2 + 1]):
                if not any(character in line for character in sep or _SNIFFED_SEPARATORS):
                    continue
                if sep == " " and _is_single_column(lines[:start], line):
                    break
                sample = "".join(lines[start:])
                dialect = _sniff_dialect(connection, sample, replace(options, sep=sep))
                rows = _parse_sample(sample, dialect)
                if _is_table_start(rows, title_count=start):
                    if sep is None:
                        _validate_separator(rows, dialect, file)
                    return dialect
        return _sniff_dialect(connection, "".join(lines), options)


def _sample_lines(text: str, skip: int) -> list[str]:
    """Return the first non-blank lines, and later ones that show whether a backslash escapes quotes."""
    all_lines = filter(str.strip, io.StringIO(text.replace("\0", ""), newline=None))
    first_lines = list(islice(all_lines, skip, skip + SAMPLE_ROW_COUNT))
    escaped_lines = list(islice((line for line in all_lines if '\\"' in line), _MIN_LINE_COUNT))
    max_line_length = max(map(len, first_lines), default=1)
    line_count = max(_MIN_LINE_COUNT, _MAX_SAMPLE_LENGTH // max_line_length)
    return [line.rstrip("\n") + "\n" for line in first_lines[:line_count] + escaped_lines]


def _sniff_dialect(connection: duckdb.DuckDBPyConnection, sample: str, options: TextOptions) -> Dialect:
    known = {"delim": options.sep, "quote": options.quote, "escape": options.escape}
    parameters = {name: value for name, value in known.items() if value is not None}
    arguments = "".join(f", {name} = ${name}" for name in parameters)
    query = (
        "SELECT Delimiter, Quote, Escape FROM "
        f"sniff_csv($path, ignore_errors = true, all_varchar = true, comment = ''{arguments})"
    )
    detected: tuple[str, ...] = ("", "", "")
    with tempfile.TemporaryDirectory(prefix="sparkfs-") as directory:
        path = Path(directory, "sample.csv")
        path.write_bytes(sample.encode(errors="replace"))
        # If no dialect fits, RFC 4180's is used, and the row validation names the malformed row.
        with suppress(duckdb.InvalidInputException, duckdb.BinderException):
            [detected] = connection.execute(query, {"path": str(path), **parameters}).fetchall()
    sep, quote, escape = ("" if value == "(empty)" else value for value in detected)
    quote = (quote or '"') if options.quote is None else options.quote
    dialect = Dialect(options.sep or sep or ",", quote, options.escape or escape or quote)
    if quote == "'" and options.quote is None and _has_multiline_cell(sample, dialect):
        dialect = replace(dialect, quote='"', escape=options.escape or '"')  # apostrophes in two rows
    return _detect_alignment(sample, dialect) if dialect.sep == " " else dialect


def _has_multiline_cell(sample: str, dialect: Dialect) -> bool:
    return any("\n" in cell for row in _parse_sample(sample, dialect) for cell in row)


def _detect_alignment(sample: str, dialect: Dialect) -> Dialect:
    """Consecutive spaces are padding, unless reading them as empty cells gives more rows one width."""

    def score_dialect(candidate: Dialect) -> tuple[int, int]:
        widths = [len(row) for row in _parse_sample(sample, candidate)] or [0]
        return widths.count(mode(widths)), -max(widths)

    return max(dialect, replace(dialect, is_aligned=True), key=score_dialect)


def _parse_sample(sample: str, dialect: Dialect) -> list[list[str]]:
    """Return the rows before the first malformed quote."""
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(dialect.parse_rows(sample, strict=True))
    return rows


def _is_table_start(rows: list[list[str]], title_count: int) -> bool:
    """Return whether the first two rows have the width of most lines. R's header has one cell fewer."""
    widths = [len(row) for row in rows]
    if not widths or widths[0] == 1:
        return False
    header_width, *row_widths = widths
    width = mode(row_widths or widths)
    is_majority = 2 * (1 + row_widths.count(width)) >= title_count + len(rows)
    return is_majority and 1 < width <= header_width + 1 and row_widths[:1] in ([], [width])


def _is_single_column(previous_lines: list[str], line: str) -> bool:
    """Return whether a one-word header precedes an unquoted value with spaces, such as `New York`."""
    return len(previous_lines) == 1 and " " not in previous_lines[0].strip() and not line.startswith('"')


def _validate_separator(rows: list[list[str]], dialect: Dialect, file: str) -> None:
    """Raise if every row also splits evenly at a semicolon or tab, as one with decimal commas does."""
    for other in {";", "\t"} - {dialect.sep}:
        counts = {sum(cell.strip(WHITESPACE).count(other) for cell in row) for row in rows}
        if len(counts) == 1 and 0 not in counts:
            raise SparkfsError(
                f"Both {dialect.sep!r} and {other!r} split the rows of {file} into equal numbers of cells. "
                "Set the reading option sep to the separator."
            )
