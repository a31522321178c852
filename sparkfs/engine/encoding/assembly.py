"""Assemble features into the vector that MLlib models take. All expressions run in the JVM."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from pyspark.ml.feature import HashingTF, VectorAssembler, VectorSlicer
from pyspark.ml.functions import array_to_vector, vector_to_array
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target_encoding import TargetEncoding
from sparkfs.engine.encoding.level_lookup import build_level_key_sql, join_lookup_table
from sparkfs.engine.schemas.slots import build_vector_metadata, get_slot_attributes
from sparkfs.engine.schemas.validation import TransformSchema
from sparkfs.errors import SparkfsError
from sparkfs.spark.columns import add_columns, generate_temporary_name
from sparkfs.spark.expressions import (
    build_array_literal,
    build_double_column,
    build_double_sql,
    build_is_finite_sql,
    build_string_literal,
    build_value_sql,
    get_column,
)


@dataclass(frozen=True)
class Encoding:
    """The mapping from features to the slots of a model's input vector.

    A missing, infinite or special number is replaced by the feature's mean. It is followed by an indicator of
    missing and infinite values if the feature is `incomplete`, and by one per `special_indicators` value.

    A categorical feature has a slot per level in `levels`, then a slot per output of its target encoding, if
    any, and last a missing indicator. Levels are strings or doubles, according to the feature's storage type.
    """

    features: list[Feature]
    means: dict[str, float]
    incomplete: list[str]
    levels: dict[str, list[Any]]
    special_values: dict[str, list[float]] = field(default_factory=dict)
    special_indicators: dict[str, list[float]] = field(default_factory=dict)  # a subset of `special_values`
    target_encodings: dict[str, TargetEncoding] = field(default_factory=dict)

    def to_state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the JSON values and the arrays to save."""
        meta: dict[str, Any] = {
            "features": self.features,
            "means": self.means,
            "incomplete": self.incomplete,
            "levels": self.levels,
            "special_values": self.special_values,
            "special_indicators": self.special_indicators,
            "target_encodings": {},
        }
        arrays: dict[str, np.ndarray] = {}
        for name, encoding in self.target_encodings.items():
            meta["target_encodings"][name] = {
                "bucket_count": encoding.bucket_count,
                "output_names": encoding.output_names,
            }
            arrays |= {f"target keys {name}": encoding.keys, f"target values {name}": encoding.values}
        return meta, arrays

    @classmethod
    def from_state(cls, meta: Mapping[str, Any], arrays: Mapping[str, Any]) -> Encoding:
        """Invert `to_state`. Format version 1 has no special values and no target encodings."""
        target_encodings = {
            name: TargetEncoding(
                fields["bucket_count"],
                fields["output_names"],
                arrays[f"target keys {name}"],
                arrays[f"target values {name}"],
            )
            for name, fields in meta.get("target_encodings", {}).items()
        }
        return cls(
            [Feature(*fields) for fields in meta["features"]],
            meta["means"],
            meta["incomplete"],
            meta["levels"],
            meta.get("special_values", {}),
            meta.get("special_indicators", {}),
            target_encodings,
        )

    def list_slot_names(self) -> list[list[str]]:
        """Return the slot names of each feature."""
        incomplete = set(self.incomplete)
        names_by_feature = []
        for feature in self.features:
            missing_indicator = f"{feature.name} is missing"
            if feature.is_categorical:
                names = [
                    f"{feature.name}={_format_level(level)}" for level in self.levels.get(feature.name, ())
                ]
                if feature.name in self.target_encodings:
                    output_names = self.target_encodings[feature.name].output_names
                    names += [f"{feature.name} {name}" for name in output_names]
                names.append(missing_indicator)
            else:
                names = [feature.name]
                if feature.name in incomplete:
                    names.append(missing_indicator)
                for value in self.special_indicators.get(feature.name, ()):
                    names.append(f"{feature.name}={_format_special_value(feature, value)}")
            names_by_feature.append(names)
        return names_by_feature

    def count_slots(self) -> list[int]:
        """Return the number of slots of each feature."""
        return [len(names) for names in self.list_slot_names()]

    def assemble_vector(
        self, frame: DataFrame, output_column: str, target_array_sqls: Mapping[str, str] | None = None
    ) -> DataFrame:
        """Add a vector of the features, in order, with named slots and only finite values.

        `target_array_sqls` has, by feature name, an array expression that replaces its target encoding.
        """
        builder = _VectorBuilder(self, TransformSchema(frame.schema), target_array_sqls or {})
        for feature in self.features:
            if feature.is_categorical:
                builder.add_categorical(feature)
            else:
                builder.add_numeric(feature)
        return builder.add_vector_column(frame, output_column)


