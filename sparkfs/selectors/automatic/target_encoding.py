"""Cross-fitted target encoding: each row gets the mean label of its level in rows that may train for it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sparkfs.aggregates.target_encoding import sum_by_index

_PRIOR_ROWS = 5  # shrink a rare level's mean toward the overall mean
_ROUNDING = 1e-9


class RowFolds(NamedTuple):
    """How the rows of a sample are held out."""

    fold: np.ndarray | None  # by row, from foldCol, groupCol or timeCol; None for random folds
    random_fold: np.ndarray  # by row; used where no other fold may supply the labels
    in_time_order: bool


def find_label_direction(sums: np.ndarray) -> np.ndarray:
    """The unit combination of the outputs with the most variance between levels.

    `sums` is (levels, 1 + outputs), as in `weight_outputs`.
    """
    sums = sums[sums[:, 0] > 0]
    deviations = _center(sums)
    between_levels = (deviations / sums[:, :1]).T @ deviations
    return np.linalg.eigh(between_levels)[1][:, -1]


def encode_levels(level: np.ndarray, terms: np.ndarray, sums: np.ndarray, folds: RowFolds) -> np.ndarray:
    """By row, its level's shrunken mean label in the other folds, or in earlier ones if they are periods.

    `terms` is (rows, 1 + outputs). `sums` is (folds, levels, 1 + outputs), and includes those rows.
    """
    direction = find_label_direction(sums[0] if folds.in_time_order else sums.sum(axis=0))
    fold = np.zeros(len(level), int) if folds.fold is None else folds.fold
    encoded = np.zeros(len(level))
    for fold_index in np.unique(fold):
        in_fold = fold == fold_index
        if folds.fold is None or (folds.in_time_order and fold_index == 0):
            # The first period is only trained on, so its own rows can supply the labels.
            for random_index in np.unique(folds.random_fold):
                rows = in_fold & (folds.random_fold == random_index)
                training_sums = sums[0] - sum_by_index(level[rows], terms[rows], sums.shape[1])
                # What rounding leaves of an emptied level would depend on the held-out labels.
                training_sums[training_sums[:, 0] <= _ROUNDING * sums[0, :, 0]] = 0
                encoded[rows] = _shrink_means(training_sums, direction)[level[rows]]
        else:
            training_folds = sums[:fold_index] if folds.in_time_order else np.delete(sums, fold_index, axis=0)
            encoded[in_fold] = _shrink_means(training_folds.sum(axis=0), direction)[level[in_fold]]
    return encoded


def _shrink_means(sums: np.ndarray, direction: np.ndarray) -> np.ndarray:
    return _center(sums) @ direction / (sums[:, 0] + _PRIOR_ROWS)


def _center(sums: np.ndarray) -> np.ndarray:
    """By level, the weighted sum of each output's deviations from its overall mean."""
    weight, outputs = sums[:, :1], sums[:, 1:]
    return outputs - weight * outputs.sum(axis=0) / (weight.sum() or 1.0)
