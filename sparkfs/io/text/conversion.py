"""Infer each column's type from its cell type counts, and build the SQL that converts its text."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import NamedTuple

from pyspark.sql import DataFrame

from sparkfs.errors import SparkfsError
from sparkfs.io.text.cell_patterns import (
    CELL_PATTERNS,
    DATE_PATTERNS,
    DAYS_AND_TIME_PATTERN,
    GROUP_SEPARATORS,
    MINUS_SIGNS,
    MISSING_TYPES,
    MONTHS,
    NUMBER_TYPES,
    UNIT_SYMBOLS,
    WHITESPACE,
    anchor_pattern,
)
from sparkfs.io.text.options import TextOptions
from sparkfs.io.text.type_counts import TypeCount
from sparkfs.spark.columns import add_columns
from sparkfs.spark.expressions import DURATION, UNTYPED, build_string_literal, get_column, quote_identifier

log = logging.getLogger(__name__)

_DECIMAL_POINT_TYPES = {"decimal", "formatted_decimal"}
_AMBIGUOUS_POINT_TYPES = {"point_or_thousands", "formatted_point_or_thousands"}
_FRACTIONAL_TYPES = _DECIMAL_POINT_TYPES | _AMBIGUOUS_POINT_TYPES | {"comma_decimal", "comma_or_thousands"}
_CODE_TYPES = {"zero_led", "long_digits"}
_NATIVE_NUMBER_TYPES = {"empty", "integer", "decimal", "point_or_thousands"}  # Spark's reader parses these
#: With this many valid cells per invalid cell, a column is rejected rather than read as text.
_MIN_VALID_RATIO = 9
_MAX_DISTINCT_PLACEHOLDERS = 3
_MAX_DISTINCT_MEASUREMENTS = 20
_MAX_LEVELS_FOR_SIMILARITY_WARNING = 100
_DEFAULT_MAX_YEAR = 2068  # POSIX's rule for two-digit years


class Conversion(NamedTuple):
    """A column's Spark type, and the SQL that converts its text to that type."""

    dtype: str
    sql: str
    is_native: bool = False  # Spark's CSV reader gives the same result without `sql`
    is_empty: bool = False


class _TextColumn(NamedTuple):
    name: str
    counts: list[TypeCount]

    def select_counts(self, cell_types: Collection[str]) -> list[TypeCount]:
        return [count for count in self.counts if count.cell_type in cell_types]

    def select_other_counts(self, cell_types: Iterable[str] = ()) -> list[TypeCount]:
        """Return the counts of the cells that are neither missing nor of one of `cell_types`."""
        excluded_types = MISSING_TYPES.union(cell_types)
        return [count for count in self.counts if count.cell_type not in excluded_types]

    def count_cells(self, cell_types: Collection[str]) -> int:
        return _sum_cells(self.select_counts(cell_types))

    def has_majority(self, cell_types: Collection[str]) -> bool:
        return self.count_cells(cell_types) > _sum_cells(self.select_other_counts(cell_types))

    def has_only_unpadded(self, cell_types: Collection[str]) -> bool:
        return all(count.cell_type in cell_types and not count.is_padded for count in self.counts)


def _sum_cells(counts: Iterable[TypeCount]) -> int:
    return sum(count.cell_count for count in counts)


