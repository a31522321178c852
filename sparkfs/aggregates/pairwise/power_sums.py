"""The sums that score constructed features: powers of terms, their pairwise products, and crossed levels.

A term is summed over the rows where it is defined, about an origin that each task chooses from its first
rows. The origin is NaN until then.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from sparkfs.aggregates.base import Aggregate
from sparkfs.aggregates.batch import Batch
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.pairwise.terms import (
    FeatureColumns,
    LabelAxes,
    ProductTerm,
    get_special_values,
    list_term_features,
    read_finite_columns,
    write_centered_term,
)

_POWER_CHUNK_VALUES = 1 << 17  # to stay in the CPU cache
_PRODUCT_CHUNK_VALUES = 1 << 20
_MAX_SMALL_STATE_PAIRS = 100_000
_MAX_SMALL_STATE_TABLES = 300

FeaturePair = tuple[Feature, Feature]


class PowerSums(Aggregate):
    """`sums[p, g, t, m]` is the sum of term t of group g to the power p, times multiplier m.

    The multipliers are those of `LabelAxes.compute_multipliers`, then weight * the group's first term.
    """

    def __init__(self, groups: Sequence[Sequence[ProductTerm]], label: LabelAxes, degree: int = 2) -> None:
        self.groups = groups
        self.label = label
        self.degree = degree
        terms = [term for group in groups for term in group]
        self.features = list_term_features(terms)
        self._special_values = get_special_values(terms)
        self.totals = np.zeros(label.axis_count + 2)  # of the multipliers, over all rows
        self.squared_weight = 0.0
        self.origin = np.full((len(groups), len(groups[0])), np.nan)
        # The range of the first feature of each group.
        self.low = np.full(len(groups), np.inf)
        self.high = np.full(len(groups), -np.inf)
        self.sums = np.zeros((degree + 1, *self.origin.shape, label.axis_count + 3))

    def update(self, batch: Batch) -> None:
        columns = read_finite_columns(batch, self.features, self._special_values)
        multipliers = self.label.compute_multipliers(batch)
        self.totals += multipliers.sum(axis=1)
        self.squared_weight += multipliers[0] @ multipliers[0]
        group_size = self.origin.shape[1]
        step = max(_POWER_CHUNK_VALUES // (group_size * (self.degree + 1)), 1024)
        for start in range(0, batch.size, step):
            rows = slice(start, start + step)
            chunk_multipliers = np.vstack([multipliers[:, rows], multipliers[0, rows]])
            powers = np.empty((self.degree + 1, group_size, chunk_multipliers.shape[1]))
            for group in range(len(self.groups)):
                self._add_group_sums(group, columns, rows, powers, chunk_multipliers)
        for group, terms in enumerate(self.groups):
            values = columns[terms[0][0].feature]
            self.low[group] = np.fmin.reduce(values, initial=self.low[group])
            self.high[group] = np.fmax.reduce(values, initial=self.high[group])

    def _add_group_sums(
        self, group: int, columns: FeatureColumns, rows: slice, powers: np.ndarray, multipliers: np.ndarray
    ) -> None:
        """Add one chunk of rows. `powers` and the last row of `multipliers` are scratch space."""
        origin = self.origin[group]
        for index, term in enumerate(self.groups[group]):
            is_defined, origin[index] = write_centered_term(
                powers[1, index], term, columns, rows, origin[index]
            )
            powers[0, index] = 1 if is_defined is None else is_defined
        for power in range(2, self.degree + 1):
            np.multiply(powers[power - 1], powers[1], out=powers[power])
        np.multiply(multipliers[0], powers[1, 0], out=multipliers[-1])
        products = powers.reshape(-1, powers.shape[-1]) @ multipliers.T
        self.sums[:, group] += products.reshape(*powers.shape[:2], -1)

    def merge(self, other: PowerSums) -> None:
        self.origin = _merge_origins(self.origin, other.origin)
        shift = np.nan_to_num(other.origin - self.origin)
        with np.errstate(over="ignore", invalid="ignore"):
            self.sums += other.compute_shifted_sums(shift)
        self.totals += other.totals
        self.squared_weight += other.squared_weight
        self.low = np.minimum(self.low, other.low)
        self.high = np.maximum(self.high, other.high)

    def compute_shifted_sums(self, shift: np.ndarray) -> np.ndarray:
        """Compute the sums that would result from adding `shift[g, t]` to each term."""
        sums = self.sums.copy()
        sums[..., -1] += shift[:, :1] * sums[..., 0]
        _shift_power_sums(sums, shift[..., np.newaxis])
        return sums


class PairSums(Aggregate):
    """`sums[p, q, a, b]` is the sum of weight * (term `left[a]`)^p * (term b)^q.

    `label_sums[p, q, axis, a, b]` has the label as a further factor, for powers up to 1.
    """

    def __init__(
        self, terms: Sequence[ProductTerm], left: range, label: LabelAxes | None, degree: int
    ) -> None:
        self.terms = terms
        self.left = left
        self.label = label
        self.degree = degree
        self.features = list_term_features(terms)
        self._special_values = get_special_values(terms)
        self.origin = np.full(len(terms), np.nan)
        self.sums = self.label_sums = np.zeros(0)

    @staticmethod
    def get_bytes_per_pair(degree: int, axis_count: int) -> int:
        return 8 * ((degree + 1) ** 2 + 4 * axis_count)

    def update(self, batch: Batch) -> None:
        self._allocate_sums()
        columns = read_finite_columns(batch, self.features, self._special_values)
        weight = batch.outcome.weight
        labels = np.empty((0, batch.size)) if self.label is None else self.label.project_labels(batch)
        step = max(_PRODUCT_CHUNK_VALUES // (len(self.terms) * self.degree), 512)
        for start in range(0, batch.size, step):
            rows = slice(start, min(start + step, batch.size))
            basis, basis_indices = self._build_basis(columns, rows)
            if weight is not None:
                basis *= np.sqrt(weight[rows])
            self._add_products(self.sums, basis, basis_indices)
            linear_count = basis_indices[1, -1] + 1  # the basis rows of powers 0 and 1
            for axis, values in enumerate(labels[:, rows]):
                self._add_products(
                    self.label_sums[:, :, axis], basis[:linear_count], basis_indices[:2], values
                )

    def _build_basis(self, columns: FeatureColumns, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return a matrix of the terms' powers, and its row index for each (power, term).

        For power 0, the terms that are defined in every row share one row of ones.
        """
        term_count, row_count = len(self.terms), rows.stop - rows.start
        buffer = np.empty(((self.degree + 1) * term_count + 1, row_count))
        powers = buffer[term_count + 1 :].reshape(self.degree, term_count, row_count)
        indices = np.full((self.degree + 1, term_count), term_count)
        indices[1:] = np.arange(term_count + 1, len(buffer)).reshape(self.degree, term_count)
        buffer[term_count] = 1
        first_used = term_count
        for index, term in enumerate(self.terms):
            is_defined, self.origin[index] = write_centered_term(
                powers[0, index], term, columns, rows, self.origin[index]
            )
            if is_defined is not None:
                first_used -= 1
                buffer[first_used] = is_defined
                indices[0, index] = first_used
        for power in range(1, self.degree):
            np.multiply(powers[power - 1], powers[0], out=powers[power])
        return buffer[first_used:], indices - first_used

    def _add_products(
        self,
        sums: np.ndarray,
        basis: np.ndarray,
        basis_indices: np.ndarray,
        multiplier: np.ndarray | None = None,
    ) -> None:
        left_indices, inverse = np.unique(basis_indices[:, self.left].ravel(), return_inverse=True)
        left = basis if len(left_indices) == len(basis) else basis[left_indices]
        products = (left if multiplier is None else left * multiplier) @ basis.T
        for power, rows in enumerate(inverse.reshape(len(basis_indices), -1)):
            sums[power] += products[rows][:, basis_indices].swapaxes(0, 1)

    def merge(self, other: PairSums) -> None:
        if not other.sums.size:
            return
        origin = _merge_origins(self.origin, other.origin)
        other.move_to(origin)
        if self.sums.size:
            with np.errstate(invalid="ignore"):
                other.sums += self.sums
                other.label_sums += self.label_sums
        self.origin = origin
        self.sums = other.sums
        self.label_sums = other.label_sums

    def move_to(self, origin: np.ndarray) -> None:
        """Convert the sums, in place, to sums about `origin`."""
        shift = np.nan_to_num(self.origin - origin)
        with np.errstate(over="ignore", invalid="ignore"):
            for sums in (self.sums, self.label_sums):
                _shift_power_sums(sums, shift[self.left, np.newaxis])
                _shift_power_sums(sums.swapaxes(0, 1), shift)
        self.origin = origin.copy()

    def may_be_large(self) -> bool:
        return len(self.left) * len(self.terms) > _MAX_SMALL_STATE_PAIRS

    def _allocate_sums(self) -> None:
        if not self.sums.size:
            pair_shape = len(self.left), len(self.terms)
            axis_count = 0 if self.label is None else self.label.axis_count
            self.sums = np.zeros((self.degree + 1, self.degree + 1, *pair_shape))
            self.label_sums = np.zeros((2, 2, axis_count, *pair_shape))


