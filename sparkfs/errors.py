"""Exception classes, and helpers for the error messages that several packages share."""

from collections.abc import Iterable
from difflib import get_close_matches

MAX_COLUMNS = 100_000
#: Prefixes the message of a task failure after whose retries the driver switches to Spark's reader.
READ_FAILURE_MARKER = "[SPARKFS_PYARROW_READ_FAILED]"
_MAX_LISTED_NAMES = 24


class SparkfsError(ValueError):
    """Invalid input data or parameter values.

    The message is one line that names the cause and the remedy.

    Examples
    --------
    >>> try:
    ...     sparkfs.profile(spark.range(10).toDF("label"), "lable")
    ... except sparkfs.SparkfsError as error:
    ...     print(error)
    Unknown label column 'lable'. Did you mean 'label'?
    """


class DataChangedError(SparkfsError):
    """The data differs from the data of an earlier scan."""


def format_type_name(value: object) -> str:
    """Return the type name with its package, since pandas, Spark and pandas-on-Spark all have a DataFrame."""
    module = type(value).__module__
    package = "pyspark.pandas" if module.startswith("pyspark.pandas") else module.partition(".")[0]
    return f"{package}.{type(value).__name__}".removeprefix("builtins.")


def suggest_conversion(data: object) -> str:
    """Return a sentence that explains how to convert `data` to a Spark DataFrame."""
    if hasattr(type(data), "to_spark"):
        return "Convert it with data.to_spark()."
    if hasattr(type(data), "shape"):
        return "Convert a pandas table with spark.createDataFrame(table)."
    return "Read a path with sparkfs.read_frame(spark, path)."


def build_unknown_name_error(
    kind: str, name: object, valid_names: Iterable[str], synonym: str | None = None
) -> SparkfsError:
    """Build the error for an unknown `name`. It suggests `synonym` if valid, else the closest valid name."""
    by_lowercase = {option.lower(): option for option in valid_names}
    options = list(by_lowercase.values())
    query = synonym if synonym in options else name
    matches = get_close_matches(str(query).lower(), by_lowercase, n=1)
    if matches:
        return SparkfsError(f"Unknown {kind} {name!r}. Did you mean {by_lowercase[matches[0]]!r}?")
    listed = ", ".join(options[:_MAX_LISTED_NAMES])
    if len(options) > _MAX_LISTED_NAMES:
        listed += f" and {len(options) - _MAX_LISTED_NAMES:,} more"
    return SparkfsError(f"Unknown {kind} {name!r}. Choose from {listed}.")


def check_width(column_count: int, table_name: str) -> None:
    """Raise `SparkfsError` if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise SparkfsError(
            f"{table_name} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Pack them in a vector column, or a libsvm file."
        )
