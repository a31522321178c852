"""The saved format of a profile: JSON for its settings, and Arrow tables for its summaries.

Every key, column and archive member is named explicitly here, since released files depend on those names.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.hashing import DistinctSketch
from sparkfs.aggregates.rows import ROW_COUNT, SQUARES, WEIGHT, CountLayout, StratifiedRows
from sparkfs.aggregates.target import Target
from sparkfs.aggregates.univariate.level_sample import LevelSample
from sparkfs.aggregates.univariate.levels import LevelSummary
from sparkfs.aggregates.univariate.moments import FIELD_COUNT, Moments
from sparkfs.aggregates.univariate.numeric import NumberSummary
from sparkfs.aggregates.univariate.slots import SlotSummaries
from sparkfs.aggregates.univariate.sparse_counts import CountEntries, SparseCounts
from sparkfs.engine.schemas.features import FeatureSet
from sparkfs.io.archive import build_corruption_error, pack_archive, unpack_archive
from sparkfs.profiling.binning import Binning
from sparkfs.profiling.summaries import NO_SLOT, ProfileSummaries
from sparkfs.stats.tables import compute_effective_size

KIND = "profile"
FORMAT_VERSION = 2


def serialize_profile(summaries: ProfileSummaries, input_warnings: Sequence[str] = ()) -> bytes:
    """Return the bytes of the profile's archive."""
    numeric_records = []
    members: dict[str, Any] = {}
    sizes = {}  # by entry index: the slots of a vector, or the pooled levels of a categorical
    for index, state in enumerate(summaries.states):
        if isinstance(state, NumberSummary):
            numeric_records.append(_serialize_numeric_summary(index, NO_SLOT, state))
            continue
        entries = state.sparse_counts.get_entries()
        members[f"values {index}"] = pa.table({"value": entries.values})
        members[f"tally {index}"] = _serialize_entries(entries)
        if isinstance(state, SlotSummaries):
            for slot, summary in state.dense_slots.items():
                numeric_records.append(_serialize_numeric_summary(index, slot, summary))
            sizes[index] = state.size
            members[f"sums {index}"] = state.totals
        else:
            sizes[index] = state.pooled_levels
            members[f"sums {index}"] = state.pool
            members |= _serialize_pool(state, index)
    if numeric_records:
        members["numbers"] = pa.Table.from_pylist(numeric_records)
    if summaries.population is not None:
        members["population"] = np.frombuffer(serialize_profile(summaries.population), np.uint8)
    metadata = {
        "target": _serialize_target(summaries.target),
        "features": _serialize_feature_set(summaries.feature_set),
        "binning": _serialize_binning(summaries.binning),
        "rows": summaries.row_count,
        "unlabelled_rows": summaries.unlabeled_row_count,
        "input_warnings": list(input_warnings),
        "sizes": sizes,
    }
    return pack_archive(KIND, FORMAT_VERSION, metadata, members)


def deserialize_profile(data: bytes, path: object) -> tuple[ProfileSummaries, list[str]]:
    """Return the summaries and the input warnings, which format version 1 lacks. Errors name `path`."""
    metadata, members, _ = unpack_archive(data, KIND, FORMAT_VERSION, path)
    try:
        summaries = _deserialize_summaries(metadata, members)
        if "population" in members:
            population_data = members["population"].tobytes()
            population_metadata, population_members, _ = unpack_archive(
                population_data, KIND, FORMAT_VERSION, path
            )
            summaries.population = _deserialize_summaries(population_metadata, population_members)
        return summaries, metadata.get("input_warnings", [])
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise build_corruption_error(path, KIND) from error


def _deserialize_summaries(metadata: dict[str, Any], members: dict[str, Any]) -> ProfileSummaries:
    target = _deserialize_target(metadata["target"])
    feature_set = _deserialize_feature_set(metadata["features"])
    binning = _deserialize_binning(metadata["binning"])
    layout = target.layout
    row_count = metadata["rows"]

    states: dict[int, Any] = {}
    for key, size in metadata["sizes"].items():
        index = int(key)
        feature = feature_set.features[index]
        if feature.is_categorical:
            states[index] = _deserialize_level_summary(members, index, layout, size, row_count)
        else:
            states[index] = _deserialize_slot_summaries(members, index, layout, size, feature.column)
    numeric_table = members.get("numbers", pa.table({}))
    for values in zip(*numeric_table.columns, strict=True):
        record = dict(zip(numeric_table.column_names, values, strict=True))
        index, slot = record["place"].as_py(), record["slot"].as_py()
        summary = _deserialize_numeric_summary(record, layout)
        if slot == NO_SLOT:
            states[index] = summary
        else:
            states[index].dense_slots[slot] = summary
    ordered_states = [states[index] for index in range(len(feature_set.features))]
    return ProfileSummaries(
        target, feature_set, binning, row_count, metadata["unlabelled_rows"], ordered_states
    )


