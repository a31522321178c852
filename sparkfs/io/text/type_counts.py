"""Count the cell types of each column: in Spark for large inputs, and on the driver for a small file."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkfs.io.text.cell_patterns import (
    CELL_PATTERNS,
    CODE_PATTERN,
    FAST_PATH_PATTERNS,
    FULL_WIDTH_CHARACTERS,
    HALF_WIDTH_CHARACTERS,
    IGNORABLE_PATTERN,
    NON_CODE_WORDS,
    SYMBOL_PATTERN,
    WHITESPACE,
    anchor_pattern,
)

SMALL_FILE_BYTES = 16 << 20
#: The number of characters of a cell or row that are kept as an example.
EXCERPT_LENGTH = 60
_DEFAULT_CELL_TYPE = "word"
_GROUP_KEYS = ["column", "cell_type", "symbol", "is_padded"]


class TypeCount(NamedTuple):
    """The statistics of one column's cells that have the same type, symbol and padding."""

    cell_type: str
    symbol: str  # a currency or percent sign, or the colon of a time of day
    is_padded: bool
    cell_count: int
    distinct_count: int
    normalized_distinct_count: int  # ignoring case, width and `IGNORABLE_PATTERN`
    example: str
    has_code: bool = False
    max_position: int = 0  # within a record


#: Keyed by column index (CSV) or name (JSON).
TypeCounts = dict[Any, list[TypeCount]]


class _CellRule(NamedTuple):
    """Matches the cells that equal one of `literals`, or else those that match `pattern`."""

    cell_type: str
    pattern: str = ""
    literals: Sequence[str] = ()

    def match_array(self, cells: pa.Array) -> np.ndarray:
        if self.literals:
            matches = pc.is_in(cells, pa.array(self.literals, pa.string()))
        else:
            matches = pc.match_substring_regex(cells, anchor_pattern(self.pattern))
        return matches.to_numpy(zero_copy_only=False)

    def match_column(self, cell: Column) -> Column:
        return cell.isin(*self.literals) if self.literals else cell.rlike(anchor_pattern(self.pattern))


def _build_cell_rules(missing_values: Sequence[str], patterns: Mapping[str, str]) -> list[_CellRule]:
    """Return the rules that both Arrow and Spark evaluate. The first that matches gives a cell's type."""
    rules = [_CellRule("declared", literals=missing_values)] if missing_values else []
    return rules + [_CellRule(cell_type, pattern) for cell_type, pattern in patterns.items()]


def classify_cells(cells: pa.Array, missing_values: Sequence[str]) -> pa.Array:
    """Return the type of each trimmed cell."""
    rules = _build_cell_rules(missing_values, CELL_PATTERNS)
    rule_indices = np.full(len(cells), len(rules), np.int8)
    unmatched = np.arange(len(cells))
    for rule_index, rule in enumerate(rules):
        is_match = rule.match_array(cells.take(unmatched))
        rule_indices[unmatched[is_match]] = rule_index
        unmatched = unmatched[~is_match]
    cell_types = [rule.cell_type for rule in rules] + [_DEFAULT_CELL_TYPE]
    return pa.array(cell_types).take(rule_indices)


def _build_type_column(cell: Column, rules: list[_CellRule]) -> Column:
    """Return the `preset_type` column if it is set, else the type of the first matching rule, else null."""
    preset_type = F.col("preset_type")
    cell_type = F.when(preset_type.isNotNull(), preset_type)
    for rule in rules:
        cell_type = cell_type.when(rule.match_column(cell), rule.cell_type)
    return cell_type