def choose_conversions(
    type_counts: Mapping[str, list[TypeCount]], options: TextOptions, sep: str = ","
) -> dict[str, Conversion]:
    """Return the conversion of every column, or raise for the first needed column that is ambiguous."""
    columns = [_TextColumn(name, counts) for name, counts in type_counts.items()]
    kinds = dict.fromkeys(type_counts, "text")
    file_decimal_marks: set[str] = set()
    file_date_orders: set[str] = set()
    for column in columns:
        if column.name.lower() not in options.text_columns:
            with _suppress_unless_needed(column, options):
                kinds[column.name] = _infer_kind(column, options)
        if kinds[column.name] == "number":
            file_decimal_marks |= _find_decimal_marks(column)
        elif kinds[column.name] == "date":
            file_date_orders |= _find_date_orders(column)

    conversions = {}
    for column in columns:
        name = column.name
        cell = _build_cell_sql(column, options)
        with _suppress_unless_needed(column, options):
            match kinds[name]:
                case "number":
                    decimal_mark = _resolve_decimal_mark(column, options, file_decimal_marks, sep)
                    conversions[name] = _build_number_conversion(column, cell, decimal_mark)
                case "date":
                    order = _resolve_date_order(column, options, file_date_orders)
                    max_year = _resolve_max_year(column, options)
                    conversions[name] = _build_date_conversion(column, cell, order, max_year)
                case "duration":
                    conversions[name] = _build_duration_conversion(cell)
                case "boolean":
                    conversions[name] = Conversion("boolean", f"try_cast({cell} AS boolean)")
        if name not in conversions:
            conversions[name] = _build_text_conversion(column, cell)
    return conversions


def _suppress_unless_needed(column: _TextColumn, options: TextOptions) -> AbstractContextManager[None]:
    return nullcontext() if options.is_needed(column.name) else suppress(SparkfsError)


def apply_conversions(
    frame: DataFrame, conversions: Mapping[str, Conversion], skip_native: bool = False
) -> DataFrame:
    """Convert the columns of `frame`. Set `skip_native` if the reader has converted the native ones."""
    sql_by_name = {
        name: f"{conversion.sql} AS {quote_identifier(name)}"
        for name, conversion in conversions.items()
        if not (skip_native and conversion.is_native)
    }
    if sql_by_name:
        frame = frame.selectExpr(*(sql_by_name.get(name, quote_identifier(name)) for name in frame.columns))
    empty_columns = {
        name: get_column(name) for name, conversion in conversions.items() if conversion.is_empty
    }
    if not empty_columns:
        return frame
    return add_columns(frame, empty_columns, {name: {UNTYPED: True} for name in empty_columns})


def _infer_kind(column: _TextColumn, options: TextOptions) -> str:
    """Return "boolean", "date", "duration", "number" or "text", or raise if a few cells are invalid."""
    if column.count_cells({"boolean"}) and not column.select_other_counts({"boolean"}):
        return "boolean"
    if column.name.lower() in options.class_columns and column.has_majority({"measurement"}):
        return "text"  # such as 10.1 Farming
    duration_types = {"duration", "clock"} if column.count_cells({"duration"}) else set()
    for kind, cell_types in (("date", set(DATE_PATTERNS)), ("duration", duration_types)):
        valid_count = column.count_cells(cell_types)
        if valid_count:
            invalid = column.select_other_counts(cell_types)
            if not invalid:
                return kind
            if valid_count >= _MIN_VALID_RATIO * _sum_cells(invalid):
                raise _build_invalid_cell_error(column, f"{kind}s", invalid)
    if (
        column.count_cells(_CODE_TYPES)
        and not column.count_cells(_FRACTIONAL_TYPES)
        and options.zeros == "code"
    ):
        if options.is_needed(column.name):
            log.warning(
                "Column %r contains codes such as %r, so it is read as text. "
                "For numbers, set the reading option zeros=number.",
                column.name,
                column.select_counts(_CODE_TYPES)[0].example,
            )
        return "text"
    if column.count_cells(NUMBER_TYPES):
        invalid = column.select_other_counts(NUMBER_TYPES)
        if not invalid:
            return "number"
        if _is_probably_numeric(column, invalid):
            raise _build_invalid_cell_error(column, "numbers", invalid)
    _validate_no_measurements(column)
    return "text"


