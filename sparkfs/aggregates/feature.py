"""A feature's name, type and location in a row."""

from typing import Literal, NamedTuple

Kind = Literal["numeric", "boolean", "date", "timestamp", "categorical", "vector"]
StorageType = Literal["number", "text", "vector"]
_NARROW_INTEGER_TYPES = ("tinyint", "smallint", "int")  # a double represents all their values exactly
_NON_NUMERIC_FAMILIES = ("string", "date", "timestamp", "duration")


class Feature(NamedTuple):
    """A column, or one slot of a vector column. The kind "vector" denotes all of a column's slots.

    Saved files store a feature as a list, so the order of the fields must not change.
    """

    name: str
    column: str
    kind: Kind = "numeric"
    dtype: str = "double"  # Spark's name for the type; "double" for a slot, "duration" for an interval
    slot: int | None = None
    #: A slot's name in the ML attributes at fit time, or "" if it had none. Release 0.1.0 saved no value.
    attribute_name: str | None = None
    #: A decimal with a fraction and more digits than a double holds. Release 0.1.0 saved no value.
    is_wide_decimal: bool = False

    @property
    def is_categorical(self) -> bool:
        return self.kind == "categorical"

    @property
    def is_integer(self) -> bool:
        """Whether the type is an integer type or a decimal with scale 0."""
        return self.dtype in (*_NARROW_INTEGER_TYPES, "bigint") or self.dtype.endswith(",0)")

    @property
    def is_high_precision_category(self) -> bool:
        """Whether this is a categorical bigint or decimal, whose levels could collide as doubles."""
        return self.is_categorical and self.exceeds_double_precision

    @property
    def exceeds_double_precision(self) -> bool:
        """Whether the type may hold distinct values that round to the same double."""
        return self.is_wide_decimal or (self.is_integer and self.dtype not in _NARROW_INTEGER_TYPES)

    @property
    def type_family(self) -> str:
        """The group of types whose values have the same unit as this feature's."""
        return next((family for family in _NON_NUMERIC_FAMILIES if self.dtype.startswith(family)), "number")

    @property
    def storage_type(self) -> StorageType:
        """How a `Batch` stores the column."""
        if self.kind == "vector" or self.slot is not None:
            return "vector"
        return "text" if self.dtype == "string" or self.is_high_precision_category else "number"
