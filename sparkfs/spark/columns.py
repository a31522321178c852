"""Add columns to a user's DataFrame. Names are compared case-insensitively, as in Spark."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any
from uuid import uuid4

from pyspark.sql import Column, DataFrame

from sparkfs.errors import SparkfsError
from sparkfs.spark.expressions import quote_identifier

MetadataByColumn = Mapping[str, dict[str, Any]]


def generate_temporary_name() -> str:
    """Return a unique column name that needs no quoting, as MLlib requires."""
    return f"sparkfs_{uuid4().hex[:12]}"


def validate_new_names(frame: DataFrame, names: Iterable[str], remedy: str) -> None:
    """Raise `SparkfsError` if one of `names` equals a column of `frame` or another of `names`."""
    existing_names = {name.lower() for name in frame.columns}
    new_names: dict[str, str] = {}  # by lowercase name
    for name in names:
        if name.lower() in existing_names:
            raise SparkfsError(f"The data already has a column {name!r}. {remedy}")
        if name.lower() in new_names:
            raise SparkfsError(
                f"The new columns {new_names[name.lower()]!r} and {name!r} would clash. Change one name."
            )
        new_names[name.lower()] = name


def validate_distinct_names(frame: DataFrame) -> None:
    """Raise `SparkfsError` if `frame` has duplicate column names, as it may after a join."""
    counts = Counter(map(str.lower, frame.columns))
    for name in frame.columns:
        if counts[name.lower()] > 1:
            raise SparkfsError(f"The data has more than one column {name!r}. Rename one, with toDF().")


def add_columns(
    frame: DataFrame, columns: Mapping[str, Column], metadata: MetadataByColumn | None
) -> DataFrame:
    """Add or replace `columns`, with their `metadata`, which `withColumns` drops on Spark Connect."""
    metadata = metadata or {}
    existing_names = frame.columns
    lowercase_names = {name.lower() for name in existing_names}
    replaces_any = any(name.lower() in lowercase_names for name in columns)
    aliases = {name: generate_temporary_name() if replaces_any else name for name in columns}
    aliased = [
        column.alias(aliases[name], metadata=metadata.get(name, {})) for name, column in columns.items()
    ]
    extended = frame.select("*", *aliased)
    if not replaces_any:
        return extended
    validate_distinct_names(frame)
    # Spark plans thousands of SQL strings much faster than thousands of Column objects.
    new_sqls = {name.lower(): f"{alias} AS {quote_identifier(name)}" for name, alias in aliases.items()}
    existing_sqls = [new_sqls.pop(name.lower(), quote_identifier(name)) for name in existing_names]
    return extended.selectExpr(*existing_sqls, *new_sqls.values())
