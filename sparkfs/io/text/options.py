"""The reading options of CSV and JSON files."""

import codecs
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any

from sparkfs.errors import SparkfsError, build_unknown_name_error
from sparkfs.io.locations import FileHead

_SPARK_OPTION_ALIASES = {"delimiter": "sep", "nullvalue": "missing", "charset": "encoding"}
# Maps Python's canonical name of an encoding to the only name that Spark 4 accepts.
_SPARK_ENCODINGS = {
    "iso8859-1": "iso-8859-1",
    "ascii": "us-ascii",
    "utf-8": "utf-8",
    "utf-8-sig": "utf-8",
    "utf-16": "utf-16",
    "utf-16-le": "utf-16le",
    "utf-16-be": "utf-16be",
}
_ROLE_FIELDS = ("text_columns", "class_columns", "is_needed")
_CHOICES = {
    "decimal": (".", ","),
    "dates": ("dmy", "mdy"),
    "zeros": ("code", "number"),
    "ragged": ("refuse", "pad", "skip"),
}


@dataclass(frozen=True)
class TextOptions:
    """The options of `read_frame` for CSV and JSON. One that is None is detected from the file."""

    sep: str | None = None
    quote: str | None = None
    escape: str | None = None
    header: bool | None = None
    skip: int | None = None
    comment: str | None = None
    multiline: bool | None = None
    ragged: str = "refuse"
    encoding: str = "utf-8"
    missing: tuple[str, ...] = ()
    decimal: str | None = None
    dates: str | None = None
    zeros: str = "code"
    max_year: int | None = None
    # The `_ROLE_FIELDS` come from the columns' roles, and are not options.
    text_columns: Collection[str] = ()  # in lower case
    class_columns: Collection[str] = ()  # classification labels, in lower case
    is_needed: Callable[[str], bool] = lambda name: True

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> "TextOptions":
        """Validate and convert `options`, whose values may be strings from a command line."""
        names = [field.name for field in fields(cls) if field.name not in _ROLE_FIELDS]
        values = {}
        for key, value in options.items():
            name = _SPARK_OPTION_ALIASES.get(str(key).lower(), str(key).lower())
            if name == "inferschema":  # an option of Spark's reader; here types are always inferred
                continue
            if name not in names:
                raise build_unknown_name_error("reading option", key, names)
            values[name] = _parse_option(name, value)
        return cls(**values)

    def decode_head(self, head: FileHead) -> str:
        """Return the text of `head`, which may end in the middle of a character."""
        decoder = codecs.getincrementaldecoder(self.encoding)()
        try:
            return decoder.decode(head.data, head.is_complete).lstrip("\ufeff")
        except UnicodeError as error:
            raise SparkfsError(
                f"{head.path} is not {self.encoding} text. Save it as UTF-8, or set the reading option "
                "encoding, such as encoding=windows-1252 or encoding=utf-16."
            ) from error


def _parse_option(name: str, value: Any) -> Any:
    if name == "missing":
        cells = value if isinstance(value, list | tuple) else [value]
        return tuple(str(cell).strip() for cell in cells)
    text = str(value)
    if name in ("header", "multiline"):
        _validate_option(text.lower() in ("true", "false"), name, "true or false", value)
        return text.lower() == "true"
    if name == "skip":
        _validate_option(text.isdecimal(), name, "a number of rows", value)
        return int(text)
    if name == "max_year":
        _validate_option(
            text.isdecimal() and 1100 <= int(text) <= 9999, name, "a year from 1100 to 9999", value
        )
        return int(text)
    if name in ("sep", "quote", "escape"):
        text = "\t" if text in ("tab", "\\t") else text
        _validate_option(len(text) == 1 or (name == "quote" and not text), name, "one character", value)
    if name in _CHOICES:
        _validate_option(text in _CHOICES[name], name, " or ".join(map(repr, _CHOICES[name])), value)
    if name == "encoding":
        try:
            "".encode(text)
        except LookupError as error:
            raise build_unknown_name_error("encoding", text, ["utf-8", "iso-8859-1", "utf-16"]) from error
        return _SPARK_ENCODINGS.get(codecs.lookup(text).name, text)
    return text


def _validate_option(is_valid: bool, name: str, expected: str, value: Any) -> None:
    if not is_valid:
        raise SparkfsError(f"The reading option {name} must be {expected}, not {value!r}.")
