"""Similarity between features that may have missing or special values.

A value is ordinary if it is neither missing nor special. A presence indicator is a feature with a single
ordinary value, whose only information is the rows in which that value is present.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from sparkfs.stats.association.pairwise import compute_corrected_cramers_v, compute_joint_entropies
from sparkfs.stats.information import compute_mutual_information
from sparkfs.stats.significance.independence import compute_independence_log10p
from sparkfs.stats.tables import ContingencyTables, divide_or_zero

_ROUNDING_ERROR = 1e-9
#: A feature makes another redundant only if it is ordinary in this share of the other's ordinary rows.
_MIN_OVERLAP = 0.5
_MISSINGNESS_ALPHA = 0.001  # family-wise, over the incomplete features
#: A kept feature duplicates the missingness of another if it reaches both of these.
_MIN_INDICATOR_CORRELATION = 0.9
_MIN_INFORMATION_RATIO = 0.8


@dataclass(frozen=True)
class Coverage:
    """By feature, the fraction of rows with an ordinary value, and whether it is a presence indicator."""

    ordinary_fractions: np.ndarray
    is_indicator: np.ndarray

    @cached_property
    def is_incomplete(self) -> np.ndarray:
        """False for presence indicators, whose association already measures their missingness."""
        return (self.ordinary_fractions < 1 - _ROUNDING_ERROR) & ~self.is_indicator

    def clear_indicator_similarity(self, similarity: np.ndarray, columns: np.ndarray) -> None:
        """Set `similarity[i, j]` to 0 where i is incomplete and feature `columns[j]` is a presence indicator.

        The indicator can duplicate the missingness of feature i, but not its values.
        """
        similarity[np.ix_(self.is_incomplete, self.is_indicator[columns])] = 0.0

    def compute_similarity(self, association: np.ndarray, overlap: np.ndarray) -> np.ndarray:
        """Compute the matrix whose entry (i, j), from 0 to 1, is how well feature j can replace feature i.

        `overlap[i, j]` is the fraction of rows in which both features are ordinary.
        """
        similarity = np.nan_to_num(np.abs(association), copy=False)
        similarity *= overlap >= (_MIN_OVERLAP - _ROUNDING_ERROR) * self.ordinary_fractions[:, None]
        self.clear_indicator_similarity(similarity, np.arange(len(similarity)))
        return similarity


def compute_ordinary_cramers_v(
    counts: np.ndarray,
    first_is_ordinary: np.ndarray,
    second_is_ordinary: np.ndarray,
    has_indicator: np.ndarray,
    total_weight: float,
    effective_row_count: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Compute Cramér's V of each pair, and the fraction of rows that it uses.

    `counts` is (first codes, second codes, 1, pairs), and the two masks are (codes, pairs). Like a
    correlation, V uses the rows where both features are ordinary. A pair that `has_indicator` uses all rows.
    """
    is_counted = first_is_ordinary[:, np.newaxis] & second_is_ordinary
    counts = counts * (is_counted | has_indicator)[:, :, np.newaxis]
    fractions = counts.sum(axis=(0, 1, 2)) / total_weight
    cramers_v = np.zeros(len(fractions))
    for fraction in np.unique(fractions[fractions > 0]):
        pairs = fractions == fraction
        cramers_v[pairs] = compute_corrected_cramers_v(counts[..., pairs], fraction * effective_row_count)
    return cramers_v, fractions


def compute_entry_vifs(covariance: np.ndarray) -> np.ndarray:
    """Compute each feature's variance inflation factor given the features before it, or NaN if that fails.

    >>> compute_entry_vifs(np.array([[1.0, 1.0], [1.0, 2.0]])).round(3).tolist()
    [1.0, 2.0]
    """
    if not len(covariance):
        return np.empty(0)
    with np.errstate(divide="ignore", invalid="ignore"):
        scales = np.sqrt(covariance.diagonal())
        correlation = covariance / scales / scales[:, np.newaxis]
        correlation[~np.isfinite(correlation)] = 0.0
        np.fill_diagonal(correlation, 1 + _ROUNDING_ERROR)  # so that collinear features have a factor
        cholesky, failed_order = lapack.dpotrf(correlation, lower=True)
        vifs = 1 / cholesky.diagonal() ** 2
    if failed_order:
        vifs[failed_order - 1 :] = np.nan
    return vifs


