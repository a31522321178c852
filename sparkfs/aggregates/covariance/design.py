"""The columns of a linear model's design matrix, and how they are computed from a batch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkfs.aggregates.base import Aggregate
from sparkfs.aggregates.batch import Batch, mask_special_values
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.indexing import expand_ranges
from sparkfs.aggregates.target_encoding import CrossFittedEncoding

#: The most levels of one categorical that a model one-hot encodes. With more, it has a target encoding.
MAX_MODEL_LEVELS = 100


class Term(NamedTuple):
    """A feature's value, or the 0/1 indicator of a level, a special value or (for None) a missing value.

    The value of a categorical is its target encoding.
    """

    feature: int  # an index into `Design.features`
    is_indicator: bool = False
    level: Any = None


class Scaling(NamedTuple):
    """The standardization of each term in one set of training rows."""

    mean: np.ndarray
    factor: np.ndarray  # 1 / the population standard deviation, and 0 for a constant

    def unstandardize_coefficients(self, terms: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Convert coefficients to the terms' own units. The last axis holds the intercept, then `terms`."""
        slopes = coefficients[..., 1:] * self.factor[terms]
        intercepts = coefficients[..., :1] - slopes @ self.mean[terms, None]
        return np.concatenate([intercepts, slopes], axis=-1)