def count_types_on_driver(
    column_keys: Sequence[str] | np.ndarray, cells: Sequence[str], missing_values: Sequence[str]
) -> TypeCounts:
    """Count the types of `cells`. `column_keys` holds the column of each cell."""
    table = pa.table({"column": column_keys, "raw": pa.array(cells, pa.string())})
    distinct_cells = table.group_by(["column", "raw"]).aggregate([([], "count_all")])
    raw = distinct_cells["raw"].combine_chunks()
    trimmed = pc.utf8_trim(raw, WHITESPACE)
    cell_types = classify_cells(trimmed, missing_values)
    is_fast_path_type = pc.is_in(cell_types, pa.array(list(FAST_PATH_PATTERNS)))
    excerpts = pc.if_else(is_fast_path_type, "", pc.utf8_slice_codeunits(trimmed, 0, EXCERPT_LENGTH))
    symbols = pc.struct_field(pc.extract_regex(excerpts, f"(?P<symbol>{SYMBOL_PATTERN})"), [0])
    case_folded = pc.utf8_lower(pc.utf8_normalize(excerpts, "NFKC"))
    matches_code = pc.match_substring_regex(trimmed, anchor_pattern(CODE_PATTERN))
    properties = {
        "column": distinct_cells["column"],
        "cell_type": cell_types,
        "symbol": symbols.fill_null(""),
        "is_padded": pc.not_equal(raw, trimmed),
        "cell_count": distinct_cells["count_all"],
        "excerpt": excerpts,
        "normalized": pc.replace_substring_regex(case_folded, IGNORABLE_PATTERN, ""),
        "is_code": pc.and_not(matches_code, pc.is_in(trimmed, pa.array(NON_CODE_WORDS))),
    }
    aggregations = [
        ("cell_count", "sum"),
        ("excerpt", "count_distinct"),
        ("normalized", "count_distinct"),
        ("excerpt", "min"),
        ("is_code", "any"),
    ]
    counts = pa.table(properties).group_by(_GROUP_KEYS).aggregate(aggregations)
    field_names = [*_GROUP_KEYS, *(f"{name}_{function}" for name, function in aggregations)]
    return _group_by_column(zip(*(counts[name].to_pylist() for name in field_names), strict=True))


def count_types_in_spark(cells: DataFrame, missing_values: Sequence[str]) -> TypeCounts:
    """Count cell types in one pass over rows of `column`, `position`, `raw` and `preset_type`.

    A row with a `preset_type` describes the file rather than a cell, and its `raw` is an example.
    """
    preset_type = F.col("preset_type")
    raw = F.coalesce("raw", F.lit(""))
    trimmed = F.btrim(raw, F.lit(WHITESPACE))

    # Each cell is tested against the fast-path patterns only. The rest run once per remaining distinct text.
    fast_path_type = _build_type_column(raw, _build_cell_rules(missing_values, FAST_PATH_PATTERNS))
    is_long = (F.octet_length(raw) > EXCERPT_LENGTH) & (F.length(trimmed) > EXCERPT_LENGTH)
    # The last character identifies nested JSON, and the space makes the cell count as padded.
    abbreviated = F.concat(F.substring(trimmed, 1, EXCERPT_LENGTH), F.substring(trimmed, -1, 1), F.lit(" "))
    grouping_text = (
        F.when(preset_type.isin(*FAST_PATH_PATTERNS), "")
        .when(preset_type.isNull() & is_long, abbreviated)
        .otherwise(raw)
    )
    distinct_cells = (
        cells.withColumn("preset_type", fast_path_type)
        .groupBy("column", "preset_type", grouping_text.alias("raw"))
        .agg(F.count("*").alias("cell_count"), F.max("position").alias("position"))
    )

    cell_type = _build_type_column(trimmed, _build_cell_rules(missing_values, CELL_PATTERNS))
    properties = {
        "cell_type": cell_type.otherwise(_DEFAULT_CELL_TYPE),
        "symbol": F.regexp_extract(trimmed, SYMBOL_PATTERN, 0),
        "is_padded": raw != trimmed,
        "excerpt": trimmed,
    }
    case_folded = F.lower(F.translate("excerpt", FULL_WIDTH_CHARACTERS, HALF_WIDTH_CHARACTERS))
    counts = (
        distinct_cells.withColumns(properties)
        .groupBy(*_GROUP_KEYS)
        .agg(
            F.sum("cell_count"),
            F.count("*"),
            F.count_distinct(F.regexp_replace(case_folded, IGNORABLE_PATTERN, "")),
            F.min("excerpt"),
            F.max(trimmed.rlike(anchor_pattern(CODE_PATTERN)) & ~trimmed.isin(*NON_CODE_WORDS)),
            F.max("position"),
        )
    )
    return _group_by_column(counts.collect())


def _group_by_column(rows: Iterable[Sequence[Any]]) -> TypeCounts:
    counts_by_column = defaultdict(list)
    for column, *fields in rows:
        counts_by_column[column].append(TypeCount(*fields))
    return {column: sorted(counts) for column, counts in counts_by_column.items()}
