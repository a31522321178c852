"""Find a CSV file's header and column names from its first rows."""

import csv
import logging
import re
from dataclasses import dataclass
from itertools import islice
from statistics import mode

from sparkfs.errors import SparkfsError, check_width
from sparkfs.io.text.cell_patterns import WHITESPACE
from sparkfs.io.text.csv_dialect import SAMPLE_ROW_COUNT, Dialect, detect_dialect
from sparkfs.io.text.csv_header import classify_row
from sparkfs.io.text.options import TextOptions

log = logging.getLogger(__name__)

_ARFF_HEADER = re.compile(r"(?:\s*+%[^\r\n]*+)*+\s*+@relation\s", re.IGNORECASE)


@dataclass(frozen=True)
class CsvLayout:
    """``titles`` are the rows above the header. ``header`` is empty if the file has none."""

    dialect: Dialect
    titles: list[list[str]]
    header: list[str]
    names: list[str]

    @property
    def has_row_names(self) -> bool:
        """Whether the first column has no cell in the header, as R's ``write.table`` writes it."""
        return 0 < len(self.header) < len(self.names)

    @property
    def is_header_positional(self) -> bool:
        """Whether the header must be identified by its position, since one such as 0,1 could equal a row."""
        return bool(self.header) and not self.titles and not any(map(str.isalpha, "".join(self.header)))


def detect_layout(text: str, options: TextOptions, file: str) -> CsvLayout:
    """Return the layout of `text`, the head of `file`."""
    if options.skip is None and _ARFF_HEADER.match(text):
        raise SparkfsError(
            f"{file} is in the ARFF format, which is not supported. Convert it to CSV or Parquet, "
            "for example with Weka's CSVSaver."
        )
    dialect = detect_dialect(text, options, file)
    rows = _parse_first_rows(text, dialect, options, file)
    # Empty rows and comments keep their indices, which `skip` counts.
    table = [row if any(row) and not dialect.is_comment(row, options.comment) else [] for row in rows]
    start = _find_table_start(table, options) if options.skip is None else options.skip
    if start >= len(rows):
        raise SparkfsError(f"{file} holds no rows.")
    first_row = rows[start]
    later_rows = [row for row in table[start + 1 :] if row]
    has_row_names = options.header is not False and _has_row_names(first_row, later_rows)
    padded_row = ["", *first_row] if has_row_names else first_row
    width = max(_get_trimmed_width(row[: len(padded_row)]) for row in (padded_row, *later_rows))
    check_width(width, file)
    if width == 1 and options.sep is None and " " in first_row[0]:
        raise SparkfsError(
            f"{file} seems to have one column, {dialect.format_excerpt(first_row[:1])!r}. Set the reading "
            "option sep to the separator."
        )
    if options.header is False:
        return CsvLayout(dialect, rows[:start], [], _make_unique_names([""] * width))
    if options.header is None and later_rows:
        _validate_header(padded_row, later_rows, dialect, options, file)
    names = _make_unique_names(padded_row[:width])
    if has_row_names:
        log.warning(
            "The header of %s has one cell fewer than its rows, so the first column is read as row names, "
            "%r. If another column lacks its name, add the name to the header.",
            file,
            names[0],
        )
    return CsvLayout(dialect, rows[:start], first_row[:width], names)


def _parse_first_rows(text: str, dialect: Dialect, options: TextOptions, file: str) -> list[list[str]]:
    rows: list[list[str]] = []
    try:
        for row in islice(dialect.parse_rows(text), SAMPLE_ROW_COUNT + (options.skip or 0)):
            rows.append([cell.strip(WHITESPACE) for cell in row])
    except csv.Error as error:
        if not rows:  # else it is a cell too long for Python's parser, which Spark's can read
            raise SparkfsError(
                f"{file} does not look like CSV ({error}). "
                "Specify its format, or set the reading option quote."
            ) from error
    return rows


def _get_trimmed_width(row: list[str]) -> int:
    """Return the number of cells up to the last non-empty one."""
    return next((len(row) - offset for offset, cell in enumerate(reversed(row)) if cell), 0)


