"""Resolve which columns and vector slots of a schema are features, and of what kind."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pyspark.sql.types import (
    DayTimeIntervalType,
    DecimalType,
    NumericType,
    StringType,
    StructField,
    StructType,
)

from sparkfs.aggregates.feature import Feature, Kind
from sparkfs.engine.schemas.slots import (
    assign_slot_names,
    get_attribute_names,
    get_slot_attributes,
    unqualify_slot_name,
)
from sparkfs.errors import SparkfsError, build_unknown_name_error, check_width
from sparkfs.spark.expressions import CATEGORICAL, DOUBLE_DIGITS, PARQUET_TYPE

_KIND_BY_DTYPE: dict[str, Kind] = {
    "string": "categorical",
    "boolean": "boolean",
    "date": "date",
    "timestamp": "timestamp",
    "timestamp_ntz": "timestamp",
    "vector": "vector",
    "void": "numeric",
}
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_REMEDY_BY_TYPE = {
    "array": "; pyspark.ml.functions.array_to_vector makes a vector of it",
    "struct": "; select its fields",
    "yearmonthinterval": "; cast it to an integer",
}


@dataclass
class FeatureSet:
    """The candidate features. A vector feature represents all its slots except its `excluded_slots`."""

    features: list[Feature]
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by column
    slot_names: dict[str, dict[int, str]] = field(default_factory=dict)  # by vector column
    #: By vector column: the slots that the user excluded, or that are separate entries in `features`.
    excluded_slots: dict[str, list[int]] = field(default_factory=dict)
    #: As `slot_names`, but the unmodified names in the ML attributes.
    attribute_names: dict[str, dict[int, str]] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(feature.column for feature in self.features))

    def get_slot(self, column: str, slot: int) -> Feature:
        [name] = self.get_slot_names(column, [slot])
        attribute_name = None
        if column in self.attribute_names:
            attribute_name = self.attribute_names[column].get(slot, "")
        return Feature(name, column, slot=slot, attribute_name=attribute_name)

    def get_slot_names(self, column: str, slots: Iterable[int]) -> list[str]:
        names = self.slot_names[column]
        return [names.get(slot) or f"{column}[{slot}]" for slot in slots]

    def find_feature(self, name: str) -> Feature | None:
        """Return the scalar feature or vector slot called `name`. A slot's index is not range-checked.

        A slot is also found as `column[index]`, and by its name with or without its column if that is unique.
        """
        if name in self._scalars_by_name:
            return self._scalars_by_name[name]
        if name in self._slots_by_name:
            return self.get_slot(*self._slots_by_name[name])
        indexed = re.fullmatch(r"(.*)\[(\d+)\]", name, re.DOTALL)
        if indexed and indexed[1] in self.slot_names:
            return self.get_slot(indexed[1], int(indexed[2]))
        matches = self.find_by_alias(name)
        return matches[0] if len(matches) == 1 else None

    def find_by_alias(self, name: str) -> list[Feature]:
        """Return the slots whose feature name is `name` with the column added or removed."""
        matches = []
        for column in self.slot_names:
            unqualified = unqualify_slot_name(column, name)
            aliases = [f"{column}[{name}]", f"{column}['{name}']"] if unqualified == name else [unqualified]
            for alias in aliases:
                if alias in self._slots_by_name:
                    alias_column, slot = self._slots_by_name[alias]
                    if alias_column == column:
                        matches.append(self.get_slot(column, slot))
        return matches

    def resolve_name(self, name: str) -> str:
        """Return the feature name that `name` is an alias of, or `name` itself."""
        feature = None if name in self.slot_names or name in self.skipped else self.find_feature(name)
        return name if feature is None else feature.name

    @cached_property
    def _scalars_by_name(self) -> dict[str, Feature]:
        return {feature.name: feature for feature in self.features if feature.kind != "vector"}

    @cached_property
    def _slots_by_name(self) -> dict[str, tuple[str, int]]:
        return {
            name: (column, slot) for column, names in self.slot_names.items() for slot, name in names.items()
        }


class Schema:
    """A table's Spark schema. `vocabulary` gives slot names by vector column, and overrides ML attributes."""

    def __init__(self, struct: StructType, vocabulary: Mapping[str, Sequence[str]] | None = None) -> None:
        check_width(len(struct), "The table")
        self._fields = {column.name: column for column in struct}
        self._names_by_lowercase = defaultdict(list)
        for column in struct:
            self._names_by_lowercase[column.name.lower()].append(column.name)
        self._vocabulary = dict(vocabulary or {})
        for name in self._vocabulary:
            if self.resolve_column(name, "vocabulary", allow_vector=True).kind != "vector":
                raise SparkfsError(f"The vocabulary is for {name!r}, which is not a vector column.")

    def resolve_column(self, name: str, role: str, allow_vector: bool = False) -> Feature:
        """Return the column `name` as a feature. `role`, such as "label", is used in error messages."""
        if name not in self._fields:
            raise build_unknown_name_error(f"{role} column", name, self._fields)
        feature = self._build_feature(name)
        if feature is None or (feature.kind == "vector" and not allow_vector):
            type_name = self._get_parquet_type(name) or self._fields[name].dataType.simpleString()
            raise SparkfsError(
                f"The {role} column {name!r} is of type {type_name}. Cast it to a number or to text."
            )
        return feature

    def is_nominal(self, name: str) -> bool:
        """Return whether ML metadata marks a column as categorical, as StringIndexer's does."""
        return self._get_attribute_type(name) in ("nominal", "binary")

    def is_numeric(self, name: str) -> bool:
        """Return whether ML metadata marks a column as continuous."""
        return self._get_attribute_type(name) == "numeric"

    def add_required_names(self, features: Sequence[str] | None, required: Sequence[str]) -> list[str] | None:
        """Append the `required` names to `features`, except those of slots of a vector in `features`.

        Such a name would otherwise add the slot's source column too.
        """
        if features is None:
            return None
        slots = self._index_slots([name for name in features if name in self._fields], is_explicit=False)
        return [*features, *(name for name in required if self._find_slot(slots, name) is None)]

    def resolve_features(
        self,
        features: Iterable[str] | None = None,
        exclude: Iterable[str] = (),
        categorical: Iterable[str] = (),
        roles: Iterable[str] = (),
        configured: Sequence[str] = (),
    ) -> FeatureSet:
        """Resolve names of columns and slots. If `features` is None, every usable column is a candidate.

        `roles` names the label, the weight and similar columns. `configured` names the features that have
        individual settings, such as their own bins.
        """
        roles = set(roles)
        exclude = set(exclude)
        categorical = set(categorical)
        is_explicit = features is not None
        names = list(dict.fromkeys(self._fields if features is None else features))
        for name in names:
            if is_explicit and name in roles:
                raise SparkfsError(
                    f"Column {name!r} is the label or has another role, so it can't be a feature too."
                )
        names = [name for name in names if name not in roles and name not in exclude]

        slots = self._index_slots(names, is_explicit)
        # The value is None for a column. VectorAssembler names a slot after its source column, which is often
        # still in the table, so a setting applies to both.
        slots_by_name = {
            name: self._find_slot(slots, name) or self._resolve_slot(slots, name)
            for name in (*exclude, *categorical, *configured)
        }
        slots_by_name |= {name: self._resolve_slot(slots, name) for name in names}

        feature_set = FeatureSet([], slot_names=slots.slot_names, attribute_names=slots.attribute_names)
        requested = {*categorical, *configured}
        for name in names:
            if not is_explicit and _PANDAS_INDEX.fullmatch(name):
                feature_set.skipped[name] = (
                    "it is the index that pandas saved; name it as a feature to use it"
                )
                continue
            feature = slots_by_name[name] or self._build_feature(name)
            if feature is not None and (is_explicit or name in requested or not self._get_parquet_type(name)):
                feature_set.features.append(feature)
            elif is_explicit:
                raise SparkfsError(f"Can't use {name!r} as a feature: {self._explain_skip(name)}.")
            else:
                feature_set.skipped[name] = self._explain_skip(name)
        if not feature_set.features:
            raise SparkfsError(
                "There are no features: every column is excluded, has another role or can't be scored."
            )

        categorical |= self._separate_slots(feature_set, slots_by_name, exclude, categorical)
        categorical |= {slot.name for name, slot in slots_by_name.items() if slot and name in categorical}
        feature_set.features = [
            feature._replace(kind="categorical") if feature.name in categorical else feature
            for feature in dict.fromkeys(feature_set.features)
        ]
        return feature_set

    def _separate_slots(
        self,
        feature_set: FeatureSet,
        slots_by_name: Mapping[str, Feature | None],
        exclude: set[str],
        categorical: set[str],
    ) -> set[str]:
        """Remove nominal and individually named slots from their vectors, and add them as separate features.

        Slots in `exclude` are only removed. Return the names of the nominal slots.
        """
        nominal_names: set[str] = set()
        for vector in [feature for feature in feature_set.features if feature.kind == "vector"]:
            if vector.name in categorical:
                raise SparkfsError(
                    f"{vector.name!r} is a vector column. Name its categorical slots one by one."
                )
            names_by_slot = {}
            for attribute in get_slot_attributes(self._fields[vector.name]).get("nominal", []):
                nominal_slot = feature_set.get_slot(vector.name, attribute["idx"])
                names_by_slot[nominal_slot] = nominal_slot.name
                nominal_names.add(nominal_slot.name)
            for name, slot in slots_by_name.items():
                if slot is not None and slot.column == vector.name:
                    names_by_slot[slot] = name
            feature_set.excluded_slots[vector.name] = sorted(
                slot.slot for slot in names_by_slot if slot.slot is not None
            )
            feature_set.features += [slot for slot, name in names_by_slot.items() if name not in exclude]
        return nominal_names

    def _get_parquet_type(self, name: str) -> str | None:
        """Return the column's type in its Parquet file, if Spark has no equivalent."""
        return (self._fields[name].metadata or {}).get(PARQUET_TYPE)

    def _get_attribute_type(self, name: str) -> str | None:
        metadata = self._fields[name].metadata or {}
        if "ml_attr" in metadata:
            return str(metadata["ml_attr"].get("type", "numeric"))
        return "nominal" if metadata.get(CATEGORICAL) else None

    def _explain_skip(self, name: str) -> str:
        parquet_type = self._get_parquet_type(name)
        if parquet_type:
            remedy = "name it as a feature to use it" if self._build_feature(name) else "write it as a double"
            return f"Spark has no equivalent of its Parquet type {parquet_type}; {remedy}"
        type_name = self._fields[name].dataType.typeName()
        return f"a column of type {type_name} can't be scored{_REMEDY_BY_TYPE.get(type_name, '')}"

    def _build_feature(self, name: str) -> Feature | None:
        """Return the column `name` as a feature, or None if its type is unsupported."""
        duplicates = self._names_by_lowercase[name.lower()]
        if len(duplicates) > 1:
            raise SparkfsError(
                f"Spark can't tell the columns {duplicates[0]!r} and {duplicates[1]!r} apart. "
                "Rename one, with toDF()."
            )
        data_type = self._fields[name].dataType
        is_string = isinstance(data_type, StringType) or data_type.typeName() in ("char", "varchar")
        dtype = "string" if is_string else data_type.simpleString()
        if isinstance(data_type, DayTimeIntervalType):
            return Feature(name, name, "numeric", "duration")
        if isinstance(data_type, NumericType):
            kind: Kind = "categorical" if self._get_attribute_type(name) == "nominal" else "numeric"
            return Feature(name, name, kind, dtype, is_wide_decimal=_is_wide_decimal(data_type))
        return Feature(name, name, _KIND_BY_DTYPE[dtype], dtype) if dtype in _KIND_BY_DTYPE else None

    def _find_slot(self, slots: FeatureSet, name: str) -> Feature | None:
        """Return the slot called `name`. A column's name matches only a slot's exact name, not an alias."""
        slot = slots.find_feature(name)
        if slot is not None and slot.name != name and name in self._fields:
            return None
        return slot

    def _resolve_slot(self, slots: FeatureSet, name: str) -> Feature | None:
        """Return the slot called `name`, or None for a column. Raise `SparkfsError` if it is neither."""
        if name in self._fields:
            return None
        slot = slots.find_feature(name)
        if slot is not None:
            return slot
        matches = slots.find_by_alias(name)
        if matches:
            options = " or ".join(repr(match.name) for match in matches)
            raise SparkfsError(f"The slot name {name!r} is ambiguous. Use {options}.")
        slot_names = [slot_name for names in slots.slot_names.values() for slot_name in names.values()]
        raise build_unknown_name_error("column", name, [*self._fields, *slot_names])

    def _index_slots(self, names: list[str], is_explicit: bool) -> FeatureSet:
        """Return a set with no features that resolves the slot names of the vectors among `names`.

        If the user listed `names` and one is not a column, the set covers every vector of the table.
        """
        requested = set(names)
        requested_columns = requested & self._fields.keys()
        includes_slots = is_explicit and requested != requested_columns
        vectors = [
            column
            for name, column in self._fields.items()
            if _is_vector(column) and (includes_slots or name in requested)
        ]
        slot_names = assign_slot_names(vectors, self._vocabulary, requested_columns, self._fields)
        attribute_names = {vector.name: get_attribute_names(vector) for vector in vectors}
        return FeatureSet([], slot_names=slot_names, attribute_names=attribute_names)


def _is_wide_decimal(data_type: NumericType) -> bool:
    return isinstance(data_type, DecimalType) and data_type.scale > 0 and data_type.precision > DOUBLE_DIGITS


def _is_vector(column: StructField) -> bool:
    return column.dataType.typeName() == "vectorudt"
