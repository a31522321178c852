"""Read CSV files with Spark's reader, after validating their rows and inferring their column types."""

import csv
import logging
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DoubleType, LongType, StringType, StructField, StructType

from sparkfs.errors import SparkfsError
from sparkfs.io.locations import Location
from sparkfs.io.text.conversion import Conversion, apply_conversions, choose_conversions
from sparkfs.io.text.csv_dialect import Dialect
from sparkfs.io.text.csv_layout import CsvLayout, detect_layout
from sparkfs.io.text.csv_rows import RAGGED_ROW_COLUMN, RowClassifier
from sparkfs.io.text.options import TextOptions
from sparkfs.io.text.type_counts import (
    EXCERPT_LENGTH,
    SMALL_FILE_BYTES,
    TypeCount,
    TypeCounts,
    count_types_in_spark,
    count_types_on_driver,
)
from sparkfs.spark.expressions import get_column, quote_identifier

log = logging.getLogger(__name__)

#: The key in `TypeCounts` of the counts of row kinds. In Spark, its distinct values are file paths.
_ROW_KINDS_KEY = -1
_LINE_BREAK = re.compile("[\r\n]")
_LINE_COLUMN = "_sparkfs_line"
_FILE_COLUMN = "_sparkfs_file"
_MAX_EXTRA_COLUMNS = 20_480
_NATIVE_TYPES: dict[str, DataType] = {"double": DoubleType(), "bigint": LongType(), "string": StringType()}
_SKIPPED_KINDS = {"blank": "empty", "title": "title", "comment": "comment", "short": "short", "long": "long"}


def read_csv(location: Location, options: TextOptions) -> DataFrame:
    """Read a CSV file, or several with the same header."""
    head = location.read_first_head(SMALL_FILE_BYTES)
    text = options.decode_head(head)
    layout = detect_layout(text, options, head.path)
    dialect = layout.dialect
    rows, has_balanced_quotes = _parse_head(dialect, text, head.is_complete)
    has_line_breaks = has_balanced_quotes and any(_LINE_BREAK.search("".join(row)) for row in rows)
    is_multiline = options.multiline
    if is_multiline is None:
        # Spark can split a file into lines only if a newline is the single byte 0x0A.
        is_multiline = has_line_breaks or "\n".encode(options.encoding) != b"\n"
    if is_multiline and dialect.is_aligned:
        raise SparkfsError(
            f"{head.path} has columns aligned by spaces, which cannot be read with multiline=true, quoted "
            "line breaks or a UTF-16 encoding. Save it as UTF-8 with one line for each row."
        )
    source = _CsvSource(location, layout, options, is_multiline)

    # Python's parser saves a Spark job, but only where it gives the same rows as Spark's.
    parsers_agree = (
        has_balanced_quotes and dialect.escape == dialect.quote and (is_multiline or not has_line_breaks)
    )
    if parsers_agree and location.is_covered_by(head):
        type_counts = source.count_parsed_rows(rows)
    else:
        type_counts = source.count_all_rows()
    row_counts = _RowCounts.from_type_counts(type_counts)
    source.validate_rows(row_counts, type_counts)
    has_skipped_rows = source.log_skipped_rows(row_counts)
    counts_by_name = {name: type_counts[index] for index, name in enumerate(layout.names)}
    conversions = choose_conversions(counts_by_name, options, dialect.sep)
    if has_skipped_rows or layout.titles or layout.has_row_names or dialect.is_aligned:
        return apply_conversions(source.read_retained_rows(), conversions)
    return apply_conversions(source.read_native_types(conversions), conversions, skip_native=True)


def _parse_head(dialect: Dialect, text: str, is_complete: bool) -> tuple[list[list[str]], bool]:
    """Return the rows of `text`, and whether its quotes are balanced.

    An incomplete head without quotes is not parsed, since its rows could show no quoted line break.
    """
    rows: list[list[str]] = []
    try:
        if is_complete or dialect.quote in text:
            rows.extend(dialect.parse_rows(text, strict=True))
    except csv.Error as error:
        return rows, not is_complete and "end of data" in str(error)
    return rows, True


@dataclass(frozen=True)
class _RowCounts:
    """By row kind: the number of rows, the number of files (for data and headers), and an example."""

    rows: Counter[str]
    files: Counter[str]
    examples: dict[str, str]

    @classmethod
    def from_type_counts(cls, type_counts: TypeCounts) -> "_RowCounts":
        row_counts = cls(Counter(), Counter(), {})
        for count in type_counts.get(_ROW_KINDS_KEY, []):
            row_counts.rows[count.cell_type] += count.cell_count
            row_counts.files[count.cell_type] += count.distinct_count
            row_counts.examples[count.cell_type] = count.example
        return row_counts