class CrossSums(Aggregate):
    """The label's sums in each cell of pairs of categorical features: `tables[pair][multiplier, a, b]`.

    Level 0 pools the levels that are not in `known_levels`, in which a null matches missing values.
    """

    def __init__(
        self, pairs: Sequence[FeaturePair], known_levels: Mapping[Feature, pa.Array], label: LabelAxes
    ) -> None:
        self.pairs = pairs
        self.label = label
        self.known_levels = {feature: known_levels[feature] for pair in pairs for feature in pair}
        self.features = list(self.known_levels)
        self.tables: dict[int, np.ndarray] = {}

    def update(self, batch: Batch) -> None:
        multipliers = self.label.compute_multipliers(batch)
        codes = {
            feature: batch.find_level_indices(feature, levels) + 1
            for feature, levels in self.known_levels.items()
        }
        for index, (first, second) in enumerate(self.pairs):
            height, width = len(self.known_levels[first]) + 1, len(self.known_levels[second]) + 1
            cells = codes[first] * width + codes[second]
            table = np.stack([np.bincount(cells, multiplier, height * width) for multiplier in multipliers])
            self._add_table(index, table.reshape(-1, height, width))

    def merge(self, other: CrossSums) -> None:
        for index, table in other.tables.items():
            self._add_table(index, table)

    def may_be_large(self) -> bool:
        return len(self.pairs) > _MAX_SMALL_STATE_TABLES

    def _add_table(self, index: int, table: np.ndarray) -> None:
        self.tables[index] = self.tables[index] + table if index in self.tables else table


def _shift_power_sums(sums: np.ndarray, shift: np.ndarray) -> None:
    """Convert the sums of v^0, v^1, ... along the first axis to those of v + `shift`, in place."""
    for min_power in range(1, len(sums)):
        for power in range(len(sums) - 1, min_power - 1, -1):
            sums[power] += shift * sums[power - 1]


def _merge_origins(origin: np.ndarray, other_origin: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(origin), other_origin, origin)