def _is_probably_numeric(column: _TextColumn, invalid: list[TypeCount]) -> bool:
    """Distinguish numbers with `invalid` cells from labels that are partly numerals, like ticket numbers."""
    number_count = column.count_cells(NUMBER_TYPES)
    fractional_count = column.count_cells(_FRACTIONAL_TYPES)
    invalid_count = _sum_cells(invalid)
    if number_count >= _MIN_VALID_RATIO * invalid_count or fractional_count >= invalid_count:
        return True
    are_placeholders = sum(count.distinct_count for count in invalid) <= _MAX_DISTINCT_PLACEHOLDERS
    are_measurements = invalid_count == column.count_cells({"measurement"})
    return (are_placeholders or are_measurements) and (number_count >= invalid_count or fractional_count > 0)


def _validate_no_measurements(column: _TextColumn) -> None:
    """Raise if the cells are quantities such as 12.5 kg, $3M or <5, which must not become categories."""
    measurements = column.select_counts({"measurement"})
    distinct_count = sum(count.distinct_count for count in measurements)
    if distinct_count > _MAX_DISTINCT_MEASUREMENTS and column.has_majority(NUMBER_TYPES | {"measurement"}):
        raise SparkfsError(
            f"Column {column.name!r} holds numbers with a unit or other characters, such as "
            f"{measurements[0].example!r}. Write them as plain numbers, or declare the column categorical."
        )


def _build_invalid_cell_error(column: _TextColumn, expected: str, invalid: list[TypeCount]) -> SparkfsError:
    cell_count = _sum_cells(invalid)
    example = invalid[0].example
    description = repr(example) if cell_count == 1 else f"{cell_count:,} cells such as {example!r}"
    return SparkfsError(
        f"Column {column.name!r} holds {expected}, but also {description}. Correct the file, set the reading "
        f"option missing={example!r}, or declare the column categorical."
    )


def _build_cell_sql(column: _TextColumn, options: TextOptions) -> str:
    """Return the SQL of the trimmed cell, which is null for the declared missing values."""
    cell = quote_identifier(column.name)
    if any(count.is_padded for count in column.counts):
        cell = f"btrim({cell}, {build_string_literal(WHITESPACE)})"
    if column.count_cells({"declared"}):
        cell = f"IF({cell} IN ({', '.join(map(build_string_literal, options.missing))}), NULL, {cell})"
    return cell


def _build_match_sql(cell: str, pattern: str) -> str:
    return f"{cell} RLIKE {build_string_literal(pattern)}"


def _build_replace_sql(cell: str, pattern: str, replacement: str = "") -> str:
    return f"regexp_replace({cell}, {build_string_literal(pattern)}, {build_string_literal(replacement)})"


def _build_text_conversion(column: _TextColumn, cell: str) -> Conversion:
    word_counts = column.select_counts({"word", "measurement"})
    if any(
        count.normalized_distinct_count < count.distinct_count <= _MAX_LEVELS_FOR_SIMILARITY_WARNING
        for count in word_counts
    ):
        log.warning(
            "Column %r has values that differ only in case, width, spaces, accents or punctuation. "
            "Each is a separate level.",
            column.name,
        )
    missing_types = {"empty", "null"}
    if not any(count.has_code for count in word_counts):  # among codes such as EU or APAC, NA is a level
        missing_types.add("na")
    patterns = list(
        dict.fromkeys(CELL_PATTERNS[count.cell_type] for count in column.select_counts(missing_types))
    )
    is_native = cell == quote_identifier(column.name) and not any(patterns)
    if patterns:
        cell = f"IF({_build_match_sql(cell, anchor_pattern('|'.join(patterns)))}, NULL, {cell})"
    return Conversion(
        "string", cell, is_native, is_empty=column.has_only_unpadded({*missing_types, "declared"})
    )


def _find_decimal_marks(column: _TextColumn) -> set[str]:
    """Return the decimal marks of the cells in which the mark is unambiguous."""
    counts = column.select_counts({*_DECIMAL_POINT_TYPES, "comma_decimal"})
    return {"." if count.cell_type in _DECIMAL_POINT_TYPES else "," for count in counts}