@dataclass(frozen=True)
class _CsvSource:
    """The CSV files at `location`, which share one layout."""

    location: Location
    layout: CsvLayout
    options: TextOptions
    is_multiline: bool

    @cached_property
    def _classifier(self) -> RowClassifier:
        return RowClassifier(self.layout, self.options, self.is_multiline)

    def read_retained_rows(self) -> DataFrame:
        """Return the data rows, with every cell as a string."""
        is_retained = self._classifier.build_kind_column().isin(self._classifier.retained_kinds)
        return self._read_strings().where(is_retained).drop(RAGGED_ROW_COLUMN, _FILE_COLUMN)

    def read_native_types(self, conversions: dict[str, Conversion]) -> DataFrame:
        """Return all rows below the header. The reader applies the native conversions."""
        first_name = self.layout.names[0]
        # Spark logs a warning in every task if a name is not the header's, as for pandas' unnamed index.
        header_names = {first_name: ""} if self.layout.header[:1] == [""] else {}
        dtypes = {
            header_names.get(name, name): _NATIVE_TYPES[
                conversion.dtype if conversion.is_native else "string"
            ]
            for name, conversion in conversions.items()
        }
        frame = self._read_with_schema(dtypes, skip_header=bool(self.layout.header))
        return frame.toDF(first_name, *frame.columns[1:]) if header_names else frame

    def _read_with_schema(self, dtypes: dict[str, DataType], skip_header: bool) -> DataFrame:
        dialect = self.layout.dialect
        return self.location.spark.read.csv(
            self.location.get_spark_paths(),
            schema=StructType([StructField(name, dtype) for name, dtype in dtypes.items()]),
            sep=dialect.sep.replace("\\", "\\\\"),
            quote=dialect.quote,
            escape=dialect.escape,
            header=skip_header,
            encoding=self.options.encoding,
            multiLine=self.is_multiline,
            ignoreLeadingWhiteSpace=True,
            ignoreTrailingWhiteSpace=True,
            columnNameOfCorruptRecord=RAGGED_ROW_COLUMN,
            maxColumns=len(dtypes) + _MAX_EXTRA_COLUMNS,
        )

    def _read_strings(self) -> DataFrame:
        """Return every row's cells as strings, with `RAGGED_ROW_COLUMN` and `_FILE_COLUMN`."""
        names = [*self.layout.names, RAGGED_ROW_COLUMN]
        if self.layout.dialect.is_aligned:
            return self._read_aligned_strings(names)
        rows = self._read_with_schema(dict.fromkeys(names, StringType()), self.layout.is_header_positional)
        return rows.withColumn(_FILE_COLUMN, F.col("_metadata.file_path"))

    def _read_aligned_strings(self, names: list[str]) -> DataFrame:
        """Read whole lines, and parse them after collapsing each unquoted run of spaces."""
        dialect = self.layout.dialect
        lines = self.location.spark.read.csv(
            self.location.get_spark_paths(),
            schema=f"{_LINE_COLUMN} string",
            sep="\x1f\x1e",  # absent from text, so a line is one cell
            quote="",
            header=self.layout.is_header_positional,
            encoding=self.options.encoding,
        )
        cell_pattern = "[^ ]+"
        if dialect.quote:
            quote = re.escape(dialect.quote)
            escape = re.escape(dialect.escape)
            escape_sequence = f"{escape}[{quote}{escape}]"
            cell_pattern = f"{quote}(?:{escape_sequence}|[^{quote}])*+{quote}[^ ]*|{cell_pattern}"
        line = F.array_join(F.regexp_extract_all(_LINE_COLUMN, F.lit(cell_pattern), 0), " ")
        schema = ", ".join(f"{quote_identifier(name)} string" for name in names)
        parser_options = {
            "sep": " ",
            "quote": dialect.quote,
            "escape": dialect.escape,
            "columnNameOfCorruptRecord": RAGGED_ROW_COLUMN,
            "maxColumns": str(len(names) + _MAX_EXTRA_COLUMNS),
        }
        partition_columns = [get_column(name) for name in lines.columns if name != _LINE_COLUMN]
        # A generator keeps the optimizer from copying the parser into each column's expression.
        rows = F.inline(F.array(F.from_csv(line, schema, parser_options)))
        return lines.select(rows, *partition_columns, F.col("_metadata.file_path").alias(_FILE_COLUMN))

    def count_all_rows(self) -> TypeCounts:
        """Count the cell types and row kinds of all files, in one Spark pass."""
        rows = self._read_strings().select(
            self._classifier.build_kind_column().alias("kind"),
            self._classifier.build_cells_column().alias("cells"),
            F.substring(RAGGED_ROW_COLUMN, 1, EXCERPT_LENGTH).alias("excerpt"),
            F.col(_FILE_COLUMN).alias("file"),
        )
        kind = F.col("kind")
        example = F.when(kind.isin("data", "header"), F.col("file")).otherwise(F.col("excerpt"))
        retained_cells = F.when(kind.isin(self._classifier.retained_kinds), F.col("cells")).otherwise(
            F.array()
        )
        # The example precedes the cells, so its column index is `_ROW_KINDS_KEY`.
        values = F.posexplode(F.concat(F.array(example), retained_cells)).alias("position", "raw")
        position = F.col("position")
        cells = rows.select("kind", values).select(
            (position - 1).alias("column"), position, "raw", F.when(position == 0, kind).alias("preset_type")
        )
        return count_types_in_spark(cells, self.options.missing)

    def count_parsed_rows(self, rows: list[list[str]]) -> TypeCounts:
        """Count the cell types and row kinds of one small file's `rows`, on the driver."""
        if self.layout.is_header_positional:
            rows = rows[1:]
        width = len(self.layout.names)
        retained_kinds = self._classifier.retained_kinds
        rows_by_kind = defaultdict(list)
        cells: list[str] = []
        for row, kind in zip(rows, self._classifier.classify_rows(rows), strict=True):
            rows_by_kind[kind].append(row)
            if kind in retained_kinds:
                cells += row[:width] + [""] * (width - len(row))
        column_indices = np.arange(len(cells)) % width
        type_counts = count_types_on_driver(column_indices, cells, self.options.missing) if cells else {}
        type_counts[_ROW_KINDS_KEY] = [
            TypeCount(
                cell_type=kind,
                symbol="",
                is_padded=False,
                cell_count=len(kind_rows),
                distinct_count=1,
                normalized_distinct_count=1,
                example=self.layout.dialect.format_excerpt(kind_rows[0]),
            )
            for kind, kind_rows in rows_by_kind.items()
        ]
        return type_counts

    def validate_rows(self, counts: _RowCounts, type_counts: TypeCounts) -> None:
        """Raise if a row is malformed or is a row of totals, or if the files have different headers."""
        path = self.location.path
        has_searchable_header = self.layout.header and not self.layout.is_header_positional
        if has_searchable_header and counts.files["header"] < counts.files["data"]:
            raise SparkfsError(
                f"{self._find_file_without_header()} does not have the header of the first file in {path}. "
                "Give the files the same columns in the same order."
            )
        if counts.rows["open_quote"]:
            raise SparkfsError(
                f"A quote is not closed in the row {counts.examples['open_quote']!r} of {path}. Set the "
                "reading option multiline=true if cells contain line breaks, or quote='' to disable quoting."
            )
        if counts.rows["long"] and not counts.rows["data"] and not counts.rows["short"]:
            raise SparkfsError(
                f"Every row of {path}, such as {counts.examples['long']!r}, has more cells than the header "
                "has names. Add the missing names to the header, or set the reading options header=false and "
                "skip=1."
            )
        if counts.rows["long"] and self.options.ragged != "skip":
            raise self._build_ragged_error(counts, "long", "ragged=skip to skip them")
        if counts.rows["short"] and self.options.ragged == "refuse":
            raise self._build_ragged_error(counts, "short", "ragged=pad or ragged=skip")
        if 0 not in type_counts:
            raise SparkfsError(f"{path} has a header but no rows.")
        if self.options.comment is None:
            self._validate_no_totals(type_counts, counts.files["data"])

    def _build_ragged_error(self, counts: _RowCounts, kind: str, remedy: str) -> SparkfsError:
        return SparkfsError(
            f"{self.location.path} has {len(self.layout.names):,} columns, but {counts.rows[kind]:,} of its "
            f"rows, such as {counts.examples[kind]!r}, are too {kind}. Correct them, or set the reading "
            f"option {remedy}."
        )

    def _validate_no_totals(self, type_counts: TypeCounts, file_count: int) -> None:
        """Raise if a word such as Total is the first non-empty cell of a row, at most once per file."""
        for index in range(len(self.layout.names)):
            totals = [count for count in type_counts[index] if count.cell_type == "total"]
            if totals and all(count.cell_count <= file_count * count.distinct_count for count in totals):
                prefix = self.layout.dialect.sep * index + totals[0].example
                raise SparkfsError(
                    f"{self.location.path} has a row of totals. Set the reading option comment={prefix!r} "
                    "to skip it, or comment='' to keep it."
                )
            if not any(count.cell_type == "empty" for count in type_counts[index]):
                return

    def _find_file_without_header(self) -> str:
        has_header = F.max(self._classifier.build_kind_column() == "header").alias("has_header")
        files = self._read_strings().groupBy(_FILE_COLUMN).agg(has_header)
        return str(files.where("NOT has_header").head(1)[0][0])

    def log_skipped_rows(self, counts: _RowCounts) -> bool:
        """Warn about padded and skipped rows, and return whether any row is skipped."""
        path = self.location.path
        if self.options.ragged == "pad" and counts.rows["short"]:
            log.warning("Padded %d short rows of %s with missing values.", counts.rows["short"], path)
        skipped = [
            f"{counts.rows[kind]:,} {description}"
            for kind, description in _SKIPPED_KINDS.items()
            if counts.rows[kind] and kind not in self._classifier.retained_kinds
        ]
        repeated_header_count = counts.rows["header"] - counts.files["header"]
        if repeated_header_count > 0:
            skipped.append(f"{repeated_header_count:,} repeated header")
        if skipped:
            log.warning("Skipped rows of %s: %s.", path, ", ".join(skipped))
        titles = [title for title in self.layout.titles if any(title)]
        if titles and self.layout.header and self.options.skip is None:
            log.warning(
                "The header of %s is %r, below the title %r. To choose another, set the reading option skip.",
                path,
                self.layout.dialect.format_excerpt(self.layout.header),
                self.layout.dialect.format_excerpt(titles[-1]),
            )
        return bool(skipped)
