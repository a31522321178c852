"""Parse the partition values in `name=value` directories, where Python and Spark parse them identically."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import Any
from urllib.parse import unquote

from sparkfs.io.parquet.tasks.arrays import NeedsSparkReader

_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"
#: By Spark type, the pattern of a canonical value and its parser. Spark accepts more, such as `7d` for 7.0,
#: and decodes each escaped byte as one character, which matches UTF-8 only for ASCII.
_PARSERS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "string": (r"([^%]|%[0-7][0-9A-Fa-f])+", unquote),
    "int": (r"-?[0-9]+", int),
    "bigint": (r"-?[0-9]+", int),
    "double": (r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?", float),
    "date": (r"[0-9]{4}-[0-9]{2}-[0-9]{2}", date.fromisoformat),
}


def parse_partitions(
    paths: Sequence[str], dtypes: Mapping[str, str], stored_names: Collection[str]
) -> list[dict[str, Any]]:
    """Return the values of the partition columns for each path, or raise `NeedsSparkReader`.

    `dtypes` is the table's schema according to Spark, and `stored_names` are the columns in the files.
    """
    segments = {directory: _split_segments(directory) for directory in map(os.path.dirname, paths)}
    keys = {key.lower() for pairs in segments.values() for key, _ in pairs}
    names = [name for name in dtypes if name.lower() in keys]
    overlap = {name.lower() for name in stored_names} & {name.lower() for name in names}
    if overlap:
        raise NeedsSparkReader(f"{min(overlap)!r} is both a stored column and a partition key")
    values = {
        directory: {name: _parse_value(directory, pairs, name, dtypes[name]) for name in names}
        for directory, pairs in segments.items()
    }
    return [values[os.path.dirname(path)] for path in paths]


def _split_segments(directory: str) -> list[tuple[str, str]]:
    parts = (segment.partition("=") for segment in directory.split("/"))
    return [(unquote(key), value) for key, separator, value in parts if separator]


def _parse_value(directory: str, segments: list[tuple[str, str]], name: str, dtype: str) -> Any:
    values = [value for key, value in segments if key.lower() == name.lower()]
    if len(values) == 1 and dtype in _PARSERS:
        if values[0] == _NULL_VALUE:
            return None
        pattern, parse = _PARSERS[dtype]
        if re.fullmatch(pattern, values[0]):
            with suppress(ValueError):
                return parse(values[0])
    raise NeedsSparkReader(f"{directory} has no canonical {dtype} value for the partition column {name!r}")