def _deserialize_level_summary(
    members: dict[str, Any], index: int, layout: CountLayout, pooled_levels: int, row_count: int
) -> LevelSummary:
    state = LevelSummary(layout)
    state.pooled_levels = pooled_levels
    state.pool = members[f"sums {index}"]
    state.sparse_counts = _deserialize_sparse_counts(
        members[f"values {index}"], members[f"tally {index}"], state.layout
    )
    if pooled_levels:
        _restore_pool(state, members, index, row_count)
    return state


def _deserialize_slot_summaries(
    members: dict[str, Any], index: int, layout: CountLayout, size: int, column: str
) -> SlotSummaries:
    """Restore the state of a vector column, except for its dense slots."""
    state = SlotSummaries(column, layout)
    state.size = size
    state.totals = members[f"sums {index}"]
    state.sparse_counts = _deserialize_sparse_counts(
        members[f"values {index}"], members[f"tally {index}"], state.layout
    )
    return state


def _serialize_feature(feature: Feature) -> list[Any]:
    return [
        feature.name,
        feature.column,
        feature.kind,
        feature.dtype,
        feature.slot,
        feature.attribute_name,
        feature.is_wide_decimal,
    ]


def _deserialize_feature(saved: list[Any]) -> Feature:
    name, column, kind, dtype, slot, *optional = saved
    attribute_name, is_wide_decimal = optional or (None, False)  # release 0.1.0 saved neither
    return Feature(name, column, kind, dtype, slot, attribute_name, is_wide_decimal)


def _serialize_target(target: Target) -> dict[str, Any]:
    return {
        "label": None if target.label is None else _serialize_feature(target.label),
        "weight": None if target.weight is None else _serialize_feature(target.weight),
        "by": None if target.by is None else _serialize_feature(target.by),
        "task": target.task,
        "classes": target.classes,
        "positive": target.positive,
        "edges": target.edges,
        "groups": target.groups,
    }


def _deserialize_target(saved: dict[str, Any]) -> Target:
    return Target(
        None if saved["label"] is None else _deserialize_feature(saved["label"]),
        None if saved["weight"] is None else _deserialize_feature(saved["weight"]),
        None if saved["by"] is None else _deserialize_feature(saved["by"]),
        saved["task"],
        tuple(saved["classes"]),
        saved["positive"],
        tuple(saved["edges"]),
        tuple(saved["groups"]),
    )


def _serialize_feature_set(feature_set: FeatureSet) -> dict[str, Any]:
    return {
        "features": [_serialize_feature(feature) for feature in feature_set.features],
        "skipped": feature_set.skipped,
        "slot_names": feature_set.slot_names,
        "excluded_slots": feature_set.excluded_slots,
        "attribute_names": feature_set.attribute_names,
    }


def _deserialize_feature_set(saved: dict[str, Any]) -> FeatureSet:
    return FeatureSet(
        [_deserialize_feature(feature) for feature in saved["features"]],
        saved["skipped"],
        _parse_slot_names(saved["slot_names"]),
        saved["excluded_slots"],
        _parse_slot_names(saved.get("attribute_names", {})),  # release 0.1.0 saved none
    )


def _serialize_binning(binning: Binning) -> dict[str, Any]:
    return {
        "default": binning.default,
        "rules": dict(binning.rules),
        "special": dict(binning.special),
        "min_share": binning.min_share,
    }


def _deserialize_binning(saved: dict[str, Any]) -> Binning:
    return Binning(
        saved["default"],
        _convert_lists_to_tuples(saved["rules"]),
        _convert_lists_to_tuples(saved["special"]),
        saved["min_share"],
    )


def _parse_slot_names(saved: dict[str, dict[str, str]]) -> dict[str, dict[int, str]]:
    return {column: {int(slot): name for slot, name in names.items()} for column, names in saved.items()}


def _convert_lists_to_tuples(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in mapping.items()}


