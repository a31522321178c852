"""The quick models that run on the driver. All fit squared error, so one score serves classes and numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sparkfs.selectors.automatic.encoding import BOOSTING, Encoded

#: The most features in a model whose errors are tested.
MAX_IN_MODEL = 60
_FOREST_WORK = 6e6  # trees times rows times features
_TREES = (16, 32)
_RANKING_TREES = (24, 100)
_TRACE_OF_PENALTY = 1e-4  # gives collinear features one answer


def _matrix(columns: np.ndarray, features: Sequence[int], rows: np.ndarray) -> np.ndarray:
    return columns[list(features)].take(rows, axis=1).T.astype(np.float32, copy=False)


def ridge_sums(data: Encoded, features: Sequence[int], rows: np.ndarray, penalty: float) -> tuple[Any, ...]:
    """The features' means, their penalized Gram matrix, and their products with the targets."""
    weight = data.weight[rows]
    x, root = _matrix(data.values, features, rows), np.sqrt(weight)[:, None]
    center = (weight / weight.sum()).astype(np.float32) @ x
    x = (x - center) * root.astype(np.float32)
    y = (data.targets[rows] - np.average(data.targets[rows], axis=0, weights=weight)) * root
    gram = (x.T @ x).astype(float) + penalty * np.eye(len(features))
    return center, gram, (x.T @ y.astype(np.float32)).astype(float)


def linear_errors(data: Encoded, features: Sequence[int]) -> tuple[np.ndarray, float]:
    """The residuals of least squares on all the rows, and by how much their variance is too small."""
    rows, mean = np.arange(len(data.weight)), np.average(data.targets, axis=0, weights=data.weight)
    errors = data.targets - mean - linear_effects(data, features, rows, rows, _TRACE_OF_PENALTY)
    return errors, len(rows) / max(len(rows) - len(features) - 1, 1)


def linear_effects(
    data: Encoded, features: Sequence[int], train: np.ndarray, test: np.ndarray, penalty: float = 1.0
) -> np.ndarray:
    """Ridge regression's predictions for the test rows, less the mean. The penalty is in rows a feature."""
    center, gram, moments = ridge_sums(data, features, train, penalty * len(features))
    return (_matrix(data.values, features, test) - center) @ np.linalg.solve(gram, moments)


def tree_predictions(
    data: Encoded, features: Sequence[int], train: np.ndarray, test: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Predictions for the test rows, and each one's variance that more trees would remove."""
    held_out = np.ascontiguousarray(_matrix(data.codes, features, test))
    grown = [
        (_boosted if kind == BOOSTING else _averaged)(data, features, train, held_out, seed)
        for kind in data.trees
    ]
    predictions, jitters = zip(*grown, strict=True)
    return np.mean(predictions, axis=0), np.mean(jitters, axis=0) / len(grown)


def _boosted(
    data: Encoded, features: Sequence[int], train: np.ndarray, test: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.ensemble import HistGradientBoostingRegressor

    model = HistGradientBoostingRegressor(
        learning_rate=0.3,
        max_iter=30,
        max_leaf_nodes=int(np.clip(len(train) // 300, 10, 40)),
        min_samples_leaf=15,
        l2_regularization=20.0,
        early_stopping=False,
        random_state=seed % 2**32,
    )
    weight = data.weight[train]
    model.fit(
        _matrix(data.codes, features, train), data.targets[train, 0], weight if np.ptp(weight) else None
    )
    return model.predict(test)[:, None], np.zeros(len(test))


def _averaged(
    data: Encoded, features: Sequence[int], train: np.ndarray, test: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    count = int(np.clip(_FOREST_WORK / 100 / len(train), *_TREES))
    total, squares = np.zeros((len(test), data.targets.shape[1])), np.zeros(len(test))
    for tree in _forest(data, features, train, count, len(train), seed):
        each = tree.predict(test, check_input=False).reshape(total.shape)
        total += each
        squares += (each**2).sum(axis=1)
    mean = total / count
    return mean, (squares / count - (mean**2).sum(axis=1)) / (count - 1)


def importances(data: Encoded, features: Sequence[int], rows: np.ndarray, seed: int) -> np.ndarray:
    """Each feature's share of the squared error that a forest removes."""
    count = int(np.clip(_FOREST_WORK / (len(rows) * (len(features) + 100)), *_RANKING_TREES))
    per_tree = max(int(4 * _FOREST_WORK / (count * (len(features) + 30))), 2_000)
    trees = _forest(data, features, rows, count, per_tree, seed)
    total = np.sum([tree.feature_importances_ for tree in trees], axis=0)
    return total / (total.sum() or 1.0)


def _forest(
    data: Encoded, features: Sequence[int], rows: np.ndarray, count: int, per_tree: int, seed: int
) -> Iterator[Any]:
    """Extremely randomized trees. scikit-learn's forest is slower to set up a small tree than to grow it."""
    from sklearn.tree import ExtraTreeRegressor

    random = np.random.RandomState(seed % 2**32)
    x, y, weight = _matrix(data.codes, features, rows), data.targets[rows], data.weight[rows]
    leaf = 1 + (min(len(rows), per_tree) > 200) + 2 * (min(len(rows), per_tree) > 2_000)
    tried = min(len(features), max(len(features) // 3, 3))
    for _ in range(count):
        drawn = weight if per_tree >= len(rows) else weight * (random.rand(len(rows)) < per_tree / len(rows))
        tree = ExtraTreeRegressor(
            min_samples_leaf=leaf + data.continuous, max_features=tried, max_depth=40, random_state=random
        )
        yield tree.fit(x, y, drawn, check_input=False)
