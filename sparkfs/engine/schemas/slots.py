"""Read and write the ML attributes of vector columns, and give each slot a unique feature name."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pyspark.sql.types import StructField

SlotAttribute = tuple[str, dict[str, Any]]  # a slot's attribute type and fields

#: VectorAssembler and `outputCol` join a column's name and its level with these.
_COLUMN_SEPARATORS = ("_", "=", " is missing")


def get_slot_attributes(field: StructField) -> dict[str, list[dict[str, Any]]]:
    """Return a vector column's ML attributes, grouped under "numeric", "binary" and "nominal"."""
    return (field.metadata or {}).get("ml_attr", {}).get("attrs", {})


def get_attribute_names(field: StructField) -> dict[int, str]:
    """Return the names in a vector column's ML attributes, by slot index."""
    groups = get_slot_attributes(field).values()
    return {slot["idx"]: slot["name"] for group in groups for slot in group if "name" in slot}


def build_vector_metadata(attributes: Sequence[SlotAttribute]) -> dict[str, Any]:
    groups = defaultdict(list)
    for index, (attribute_type, fields) in enumerate(attributes):
        groups[attribute_type].append({**fields, "idx": index})
    return {"ml_attr": {"attrs": groups, "num_attrs": len(attributes)}}


def build_numeric_vector_metadata(names: Sequence[str]) -> dict[str, Any]:
    return build_vector_metadata([("numeric", {"name": name}) for name in names])


def assign_slot_names(
    vectors: Sequence[StructField],
    vocabulary: Mapping[str, Sequence[str]],
    candidate_columns: Collection[str],
    table_columns: Collection[str],
) -> dict[str, dict[int, str]]:
    """Return feature names by vector column and slot index.

    A name comes from `vocabulary`, else from the ML attributes. It is qualified as `column[name]` if it is a
    one-hot level, or if another vector or one of `candidate_columns` has the same name.
    """
    names_by_column = {}
    for field in vectors:
        if field.name in vocabulary:
            names_by_column[field.name] = dict(enumerate(map(str, vocabulary[field.name])))
        else:
            names_by_column[field.name] = get_attribute_names(field)
    vector_counts = Counter(name for names in names_by_column.values() for name in set(names.values()))
    shared_names = {name for name, count in vector_counts.items() if count > 1}
    used_names = set(candidate_columns)
    for field in vectors:
        names = names_by_column[field.name]
        is_one_hot = field.name not in vocabulary and _is_one_hot(field, shared_names, table_columns)
        for index, name in names.items():
            if is_one_hot or name in shared_names or name in used_names:
                qualified = qualify_slot_name(field.name, index, name)
                names[index] = f"{field.name}[{index}]" if qualified in used_names else qualified
            used_names.add(names[index])
    return names_by_column


def qualify_slot_name(column: str, index: int, name: str) -> str:
    """Quote a numeral that differs from `index`, since `column[3]` always means slot 3.

    >>> qualify_slot_name("plan", 0, "basic"), qualify_slot_name("plan", 0, "3")
    ('plan[basic]', "plan['3']")
    """
    return f"{column}[{name!r}]" if name.isdigit() and name != str(index) else f"{column}[{name}]"


def unqualify_slot_name(column: str, name: str) -> str:
    """Invert `qualify_slot_name`. A name that is not qualified is returned unchanged."""
    if not (name.startswith(f"{column}[") and name.endswith("]")):
        return name
    inner = name[len(column) + 1 : -1]
    is_quoted_numeral = inner[1:-1].isdigit() and inner[0] == inner[-1] == "'"
    return inner[1:-1] if is_quoted_numeral else inner


def _is_one_hot(field: StructField, shared_names: set[str], table_columns: Collection[str]) -> bool:
    """Return whether the slots are named by level alone, as OneHotEncoder names them."""
    attribute_types = {
        attribute_type for attribute_type, slots in get_slot_attributes(field).items() if slots
    }
    if attribute_types != {"binary"}:
        return False
    for name in get_attribute_names(field).values():
        includes_column = name in table_columns or any(separator in name for separator in _COLUMN_SEPARATORS)
        if name in shared_names or not includes_column:
            return True
    return False