def _get_modal_width(rows: list[list[str]]) -> int:
    widths = [_get_trimmed_width(row) for row in rows if row]
    return mode(reversed(widths)) if widths else 0


def _count_filled_cells(row: list[str]) -> int:
    return sum(map(bool, row))


def _find_table_start(rows: list[list[str]], options: TextOptions) -> int:
    """Return the index of the first row that is not a title. Empty rows and comments are given as []."""
    indices = [index for index, row in enumerate(rows) if row]
    if options.header is False or not indices:
        return min(indices, default=len(rows))
    width = _get_modal_width(rows)
    full_indices = (
        index
        for index in indices
        if len(rows[index]) >= width and 2 * _count_filled_cells(rows[index]) > width
    )
    full_index = next(full_indices, indices[0])
    # Above the first mostly filled row are titles, or a header with unnamed columns or without row names.
    candidates = [index for index in indices if index < full_index and len(rows[index]) >= width - 1]
    if not candidates:
        return full_index
    candidate_index = max(candidates, key=lambda index: _count_filled_cells(rows[index]))
    candidate = rows[candidate_index]
    later_rows = [row for row in rows[full_index:] if row]
    row_class = classify_row(later_rows[0], later_rows[1:], options.missing)
    if row_class == "ambiguous":
        names_last_column = _get_trimmed_width(candidate) >= width
        is_header = names_last_column or (width > 2 and _has_row_names(candidate, later_rows))
    else:
        is_header = row_class == "data"
    return candidate_index if is_header else full_index


def _has_row_names(header: list[str], rows: list[list[str]]) -> bool:
    """Return whether `rows` have one cell more than `header`, and unique first cells, as R requires."""
    row_names = [row[0] for row in rows if row != header]
    is_unique = all(row_names) and len(set(row_names)) == len(row_names)
    return (
        is_unique
        and _get_modal_width(rows) == len(header) + 1
        and all(len(row) > len(header) for row in rows if row != header)
    )


def _validate_header(
    header: list[str], rows: list[list[str]], dialect: Dialect, options: TextOptions, file: str
) -> None:
    if len(header) < _get_modal_width(rows):  # the row validation reports this
        return
    row_class = classify_row(header, rows, options.missing)
    excerpt = dialect.format_excerpt(header)
    if row_class == "data":
        raise SparkfsError(
            f"{file} seems to have no header: the row {excerpt!r} has values like those below it. Set the "
            "reading option header=false to name the columns _c0, _c1 and so on, or header=true."
        )
    if row_class == "ambiguous":
        log.warning(
            "The row %r of %s is read as the header, but could be data. "
            "Set the reading option header=true or header=false.",
            excerpt,
            file,
        )
    elif (
        options.skip is None
        and rows[0] != header
        and classify_row(rows[0], rows[1:], options.missing) == "header"
    ):
        log.warning(
            "The row %r of %s is read as data, but could be the header. If %r is a title, set the reading "
            "option skip; otherwise set header=true.",
            dialect.format_excerpt(rows[0]),
            file,
            excerpt,
        )


def _make_unique_names(header: list[str]) -> list[str]:
    """Name the unnamed columns, and add a suffix to duplicates. As in Spark, names are case-insensitive."""
    reserved_names = {name.lower() for name in header}
    names_by_lowercase: dict[str, str] = {}
    for index, cell in enumerate(header):
        name = base_name = " ".join(cell.splitlines()) or f"_c{index}"
        suffix = 1
        while name.lower() in names_by_lowercase or (name != cell and name.lower() in reserved_names):
            # Jumping to the index avoids quadratic time if many columns have the same name.
            suffix = suffix + 1 if suffix < 100 else max(suffix + 1, index)
            name = f"{base_name}_{suffix}"
        if suffix > 1:
            log.warning("The name %r is a duplicate, so column %d is renamed %r.", base_name, index + 1, name)
        names_by_lowercase[name.lower()] = name
    return list(names_by_lowercase.values())