@dataclass(frozen=True)
class Design:
    """The terms of a linear model. Each feature's terms are contiguous, in the order of the features."""

    features: Sequence[Feature]
    terms: Sequence[Term]
    special_values: Mapping[str, Sequence[float]] = field(default_factory=dict)
    target_encodings: Mapping[str, CrossFittedEncoding] = field(default_factory=dict)  # of one output each
    #: Each row's fold, which the target encodings read.
    fold: Feature | None = None
    #: The test folds that have target encodings of their own. Any other uses those of test fold None.
    nested_test_folds: Sequence[int] = ()

    @classmethod
    def from_features(
        cls,
        features: Sequence[Feature],
        incomplete_names: Iterable[str],
        levels: Mapping[str, Sequence[Any]],
        special_values: Mapping[str, Sequence[float]] | None = None,
        special_indicators: Mapping[str, Sequence[float]] | None = None,
        target_encodings: Mapping[str, CrossFittedEncoding] | None = None,
    ) -> Design:
        """Build a design whose terms have the order of the slots in a model's assembled vector."""
        incomplete_names = set(incomplete_names)
        special_indicators = special_indicators or {}
        target_encodings = target_encodings or {}
        terms = []
        for index, feature in enumerate(features):
            if feature.is_categorical:
                terms += [Term(index, True, level) for level in levels.get(feature.name, ())]
            if not feature.is_categorical or feature.name in target_encodings:
                terms.append(Term(index))
            if feature.name in incomplete_names:
                terms.append(Term(index, True))
            terms += [Term(index, True, value) for value in special_indicators.get(feature.name, ())]
        return cls(features, terms, special_values or {}, target_encodings)

    @property
    def input_features(self) -> list[Feature]:
        """The features that a batch must hold to be encoded."""
        if self.fold is not None and self.target_encodings:
            return [*self.features, self.fold]
        return list(self.features)

    @cached_property
    def target_terms(self) -> np.ndarray:
        """The indices of the terms that are target encodings."""
        return np.flatnonzero([self.is_target_encoding(term) for term in self.terms])

    @cached_property
    def feature_indices(self) -> np.ndarray:
        """The feature index of each term."""
        return np.array([term.feature for term in self.terms], np.intp)

    @cached_property
    def starts(self) -> np.ndarray:
        """The index of each feature's first term, followed by the number of terms."""
        return np.searchsorted(self.feature_indices, np.arange(len(self.features) + 1))

    def get_term_indices(self, feature_indices: np.ndarray) -> np.ndarray:
        """Return the concatenated term indices of these features."""
        feature_indices = np.asarray(feature_indices, np.intp).ravel()
        starts = self.starts[feature_indices]
        return expand_ranges(starts, self.starts[feature_indices + 1] - starts)

    def select_terms(self, term_indices: np.ndarray) -> Design:
        """Return a design with these terms, in this order, and only the features that they read."""
        old_indices, new_indices = np.unique(self.feature_indices[term_indices], return_inverse=True)
        features = [self.features[index] for index in old_indices]
        terms = [
            self.terms[term_index]._replace(feature=int(feature_index))
            for term_index, feature_index in zip(term_indices, new_indices, strict=True)
        ]
        target_encodings = {
            feature.name: self.target_encodings[feature.name]
            for feature in features
            if feature.name in self.target_encodings
        }
        return replace(self, features=features, terms=terms, target_encodings=target_encodings)

    def is_target_encoding(self, term: Term) -> bool:
        return not term.is_indicator and self.features[term.feature].is_categorical

    def is_missing_indicator(self, term: Term) -> bool:
        """Return whether `term` indicates a missing or special value of a number or a target encoding."""
        feature = self.features[term.feature]
        if feature.is_categorical:
            return term.is_indicator and term.level is None and feature.name in self.target_encodings
        return term.is_indicator

    def is_derived(self, term: Term) -> bool:
        """Return whether `CoMoments` reads `term` from a derived column, and not from the feature's own."""
        has_special_values = bool(self.special_values.get(self.features[term.feature].name))
        return self.is_target_encoding(term) or has_special_values

    def get_derived_column(self, term: Term, test_fold: int | None = None) -> Feature:
        """Return the column that holds a derived term for the split that tests on `test_fold`."""
        if not (self.is_target_encoding(term) and test_fold in self.nested_test_folds):
            test_fold = None
        key = self.features[term.feature].name, term.is_indicator, term.level, test_fold
        name = f"sparkfs_term{key!r}"
        return Feature(name, name)

    def list_derived_columns(self) -> list[Feature]:
        terms = [term for term in self.terms if self.is_derived(term)]
        test_folds = [None, *self.nested_test_folds]
        columns = [self.get_derived_column(term, test_fold) for term in terms for test_fold in test_folds]
        return list(dict.fromkeys(columns))

    def compute_derived_columns(self, batch: Batch) -> dict[str, np.ndarray]:
        """Compute the values of `list_derived_columns`, by name."""
        derived = self.select_terms(np.flatnonzero([self.is_derived(term) for term in self.terms]))
        names = [derived.get_derived_column(term).name for term in derived.terms]
        columns = dict(zip(names, derived.encode(batch), strict=True))
        test_folds = [None, *self.nested_test_folds]
        for test_fold, block in zip(test_folds, self.encode_targets(batch, test_folds), strict=True):
            for index, values in zip(self.target_terms, block, strict=True):
                columns[self.get_derived_column(self.terms[index], test_fold).name] = values
        return columns

    def encode_targets(self, batch: Batch, test_folds: Sequence[int | None]) -> np.ndarray:
        """Return the target encodings as a (test folds, `target_terms`, rows) array."""
        encoded = np.empty((len(test_folds), len(self.target_terms), batch.size))
        nested_folds = [fold if fold in self.nested_test_folds else None for fold in test_folds]
        for position, index in enumerate(self.target_terms):
            assert self.fold is not None
            feature = self.features[self.feature_indices[index]]
            folds = batch.get_numbers(self.fold).astype(np.intp)
            values = self.target_encodings[feature.name].encode(batch, feature, folds, nested_folds)
            encoded[:, position] = np.array(values)[:, :, 0]
        return encoded

    def encode(self, batch: Batch) -> np.ndarray:
        """Return a new (terms, rows) array. A numeric term is not finite where it is missing or special.

        Target encodings depend on the split, so they are 0 here: see `encode_targets`.
        """
        encoded = np.empty((len(self.terms), batch.size))
        numeric = [index for index, feature in enumerate(self.features) if not feature.is_categorical]
        matrix = batch.build_matrix([self.features[index] for index in numeric])
        columns = dict(zip(numeric, matrix.T, strict=True))
        level_terms: dict[int, list[int]] = {}  # by feature index
        for index, term in enumerate(self.terms):
            values = columns.get(term.feature)
            if self.is_target_encoding(term):
                encoded[index] = 0.0
            elif values is None:
                level_terms.setdefault(term.feature, []).append(index)
            elif not term.is_indicator:
                special_values = self.special_values.get(self.features[term.feature].name, ())
                encoded[index] = mask_special_values(values, special_values)
            elif term.level is None:
                encoded[index] = ~np.isfinite(values)
            else:
                encoded[index] = values == term.level
        for feature_index, term_indices in level_terms.items():
            levels = pa.array([self.terms[index].level for index in term_indices])
            codes = batch.find_level_indices(self.features[feature_index], levels)
            encoded[term_indices] = codes == np.arange(len(term_indices))[:, None]
        return encoded


class WithDerivedColumns(Aggregate):
    """A wrapper that adds the derived columns of `design` to each batch before it updates `inner`."""

    def __init__(self, inner: Aggregate, design: Design | None) -> None:
        self.inner = inner
        self._design = design  # None in a part, which is only merged

    def update(self, batch: Batch) -> None:
        assert self._design is not None
        extended = copy(batch)
        extended.number_columns = batch.number_columns | self._design.compute_derived_columns(batch)
        self.inner.update(extended)

    def merge(self, other: WithDerivedColumns) -> None:
        self.inner.merge(other.inner)

    def split(self) -> dict[int, Aggregate]:
        return {key: WithDerivedColumns(part, None) for key, part in self.inner.split().items()}

    def finalize(self) -> None:
        self.inner.finalize()

    @property
    def nbytes(self) -> int:
        return self.inner.nbytes

    def may_be_large(self) -> bool:
        return self.inner.may_be_large()
