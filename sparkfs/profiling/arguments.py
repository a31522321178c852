"""Validate the arguments of the public functions, such as `sparkfs.profile`."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import ParamSpec, TypeVar

from sparkfs.errors import SparkfsError, build_unknown_name_error

P = ParamSpec("P")
R = TypeVar("R")

_ARGUMENTS_BY_PARAM = {
    "labelCol": "label",
    "inputCols": "features",
    "featuresCol": "features",
    "excludeCols": "exclude",
    "categoricalCols": "categorical",
    "positiveLabel": "positive",
    "weightCol": "weight",
    "specialValues": "special",
    "minBinShare": "min_bin_share",
    "groupCol": "by",
    "timeCol": "by",
}
_COLUMN_ARGUMENTS = ("label", "weight", "by")
_COLUMN_LIST_ARGUMENTS = ("features", "exclude", "categorical")


def validate_arguments(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` to reject unknown keywords and non-string columns, and to receive column lists."""
    signature = inspect.signature(function)

    @wraps(function)
    def call_validated(*args: P.args, **kwargs: P.kwargs) -> R:
        for name in kwargs:
            if name not in signature.parameters:
                description = f"{function.__name__}() argument"
                raise build_unknown_name_error(
                    description, name, signature.parameters, _ARGUMENTS_BY_PARAM.get(name)
                )
        bound_arguments = signature.bind(*args, **kwargs)
        for name, value in bound_arguments.arguments.items():
            if value is None and name != "label":
                continue
            if name in _COLUMN_ARGUMENTS:
                _validate_column_name(name, value)
            elif name in _COLUMN_LIST_ARGUMENTS:
                bound_arguments.arguments[name] = _parse_column_names(name, value)
        return function(*bound_arguments.args, **bound_arguments.kwargs)

    return call_validated


def _validate_column_name(argument: str, value: object) -> None:
    if isinstance(value, str):
        return
    message = f"{argument} must be the name of one column, but got {value!r}."
    if argument == "label" and isinstance(value, list | tuple):
        message += " Pass the label's name, and list the candidate columns in features."
    raise SparkfsError(message)


def _parse_column_names(argument: str, value: object) -> list[str]:
    if isinstance(value, str):
        return [value]
    # A Spark Column has an __iter__ method, which raises TypeError.
    try:
        names = list(value) if isinstance(value, Iterable) else [value]
    except TypeError:
        names = [value]
    for name in names:
        if not isinstance(name, str):
            raise SparkfsError(f"{argument} must be a list of column names, but it contains {name!r}.")
    return list(map(str, names))
