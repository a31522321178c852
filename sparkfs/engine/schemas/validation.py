"""Validate that a table's columns have the types and slot names that they had when a stage was fitted."""

from __future__ import annotations

import logging
from collections.abc import Iterable

from pyspark.sql.types import StructType

from sparkfs.aggregates.feature import Feature
from sparkfs.engine.schemas.features import Schema
from sparkfs.engine.schemas.slots import get_attribute_names, unqualify_slot_name
from sparkfs.errors import SparkfsError
from sparkfs.spark.expressions import UNTYPED

log = logging.getLogger(__name__)


class TransformSchema(Schema):
    """The schema of a table that a fitted stage transforms."""

    def __init__(self, struct: StructType) -> None:
        super().__init__(struct)
        self._slot_names: dict[str, dict[int, str]] = {}  # from the ML attributes, by vector column
        self._candidate_names: set[str] = set()

    def resolve_fitted_feature(self, fitted: Feature) -> Feature:
        """Return the column that holds the feature `fitted`. Raise `SparkfsError` if it is incompatible."""
        name = self._names_by_lowercase.get(fitted.column.lower(), [fitted.column])[0]
        actual = self.resolve_column(name, "input", allow_vector=True)
        if actual.dtype == "string" and fitted.dtype != "string" and self._fields[name].metadata.get(UNTYPED):
            actual = actual._replace(dtype=UNTYPED)
        if not _is_type_compatible(fitted, actual):
            expected = fitted.dtype if fitted.slot is None else "vector"
            is_raw_duration = (expected, actual.dtype) == ("duration", "bigint")
            remedy = "Read the file with sparkfs.read_frame" if is_raw_duration else "Cast it"
            raise SparkfsError(
                f"Column {name!r} is of type {actual.dtype}, but was {expected} when the stage was fitted. "
                f"{remedy}, or fit again."
            )
        if fitted.slot is not None:
            self._validate_slot(fitted, name)
        return actual

    def validate_slot_names(self, features: Iterable[Feature], candidate_names: Iterable[str]) -> None:
        """Validate the slots among `features`, given the names of all the candidates at fit time.

        Those names show whether a model of release 0.1.0 took its slot names from the ML attributes.
        """
        legacy_slots = [
            feature for feature in features if feature.slot is not None and feature.attribute_name is None
        ]
        if legacy_slots:
            self._candidate_names = set(candidate_names)
        for feature in legacy_slots:
            self.resolve_fitted_feature(feature)

    def _validate_slot(self, fitted: Feature, column: str) -> None:
        assert fitted.slot is not None
        if column not in self._slot_names:
            self._slot_names[column] = get_attribute_names(self._fields[column])
        names = self._slot_names[column]
        expected = fitted.attribute_name or unqualify_slot_name(fitted.column, fitted.name)
        actual = names.get(fitted.slot)
        if actual in (expected, fitted.attribute_name or fitted.name):
            return
        # Without an attribute name, a numeral is ambiguous: it may be an index, or from a vocabulary.
        if expected.isdigit() and not fitted.attribute_name:
            return
        for index, name in names.items():
            if name == expected:
                raise SparkfsError(
                    f"{expected!r} is slot {index:,} of {column!r}, but was slot {fitted.slot:,} when the "
                    "stage was fitted. Assemble the vector in the same order, or fit again."
                )
        # Spark resolves a VectorAssembler's inputs case-insensitively.
        if actual is None or actual.lower() == expected.lower() or fitted.attribute_name == "":
            return
        message = (
            f"Slot {fitted.slot:,} of {column!r} is named {actual!r}, but was {expected!r} when the stage "
            "was fitted."
        )
        if fitted.attribute_name or self._was_named_by_attributes(fitted, expected, names):
            raise SparkfsError(f"{message} Assemble the vector from the same inputs, or fit again.")
        if not _is_generated_name(actual):
            log.warning("%s Unless that name came from `vocabulary`, the vector has other inputs.", message)

    def _was_named_by_attributes(self, fitted: Feature, expected: str, names: dict[int, str]) -> bool:
        """Infer whether a slot name came from the ML attributes, which release 0.1.0 did not record."""
        assert fitted.slot is not None
        actual = names[fitted.slot]
        if expected in self._fields and expected not in actual and not _is_generated_name(actual):
            return True  # it is the input column of a VectorAssembler
        return any(
            f"{fitted.column}[{name}]" in self._candidate_names or name in self._candidate_names
            for name in names.values()
            if not name.isdigit()
        )


def _is_generated_name(name: str) -> bool:
    """Return whether MLlib derived `name` from an index, as in `3` or `counts_3`."""
    return name.rpartition("_")[2].isdigit()


def _is_type_compatible(fitted: Feature, actual: Feature) -> bool:
    if fitted.slot is not None or actual.kind == "vector":
        return fitted.slot is not None and actual.kind == "vector"
    if actual.dtype in ("void", UNTYPED):
        return True
    if fitted.is_high_precision_category:
        return actual.is_integer or (fitted.is_wide_decimal and actual.dtype.startswith("decimal"))
    return fitted.type_family == actual.type_family
