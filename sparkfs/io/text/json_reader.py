"""Read JSON Lines, or an array of records, with the same type inference as for CSV cells."""

import json
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StringType, StructField, StructType

from sparkfs.errors import SparkfsError, check_width
from sparkfs.io.locations import Location
from sparkfs.io.text.conversion import apply_conversions, choose_conversions
from sparkfs.io.text.options import TextOptions
from sparkfs.io.text.type_counts import (
    EXCERPT_LENGTH,
    SMALL_FILE_BYTES,
    TypeCounts,
    count_types_in_spark,
    count_types_on_driver,
)

_MALFORMED_KEY = "\0"  # the key in `TypeCounts` of the lines that are not records
_EXPECTED_STRUCTURE = "JSON must be one object on each line, or one array of objects"


def read_json(location: Location, options: TextOptions) -> DataFrame:
    """Read records. A column of numbers is numeric even if they are quoted, or mixed with "n/a"."""
    if options.encoding != "utf-8":
        raise SparkfsError(f"JSON is read as UTF-8 only, not encoding={options.encoding}. Convert the file.")
    head = location.read_first_head(SMALL_FILE_BYTES)
    text = options.decode_head(head)
    is_multiline = options.multiline
    if is_multiline is None:
        first_line = text.lstrip().partition("\n")[0].strip()
        is_multiline = first_line.startswith("[") and not first_line.endswith("]")
    if location.is_covered_by(head):
        type_counts = _count_text_values(text, is_multiline, options, head.path)
    else:
        type_counts = _count_file_values(location, is_multiline, options)
    _validate_keys(type_counts, location.path)

    reader = location.spark.read.options(multiLine=is_multiline, mode="FAILFAST")
    dtypes: dict[str, DataType] = dict.fromkeys(type_counts, StringType())
    nested_keys = {
        key for key, counts in type_counts.items() if any(count.cell_type == "nested" for count in counts)
    }
    if nested_keys:  # only Spark's own inference describes arrays and objects
        inferred_schema = reader.json(location.get_spark_paths()).schema
        dtypes.update({field.name: field.dataType for field in inferred_schema if field.name in nested_keys})
        is_one_record = all(sum(count.cell_count for count in counts) == 1 for counts in type_counts.values())
        if is_one_record and all("struct<" in dtype.simpleString() for dtype in dtypes.values()):
            raise SparkfsError(
                f"{location.path} is one object that contains the whole table. {_EXPECTED_STRUCTURE}, as "
                "pandas writes with orient='records'."
            )
    scalar_counts = {key: counts for key, counts in type_counts.items() if dtypes[key] == StringType()}
    conversions = choose_conversions(scalar_counts, options)
    schema = StructType([StructField(key, dtype) for key, dtype in dtypes.items()])
    return apply_conversions(reader.json(location.get_spark_paths(), schema=schema), conversions)


def _count_text_values(text: str, is_multiline: bool, options: TextOptions, file: str) -> TypeCounts:
    """Count the value types of each key in `text`, on the driver."""
    keys: list[str] = []
    cells: list[str] = []
    max_positions: dict[str, int] = {}
    documents = [text] if is_multiline else text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
    for line_index, document in enumerate(documents):
        try:
            parsed = decoder.decode(document) if document.strip() else []
        except json.JSONDecodeError as error:
            raise SparkfsError(
                f"Line {line_index + error.lineno:,} of {file} is not a record ({error.msg}). "
                f"{_EXPECTED_STRUCTURE}."
            ) from error
        except RecursionError as error:
            raise SparkfsError(f"{file} is nested too deeply to be a table.") from error
        records = parsed if isinstance(parsed, list) else [parsed]
        for record in records:
            if not isinstance(record, dict):
                raise SparkfsError(
                    f"Line {line_index + 1:,} of {file} is not a record. {_EXPECTED_STRUCTURE}."
                )
            keys.extend(record)
            cells.extend(map(_format_cell, record.values()))
            for position, key in enumerate(record):
                if position > max_positions.get(key, -1):
                    max_positions[key] = position
    type_counts = count_types_on_driver(keys, cells, options.missing) if keys else {}
    return _sort_keys(type_counts, max_positions)


def _sort_keys(type_counts: TypeCounts, max_positions: dict[str, int]) -> TypeCounts:
    """Sort by each key's largest position in any record, since an absent key shifts the later ones."""
    return {key: type_counts[key] for key in sorted(type_counts, key=lambda key: (max_positions[key], key))}


def _format_cell(value: Any) -> str:
    if isinstance(value, list | dict):
        return "[]"
    return "" if value is None else str(value).encode(errors="replace").decode()


def _count_file_values(location: Location, is_multiline: bool, options: TextOptions) -> TypeCounts:
    """Count the value types of each key in the files at `location`, in one Spark pass."""
    raw_documents = location.spark.read.text(location.get_spark_paths(), wholetext=is_multiline)
    documents = raw_documents.select(F.regexp_replace("value", "^[\\s\ufeff]+", "").alias("text"))
    text = F.col("text")
    # Spark parses a line's first value and ignores the rest. Inside brackets, the rest is detected.
    is_array = text.startswith("[")
    array_text = F.when(is_array, text).otherwise(F.concat(F.lit("["), text, F.lit("]")))
    parsed_array = F.from_json(array_text, "array<map<string,string>>", {"allowSingleQuotes": "false"})
    parsed_documents = documents.where(text != "").select(text, parsed_array.alias("records"))

    records = F.col("records")
    is_malformed = records.isNull() | (~is_array & (F.size(records) != 1))
    error_records = F.array(F.create_map(F.lit(_MALFORMED_KEY), F.substring(text, 1, EXCERPT_LENGTH)))
    cells = (
        parsed_documents.select(
            F.explode(F.when(is_malformed, error_records).otherwise(records)).alias("record")
        )
        .select(F.posexplode("record").alias("position", "column", "raw"))
        .withColumn("preset_type", F.when(F.col("column") == _MALFORMED_KEY, "malformed"))
    )
    type_counts = count_types_in_spark(cells, options.missing)
    if _MALFORMED_KEY in type_counts:
        example = type_counts[_MALFORMED_KEY][0].example
        raise SparkfsError(f"{example!r} in {location.path} is not a record. {_EXPECTED_STRUCTURE}.")
    max_positions = {key: max(count.max_position for count in counts) for key, counts in type_counts.items()}
    return _sort_keys(type_counts, max_positions)


def _validate_keys(type_counts: TypeCounts, path: str) -> None:
    if not type_counts:
        raise SparkfsError(f"{path} contains no records.")
    check_width(len(type_counts), path)
    keys_by_lowercase: dict[str, str] = {}
    for key in type_counts:
        first_key = keys_by_lowercase.setdefault(key.lower(), key)
        if first_key != key:
            raise SparkfsError(
                f"{path} has the keys {first_key!r} and {key!r}, but Spark's column names are "
                "case-insensitive. Rename one."
            )