class _VectorBuilder:
    """Collects the expression and the attribute type of each slot of an `Encoding`, in order."""

    def __init__(
        self, encoding: Encoding, schema: TransformSchema, target_array_sqls: Mapping[str, str]
    ) -> None:
        self._encoding = encoding
        self._schema = schema
        self._target_array_sqls = target_array_sqls
        self._incomplete = set(encoding.incomplete)
        self._temporary = _TemporaryColumns()
        self._attribute_types: list[str] = []
        self._slot_sqls: dict[int, str] = {}  # by output index
        # Slots that are copied in bulk, by input column and then by output index.
        self._copied_slots: dict[str, dict[int, Feature]] = defaultdict(dict)
        self._extracted_slots: dict[str, Column] = {}  # by temporary column
        self._lookups: list[tuple[str, TargetEncoding, str]] = []  # key SQL, table and output column

    def add_categorical(self, feature: Feature) -> None:
        value_sql = self._build_input_sql(feature, self._schema.resolve_fitted_feature(feature))
        is_text = feature.storage_type == "text"
        for level in self._encoding.levels.get(feature.name, ()):
            literal = build_string_literal(level) if is_text else f"double('{float(level)!r}')"
            self._add_slot("binary", f"if({value_sql} = {literal}, 1D, 0D)")

        target_encoding = self._encoding.target_encodings.get(feature.name)
        if target_encoding is not None:
            array_sql = self._target_array_sqls.get(feature.name)
            if array_sql is None:
                array_sql = self._temporary.generate_name()
                key_sql = build_level_key_sql(feature, value_sql, target_encoding.bucket_count)
                self._lookups.append((key_sql, target_encoding, array_sql))
            for index in range(len(target_encoding.output_names)):
                self._add_slot("numeric", f"{array_sql}[{index}]")

        is_missing_sql = f"{value_sql} is null" if is_text else f"{value_sql} is null or isnan({value_sql})"
        self._add_slot("binary", f"if({is_missing_sql}, 1D, 0D)")

    def add_numeric(self, feature: Feature) -> None:
        input_column = self._schema.resolve_fitted_feature(feature)
        special_values = self._encoding.special_values.get(feature.name, [])
        indicated_values = self._encoding.special_indicators.get(feature.name, [])
        is_incomplete = feature.name in self._incomplete
        is_copied = feature.slot is not None and not special_values
        if is_copied:
            self._copied_slots[feature.column][len(self._attribute_types)] = feature
            self._attribute_types.append("numeric")
            if not is_incomplete and not indicated_values:
                return

        value_sql = self._build_input_sql(feature, input_column)
        is_float32 = "float" in (feature.dtype, input_column.dtype)
        if not is_copied:
            is_ordinary_sql = build_is_finite_sql(value_sql)
            if special_values:
                is_ordinary_sql += f" and not {build_membership_sql(value_sql, special_values, is_float32)}"
            self._add_slot("numeric", f"if({is_ordinary_sql}, {value_sql}, {self._get_mean(feature)!r}D)")
        if is_incomplete:
            self._add_slot("binary", f"if({build_is_finite_sql(value_sql)}, 0D, 1D)")
        for value in indicated_values:
            self._add_slot("binary", f"if({build_membership_sql(value_sql, [value], is_float32)}, 1D, 0D)")

    def add_vector_column(self, frame: DataFrame, output_column: str) -> DataFrame:
        if self._extracted_slots:
            frame = frame.withColumns(self._extracted_slots)
        for key_sql, table, array_column in self._lookups:
            frame = join_lookup_table(frame, key_sql, table.keys, table.values, array_column)
        array_sql = f"cast(array({', '.join(self._slot_sqls.values())}) as array<double>)"
        vector = array_to_vector(F.expr(array_sql))
        if self._copied_slots or any(feature.is_categorical for feature in self._encoding.features):
            sized_vectors = [(vector, len(self._slot_sqls))] if self._slot_sqls else []
            output_indices = list(self._slot_sqls)
            for slots in self._copied_slots.values():
                means = {feature: self._get_mean(feature) for feature in slots.values()}
                frame, imputed = _impute_slots(frame, means, self._temporary)
                sized_vectors.append((imputed, len(slots)))
                output_indices += slots.keys()
            frame, vector = _concatenate_vectors(frame, sized_vectors, output_indices, self._temporary)
        names = chain.from_iterable(self._encoding.list_slot_names())
        attributes = [
            (attribute_type, {"name": name})
            for attribute_type, name in zip(self._attribute_types, names, strict=True)
        ]
        frame = add_columns(
            frame, {output_column: vector}, {output_column: build_vector_metadata(attributes)}
        )
        return frame.drop(*self._temporary.names)

    def _add_slot(self, attribute_type: str, sql: str) -> None:
        self._slot_sqls[len(self._attribute_types)] = sql
        self._attribute_types.append(attribute_type)

    def _build_input_sql(self, feature: Feature, input_column: Feature) -> str:
        """Return the SQL of the feature's raw value. A vector slot is extracted to a temporary column."""
        if feature.slot is not None:
            name = self._temporary.generate_name()
            self._extracted_slots[name] = build_double_column(feature)
            return name
        if feature.storage_type == "text":
            return build_value_sql(feature)
        return f"({build_double_sql(input_column)})"

    def _get_mean(self, feature: Feature) -> float:
        mean = float(self._encoding.means.get(feature.name, 0.0))
        return mean if math.isfinite(mean) else 0.0  # the mean of a column with no values is NaN