def compute_f_relevance(f: np.ndarray, chi2: np.ndarray, chi2_dof: np.ndarray) -> np.ndarray:
    """Compute a finite F statistic. Where there is none, chi-square per degree of freedom has its scale."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(np.where(np.isnan(f), chi2 / chi2_dof, f), posinf=1e290)


@dataclass(frozen=True)
class MarginalEntropies:
    """The entropy of each feature and of the label, in bits."""

    features: np.ndarray
    label: float

    def compute_pair_information(
        self, targets: np.ndarray, blocks: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]
    ) -> dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Map each feature S in `targets` to I(X; S), I(X, S; Y) and H(X, S, Y), for every feature X.

        Each of `blocks` has the indices of its pairs' first and second features, and their counts.
        """
        feature_count = len(self.features)
        rows = np.full(feature_count, -1)
        rows[targets] = np.arange(len(targets))
        # The extra last row receives the values of the features that are not in `targets`.
        entropies = np.full((2, len(targets) + 1, feature_count), np.nan)
        for first, second, counts in blocks:
            values = compute_joint_entropies(counts)
            entropies[:, rows[first], second] = values
            entropies[:, rows[second], first] = values
        return {
            target: (
                np.maximum(self.features + self.features[target] - pair_entropy, 0),
                np.maximum(pair_entropy + self.label - triple_entropy, 0),
                triple_entropy.copy(),
            )
            for target, pair_entropy, triple_entropy in zip(targets.tolist(), *entropies, strict=False)
        }

    def compute_symmetric_uncertainty(self, feature: int, mutual_information: np.ndarray) -> np.ndarray:
        """Normalize each feature's `mutual_information` with `feature`, so that a duplicate has 1."""
        return 2 * mutual_information / np.maximum(self.features + self.features[feature], 1e-12)


def pool_ordinary_rows(table: ContingencyTables, special_count: int) -> ContingencyTables:
    """Reduce a feature's table to a row for the ordinary values, each special value and the missing ones."""
    row_count = len(table.counts)
    starts = [0, *range(row_count - special_count - 1, row_count)]
    channels = [np.add.reduceat(channel, starts) for channel in table.channels]
    return ContingencyTables(np.array([0, len(starts)]), *channels)


class MissingnessTest:
    """Tests whether a feature's missing and special values carry information that other features lack.

    `overlap[i, j]` is the fraction of rows in which features i and j are both ordinary. `build_table` gives
    a feature's table against the label, in the form of `pool_ordinary_rows`.
    """

    def __init__(
        self, coverage: Coverage, overlap: np.ndarray, build_table: Callable[[int], ContingencyTables]
    ) -> None:
        self._coverage = coverage
        self._overlap = overlap
        self._build_table = build_table
        self.alpha = _MISSINGNESS_ALPHA / max(int(coverage.is_incomplete.sum()), 1)
        #: The log10 p-value of each feature for which `adds_information` has returned True.
        self.informative_log10p: dict[int, float] = {}

    def adds_information(self, feature: int, kept: list[int]) -> bool:
        """Test that the missingness of `feature` predicts the label, and none of `kept` duplicates it."""
        if not self._coverage.is_incomplete[feature]:
            return False
        table = self._build_table(feature)
        log10p = float(compute_independence_log10p(table)[0])
        if log10p > np.log10(self.alpha):
            return False
        min_information = _MIN_INFORMATION_RATIO * compute_mutual_information(table)[0]
        for other in self._find_similar_missingness(feature, kept):
            if compute_mutual_information(self._build_table(other))[0] >= min_information:
                return False
        self.informative_log10p[feature] = log10p
        return True

    def _find_similar_missingness(self, feature: int, kept: list[int]) -> np.ndarray:
        """Find those of `kept` whose indicator of ordinary values correlates with that of `feature`."""
        others = np.array(kept, int)[self._coverage.is_incomplete[kept]]
        fraction = self._coverage.ordinary_fractions[feature]
        other_fractions = self._coverage.ordinary_fractions[others]
        scale = np.sqrt(fraction * (1 - fraction) * other_fractions * (1 - other_fractions))
        correlation = divide_or_zero(self._overlap[feature, others] - fraction * other_fractions, scale)
        return others[correlation >= _MIN_INDICATOR_CORRELATION]
