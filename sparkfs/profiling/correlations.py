"""`sparkfs.correlations`."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame

from sparkfs.aggregates.covariance.comoments import CoMoments
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.pairwise.pair_moments import PairMoments
from sparkfs.aggregates.target import Target
from sparkfs.engine.scanning.dataset import Data, Dataset
from sparkfs.engine.schemas.features import FeatureSet, Schema
from sparkfs.errors import SparkfsError
from sparkfs.profiling.api import to_name_list
from sparkfs.profiling.arguments import validate_arguments
from sparkfs.profiling.label import resolve_weight_column
from sparkfs.spark.expressions import get_column
from sparkfs.stats.association.pairwise import compute_pairwise_pearson

MAX_FEATURES = 5000


@validate_arguments
def correlations(
    data: Data,
    *,
    features: Iterable[str] | None = None,
    exclude: Iterable[str] = (),
    weight: str | None = None,
) -> pd.DataFrame:
    """Compute the Pearson correlation matrix, usually in one pass.

    Each pair is correlated over the rows where both of its features are finite.

    Parameters
    ----------
    data : pyspark.sql.DataFrame, str or path-like
        A DataFrame, or the path of a file, directory or table. A path to plain Parquet is fastest.
    features : iterable of str, optional
        The columns or vector slots to correlate, at most 5,000. By default, all that are not categorical.
    exclude : iterable of str, default ()
        The columns or slots to leave out.
    weight : str, optional
        A column of row weights.

    Returns
    -------
    pandas.DataFrame
        A square matrix with a row and a column per feature. It is NaN for a constant feature.

    Examples
    --------
    >>> sparkfs.correlations(df, features=["age", "tenure", "churned"]).round(2)
              age  tenure  churned
    age      1.00    0.01    -0.19
    tenure   0.01    1.00    -0.34
    churned -0.19   -0.34     1.00
    """
    dataset = Dataset.open(data)
    schema = Schema(dataset.schema)
    target = Target(weight=resolve_weight_column(schema, weight))
    requested_names = None if features is None else to_name_list(features)
    feature_set = schema.resolve_features(requested_names, to_name_list(exclude), roles=to_name_list(weight))
    for feature in feature_set.features:
        if feature.is_categorical and feature.name in (requested_names or ()):
            raise SparkfsError(
                f"{feature.name!r} is categorical. Use CorrelationSelector with measure='association'."
            )
    numeric_features = _list_numeric_features(dataset, feature_set)
    moments = dataset.scan(
        CoMoments(numeric_features, pairwise=True), numeric_features, target, "Correlating"
    )

    def collect_comoments(pairs: np.ndarray) -> np.ndarray:
        pair_moments = PairMoments(numeric_features, pairs, {})
        return dataset.scan(pair_moments, pair_moments.features, target, "Refining correlations").comoments

    matrix, _ = compute_pairwise_pearson(moments.pool_folds(), collect_comoments)
    names = [feature.name for feature in numeric_features]
    return pd.DataFrame(matrix[:-1, :-1], names, names)  # the last row and column are the label's


def _list_numeric_features(dataset: Dataset, feature_set: FeatureSet) -> list[Feature]:
    """List the numeric features, with each vector column expanded to its slots."""
    entries = [feature for feature in feature_set.features if not feature.is_categorical]
    sizes = [
        _read_vector_size(dataset.frame, entry.column) if entry.kind == "vector" else 1 for entry in entries
    ]
    if not 0 < sum(sizes) <= MAX_FEATURES:
        raise SparkfsError(
            f"There are {sum(sizes):,} numeric features, but a correlation matrix needs from 1 to "
            f"{MAX_FEATURES:,}. List the ones to correlate in features."
        )
    features = []
    for entry, size in zip(entries, sizes, strict=True):
        if entry.kind == "vector":
            slots = set(range(size)).difference(feature_set.excluded_slots[entry.column])
            features += [feature_set.get_slot(entry.column, slot) for slot in sorted(slots)]
        else:
            features.append(entry)
    return features


def _read_vector_size(frame: DataFrame, column_name: str) -> int:
    """Return the size of the first non-null vector in the column, or 0 if there is none."""
    column = get_column(column_name)
    row = frame.select(column).where(column.isNotNull()).first()
    return 0 if row is None else row[0].size