class _TemporaryColumns:
    """The names of intermediate columns, which are dropped after the output has been added."""

    def __init__(self) -> None:
        self.names: list[str] = []

    def generate_name(self) -> str:
        self.names.append(generate_temporary_name())
        return self.names[-1]


def build_membership_sql(value_sql: str, constants: Sequence[float], is_float32: bool = False) -> str:
    """Build the predicate that a double equals one of `constants`, at single precision if `is_float32`."""
    sql_type = "float" if is_float32 else "double"
    # Adding 0 converts -0.0 to 0.0, which a long IN list would distinguish.
    literals = ", ".join(f"{sql_type}({float(constant) + 0.0!r}D)" for constant in constants)
    return f"({sql_type}({value_sql} + 0D) in ({literals}))"


def slice_vector(frame: DataFrame, features: Sequence[Feature]) -> DataFrame:
    """Reduce a vector column to the slots in `features`, which keep their order, names and types."""
    features = sorted(features, key=lambda feature: feature.slot or 0)
    schema = TransformSchema(frame.schema)
    [name] = {schema.resolve_fitted_feature(feature).column for feature in features}
    input_attributes = {
        fields["idx"]: (attribute_type, fields)
        for attribute_type, group in get_slot_attributes(frame.schema[name]).items()
        for fields in group
    }
    attributes = []
    for feature in features:
        attribute_type, fields = input_attributes.get(feature.slot, ("numeric", {}))
        attributes.append((attribute_type, {"name": feature.name, **fields}))
    temporary = _TemporaryColumns()
    frame, vector = _select_slots(frame, features, temporary)
    vector = F.when(get_column(name).isNotNull(), vector)
    return add_columns(frame, {name: vector}, {name: build_vector_metadata(attributes)}).drop(
        *temporary.names
    )