def _serialize_pool(state: LevelSummary, index: int) -> dict[str, Any]:
    """Return the archive members for a feature's pooled levels, which release 0.1.0 lacks."""
    members: dict[str, Any] = {}
    if state.pooled_levels:
        members[f"pooled rows {index}"] = np.array([state.pooled_row_count])
    sample = state.sample
    if sample is not None:
        members[f"sample keys {index}"] = pa.table(
            {"value": sample.entries.values, "probability": sample.probabilities}
        )
        members[f"sample tally {index}"] = _serialize_entries(sample.entries)
        members[f"sample rate {index}"] = np.array([sample.uniform_rate])
    return members


def _restore_pool(state: LevelSummary, members: dict[str, Any], index: int, row_count: int) -> None:
    if f"pooled rows {index}" in members:
        [state.pooled_row_count] = members[f"pooled rows {index}"].tolist()
    else:  # exact without weights, and otherwise an upper bound
        state.pooled_row_count = row_count - float(state.sparse_counts.get_entries().count_rows().sum())
    if f"sample keys {index}" in members:
        keys = members[f"sample keys {index}"]
        entries = _deserialize_sparse_counts(
            keys, members[f"sample tally {index}"], state.layout
        ).get_entries()
        [uniform_rate] = members[f"sample rate {index}"].tolist()
        state.sample = LevelSample(entries, keys["probability"].to_numpy(), uniform_rate)


def _serialize_entries(entries: CountEntries) -> pa.Table:
    sums = {f"channel {channel}": amount for channel, amount in entries.rows.amounts.items()}
    return pa.table(
        {"slot": entries.slot, "value": entries.value_indices, "stratum": entries.rows.stratum, **sums}
    )


def _deserialize_sparse_counts(values: pa.Table, table: pa.Table, layout: CountLayout) -> SparseCounts:
    if layout.has_row_count and f"channel {ROW_COUNT}" not in table.column_names:
        # Release 0.1.0 saved no row counts. Kish's effective size is a lower bound.
        weight, squares = (table[f"channel {channel}"].to_numpy() for channel in (WEIGHT, SQUARES))
        row_counts = np.ceil(compute_effective_size(weight, squares) * (1 - 1e-9))
        table = table.append_column(f"channel {ROW_COUNT}", pa.array(row_counts))
    sums = {channel: table[f"channel {channel}"].to_numpy() for channel in layout.channels}
    rows = StratifiedRows(layout, table["stratum"].to_numpy(), sums)
    distinct_values = values["value"].combine_chunks()
    entries = CountEntries(distinct_values, table["value"].to_numpy(), table["slot"].to_numpy(), rows)
    return SparseCounts(layout, entries)


def _serialize_numeric_summary(entry_index: int, slot: int, summary: NumberSummary) -> dict[str, Any]:
    grids = summary.grids
    return {
        "place": entry_index,
        "slot": slot,
        "whole": summary.is_integer,
        "splits": np.array(summary.splits, float),
        "special": np.array(summary.special, float),
        "aside": summary.unbinned_counts.ravel(),
        "moments": summary.moments.get_sums(summary.layout.strata).ravel(),
        "shifts": [grid.shift for grid in grids],
        "keys": [grid.keys.astype(np.int64) for grid in grids],
        "counts": [
            grid.counts.ravel().astype(float if summary.layout.weighted else np.int64) for grid in grids
        ],
        "hashes": [grid.sketch.min_hashes for grid in grids],
    }


def _deserialize_numeric_summary(record: dict[str, Any], layout: CountLayout) -> NumberSummary:
    summary = NumberSummary(layout, record["splits"].as_py(), record["special"].as_py())
    summary.is_integer = record["whole"].as_py()
    summary.unbinned_counts = _convert_to_array(record["aside"]).reshape(summary.unbinned_counts.shape)
    summary.moments = Moments(_convert_to_array(record["moments"]).reshape(FIELD_COUNT, layout.strata))
    for index, grid in enumerate(summary.grids):
        grid.shift = record["shifts"][index].as_py()
        grid.keys = _convert_to_array(record["keys"][index])
        grid.sketch = DistinctSketch(_convert_to_array(record["hashes"][index]).astype(np.uint32))
        grid.counts = _convert_to_array(record["counts"][index]).reshape(
            len(grid.keys), *grid.counts.shape[1:]
        )
    return summary


def _convert_to_array(scalar: pa.ListScalar) -> np.ndarray:
    return scalar.values.to_numpy(zero_copy_only=False, writable=True)