def _resolve_decimal_mark(column: _TextColumn, options: TextOptions, file_marks: set[str], sep: str) -> str:
    """Return the decimal mark that the column's cells imply or, failing that, the file's other columns."""
    marks = _find_decimal_marks(column)
    if options.decimal:
        marks.add(options.decimal)
    if len(marks) > 1:
        comma_counts = column.select_counts({"comma_decimal"})
        if comma_counts:
            raise _build_invalid_cell_error(column, "numbers with a decimal point", comma_counts)
        raise SparkfsError(f"Column {column.name!r} has decimal points, but the option decimal is ','.")
    if marks:
        return marks.pop()
    ambiguous = column.select_counts({"comma_or_thousands"}) + column.select_counts(_AMBIGUOUS_POINT_TYPES)
    if not ambiguous or file_marks == {"."}:
        return "."
    if not file_marks and sep != ";" and ambiguous[0].cell_type in _AMBIGUOUS_POINT_TYPES:
        return "."
    if file_marks == {","} and sep != ",":
        return ","
    raise SparkfsError(
        f"Column {column.name!r} holds {ambiguous[0].example!r}, which may have a decimal mark or a "
        "thousands separator. Set the reading option decimal=. or decimal=, to specify the decimal mark."
    )


def _build_number_conversion(column: _TextColumn, cell: str, decimal_mark: str) -> Conversion:
    counts_by_unit = {count.symbol: count for count in column.select_counts(NUMBER_TYPES)}
    units = counts_by_unit.keys()
    if len(units - {""}) > 1 or {"", "%"} <= units:
        raise _build_invalid_cell_error(column, "numbers in one unit", [counts_by_unit[max(units)]])
    dtype = "double" if column.count_cells(_FRACTIONAL_TYPES | {"infinity", "long_digits"}) else "bigint"
    if decimal_mark == "." and column.has_only_unpadded(_NATIVE_NUMBER_TYPES):
        return Conversion(dtype, f"try_cast({cell} AS {dtype})", is_native=True)
    if column.count_cells({"infinity"}):
        cell = _build_replace_sql(cell, '"')
    formatted_types = NUMBER_TYPES - _NATIVE_NUMBER_TYPES - _CODE_TYPES - {"infinity"}
    if decimal_mark == "," or column.count_cells(formatted_types):
        thousands_separator = "," if decimal_mark == "." else "."
        cell = _build_replace_sql(cell, f"[{UNIT_SYMBOLS}{GROUP_SEPARATORS}{thousands_separator}]")
        cell = _build_replace_sql(cell, f"^[({MINUS_SIGNS}]([^)]*)[)]?$|^(.+)-$", "-$1$2")
        cell = f"replace({cell}, ',', '.')"
    number = f"try_cast({cell} AS {dtype})"
    if dtype == "double" and column.count_cells({"null"}):
        number = f"nanvl({number}, NULL)"
    return Conversion(dtype, number)


def _build_duration_conversion(cell: str) -> Conversion:
    """Parse Spark's format, Python's (in which the sign applies to the days only), or a bare time."""

    def cast_to_duration(text: str) -> str:
        return f"try_cast({text} AS {DURATION})"

    python_pattern = anchor_pattern(DAYS_AND_TIME_PATTERN)
    days = cast_to_duration(_build_replace_sql(cell, python_pattern, "$1 0:0:0"))
    time = cast_to_duration(_build_replace_sql(cell, python_pattern, "0 $2"))
    bare_time = cast_to_duration(f"'0 ' || {cell}")
    return Conversion(DURATION, f"coalesce({cast_to_duration(cell)}, {days} + {time}, {bare_time})")


def _find_date_orders(column: _TextColumn) -> set[str]:
    return {count.cell_type for count in column.select_counts({"dmy", "mdy"})}


