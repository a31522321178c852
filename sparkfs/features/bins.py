"""One feature's fitted bins, and the SQL that looks up a value's bin."""

from __future__ import annotations

from typing import Any, NamedTuple

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target import Target
from sparkfs.features.columns import FeatureSql
from sparkfs.profiling.feature_table import FeatureTable
from sparkfs.spark.expressions import build_array_literal
from sparkfs.stats.association.separation import compute_weight_of_evidence

UNSEEN_LABEL = "(unseen)"
#: Up to this many comparisons, over all features, are compiled as a chain of CASE branches. Spark puts them
#: in one Java method, which has a size limit, so a binary search replaces them beyond it.
MAX_INLINE_COMPARISONS = 120
_OUTPUT_TYPES = {"index": "int", "label": "string", "woe": "double"}


class FittedBins(NamedTuple):
    """Maps a value to a code, and the code to a row of the output table. Saved files depend on field order.

    A numeric feature's codes are its bins and then its special values. A categorical feature's are its
    levels and then one for any other level. The last code is for missing values.
    """

    feature: Feature
    edges: list[float]
    special_values: list[float]
    levels: list[Any] | None  # in Spark's sort order, as batches hold them
    row_by_code: list[int]  # a row of `Profile.table`, or one past its last for an unseen value
    labels: list[str]  # by row, ending with UNSEEN_LABEL
    woe: list[float] | None  # by row, ending with 0

    @classmethod
    def from_table(cls, table: FeatureTable, target: Target) -> FittedBins:
        seen_codes = table.displayed_row_indices
        unseen_row = len(seen_codes)
        row_by_code = [unseen_row] * len(table.labels)
        for row, code in enumerate(seen_codes):
            row_by_code[code] = row
        levels = None
        if table.levels is not None:
            unsorted_levels = table.levels.to_pylist()
            # Python's order of strings, by code point, equals Spark's, by UTF-8 byte.
            order = sorted(range(len(unsorted_levels)), key=lambda code: unsorted_levels[code])
            levels = [unsorted_levels[code] for code in order]
            row_by_code[:-2] = [row_by_code[code] for code in order]
        elif isinstance(table.labels[0], bool) and len(table.labels) == 2:
            # The only bin of a constant boolean is labeled with its value, so the other value is unseen.
            levels = [float(table.labels[0])]
            row_by_code.insert(1, unseen_row)
        woe = None
        if target.binary:
            woe = [*compute_weight_of_evidence(table.table, target.positive)[seen_codes].tolist(), 0.0]
        labels = [*(str(table.labels[code]) for code in seen_codes), UNSEEN_LABEL]
        return cls(table.feature, table.edges.tolist(), list(table.special), levels, row_by_code, labels, woe)

    def build_sql(self, source: FeatureSql, output: str, use_binary_search: bool) -> str:
        """Build the SQL for the `output` of a value's bin: "index", "label" or "woe"."""
        by_row: Any = {"index": range(len(self.labels)), "label": self.labels, "woe": self.woe}[output]
        by_code = build_array_literal([by_row[row] for row in self.row_by_code], _OUTPUT_TYPES[output])
        return f"{by_code}[{self._build_code_sql(source, use_binary_search)}]"

    def _build_code_sql(self, source: FeatureSql, use_binary_search: bool) -> str:
        is_text = self.feature.storage_type == "text"
        value = source.text if is_text else source.number
        is_missing = f"{value} IS NULL" if is_text else f"{value} IS NULL OR isnan({value})"
        branches = [(is_missing, len(self.row_by_code) - 1)]
        for code, special_value in enumerate(self.special_values, start=len(self.edges) + 1):
            branches.append((f"{value} = {special_value!r}D", code))
        if self.levels is not None:
            keys = build_array_literal(self.levels, "string" if is_text else "double")
            level_code = (
                f"IF(get({keys}, sparkfs_count - 1) = {value}, sparkfs_count - 1, {len(self.levels)})"
            )
            default = _build_binary_search_sql(keys, len(self.levels), value, level_code)
        elif use_binary_search:
            keys = build_array_literal(self.edges, "double")
            default = _build_binary_search_sql(keys, len(self.edges), value, "sparkfs_count")
        else:
            branches += [(f"{value} < {edge!r}D", code) for code, edge in enumerate(self.edges)]
            default = str(len(self.edges))
        cases = " ".join(f"WHEN {condition} THEN {code}" for condition, code in branches)
        return f"CASE {cases} ELSE {default} END"


def _build_binary_search_sql(keys: str, key_count: int, value: str, result: str) -> str:
    """Build SQL for `result`, in which `sparkfs_count` is the number of sorted `keys` at most `value`.

    A SQL map is no alternative, since Spark looks up its keys by linear search.
    """
    steps = ", ".join(str(1 << bit) for bit in reversed(range(max(key_count.bit_length(), 1))))
    next_count = "sparkfs_count + sparkfs_step"
    return (
        f"aggregate(array({steps}), 0, (sparkfs_count, sparkfs_step) -> "
        f"IF(get({keys}, {next_count} - 1) <= {value}, {next_count}, sparkfs_count), "
        f"sparkfs_count -> {result})"
    )