def _format_level(level: Any) -> str:
    return repr(float(level)).removesuffix(".0") if isinstance(level, float) else str(level)


def _format_special_value(feature: Feature, value: float) -> str:
    if feature.dtype == "float":
        return str(np.float32(value)).removesuffix(".0")
    return _format_level(float(value))


def _select_slots(
    frame: DataFrame, features: Sequence[Feature], temporary: _TemporaryColumns
) -> tuple[DataFrame, Column]:
    """Return slots of one vector column as a vector, which is zero where the column is null."""
    name = features[0].column
    indices = [feature.slot or 0 for feature in features]
    size = frame.select(get_column(name)).schema[0].metadata.get("ml_attr", {}).get("num_attrs", math.inf)
    if max(indices) >= size:
        raise SparkfsError(
            f"Column {name!r} has {size:,} slots, but slot {max(indices):,} was selected. "
            "Pass the vectors that the selector was fitted on."
        )
    empty_column, zero_column, non_null_column, sliced_column = (temporary.generate_name() for _ in range(4))
    # VectorSlicer fails on null. Hashing an empty array is the only portable way to get a sparse zero vector.
    frame = frame.withColumn(empty_column, F.expr("cast(array() as array<string>)"))
    frame = HashingTF(inputCol=empty_column, outputCol=zero_column, numFeatures=max(indices) + 1).transform(
        frame
    )
    frame = frame.withColumn(non_null_column, F.coalesce(get_column(name), F.col(zero_column)))
    frame = VectorSlicer(inputCol=non_null_column, outputCol=sliced_column, indices=indices).transform(frame)
    return frame, F.col(sliced_column)


def _impute_slots(
    frame: DataFrame, means: dict[Feature, float], temporary: _TemporaryColumns
) -> tuple[DataFrame, Column]:
    """Return slots of one vector column, with `means` for non-finite values. Other rows stay sparse."""
    features = list(means)
    frame, vector = _select_slots(frame, features, temporary)
    mean_array = F.expr(build_array_literal(means.values(), "double"))
    imputed = F.zip_with(
        vector_to_array(vector), mean_array, lambda x, mean: F.when(F.abs(x) < math.inf, x).otherwise(mean)
    )
    has_non_finite = F.exists(F.unwrap_udt(vector)["values"], lambda x: F.abs(x) >= math.inf)
    return frame, (
        F.when(get_column(features[0].column).isNull(), array_to_vector(mean_array))
        .when(has_non_finite, array_to_vector(imputed))
        .otherwise(vector)
    )


def _concatenate_vectors(
    frame: DataFrame,
    sized_vectors: list[tuple[Column, int]],
    output_indices: list[int],
    temporary: _TemporaryColumns,
) -> tuple[DataFrame, Column]:
    """Concatenate vectors, sparsely where that is smaller, and move slot `i` to `output_indices[i]`."""
    input_columns = [temporary.generate_name() for _ in sized_vectors]
    # With the sizes declared, VectorAssembler does not read a row to infer them.
    aliased = [
        vector.alias(name, metadata={"ml_attr": {"num_attrs": size}})
        for name, (vector, size) in zip(input_columns, sized_vectors, strict=True)
    ]
    assembled_column = temporary.generate_name()
    assembler = VectorAssembler(inputCols=input_columns, outputCol=assembled_column)
    frame = assembler.transform(frame.select("*", *aliased))
    if output_indices == sorted(output_indices):
        return frame, F.col(assembled_column)
    ordered_column = temporary.generate_name()
    order = np.argsort(output_indices).tolist()
    frame = VectorSlicer(inputCol=assembled_column, outputCol=ordered_column, indices=order).transform(frame)
    return frame, F.col(ordered_column)