def _resolve_date_order(column: _TextColumn, options: TextOptions, file_orders: set[str]) -> str:
    """Return "dmy" or "mdy", as the column's cells imply or, failing that, the file's other columns."""
    if options.dates:
        return options.dates
    ambiguous = column.select_counts({"dmy_or_mdy"})
    orders = _find_date_orders(column) or file_orders
    if not ambiguous or len(orders) == 1:
        return min(orders, default="dmy")
    raise SparkfsError(
        f"Column {column.name!r} holds {ambiguous[0].example!r}, which may start with the day or the month. "
        "Set the reading option dates=dmy or dates=mdy."
    )


def _resolve_max_year(column: _TextColumn, options: TextOptions) -> int:
    """Return the latest year that two digits can mean, with a warning if the default applies to `column`."""
    if options.max_year is not None:
        return options.max_year
    examples = [count.example for count in column.select_counts(DATE_PATTERNS)]
    two_digit_examples = [example for example in examples if not re.search(r"^\S*\d{4}| \d{4}", example)]
    if two_digit_examples and options.is_needed(column.name):
        log.warning(
            "Column %r has two-digit years, as in %r, which are read as %d to %d. "
            "Set the reading option max_year to the latest year that they can mean.",
            column.name,
            two_digit_examples[0],
            _DEFAULT_MAX_YEAR - 99,
            _DEFAULT_MAX_YEAR,
        )
    return _DEFAULT_MAX_YEAR


def _build_iso_date_sql(column: _TextColumn, cell: str, order: str, max_year: int) -> str:
    """Rewrite dates in ISO 8601, since parsing by pattern depends on the session's settings."""
    cell_types = [cell_type for cell_type in DATE_PATTERNS if column.count_cells({cell_type})]
    for cell_type in cell_types:
        field_order = order if cell_type == "dmy_or_mdy" else cell_type
        year, month, day = (field_order.index(field) + 1 for field in "ymd")
        # The leading @ keeps a rewritten date from matching a later pattern.
        cell = _build_replace_sql(
            cell, anchor_pattern(DATE_PATTERNS[cell_type]), f"@${year}-${month}-${day}$4"
        )
    if any(cell_type.endswith("named") for cell_type in cell_types):
        for month, month_name in enumerate(MONTHS, start=1):
            cell = _build_replace_sql(cell, f"(?i)-{month_name}[a-z]*-", f"-{month}-")
    century, max_short_year = divmod(max_year, 100)
    recent_years = "|".join(f"{short_year:02}" for short_year in range(max_short_year + 1))
    cell = _build_replace_sql(cell, f"^@({recent_years})-", f"{century}$1-")
    cell = _build_replace_sql(cell, "^@([0-9]{2})-", f"{century - 1}$1-")
    return _build_replace_sql(cell, "^@")


def _build_date_conversion(column: _TextColumn, cell: str, order: str, max_year: int) -> Conversion:
    iso = _build_iso_date_sql(column, cell, order, max_year)
    has_time = any(count.symbol == ":" for count in column.select_counts(DATE_PATTERNS))
    if has_time:
        iso = _build_replace_sql(iso, "(?i) 12(:.*?) ?[ap]m$", " 0$1")
        iso = _build_replace_sql(iso, "(?i) ?[ap]m$")
        iso = _build_replace_sql(iso, "([ T][0-9]+:[0-9]+)( ?[-+ZU])", "$1:00$2")  # a zone follows seconds
        pm_offset = f"IF({_build_match_sql(cell, '(?i)pm$')}, INTERVAL 12 HOURS, INTERVAL 0 HOURS)"
        value = f"try_cast({iso} AS timestamp) + {pm_offset}"
    else:
        value = f"try_cast({iso} AS date)"
    message = build_string_literal(f"Column {column.name!r} holds an invalid date: ")
    is_date = _build_match_sql(cell, "[1-9]")
    sql = f"IF({is_date}, coalesce({value}, raise_error({message} || {cell})), NULL)"
    return Conversion("timestamp" if has_time else "date", sql)
