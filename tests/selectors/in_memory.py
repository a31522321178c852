"""Run a selector's `choose` on a pandas table, without Spark."""

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkfs.aggregates.batch import Batch
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target import Target
from sparkfs.profiling.in_memory import build_in_memory_dataset
from sparkfs.selectors.candidates import Candidates


def build_candidates(table, regression=False, weight=None, forced=()):
    """Build the candidates of a pandas `table` whose label is the column `y`."""
    batch = Batch(len(table))
    features = {}
    for name, values in table.items():
        if pd.api.types.is_numeric_dtype(values):
            batch.number_columns[name] = values.to_numpy(float)
            features[name] = Feature(name, name)
        else:
            batch.text_columns[name] = pa.array(values, pa.string(), from_pandas=True)
            features[name] = Feature(name, name, "categorical", "string")
    target_columns = {"label": features.pop("y"), "weight": features.pop(weight, None)}
    if regression:
        edges = np.unique(np.quantile(table.y, np.arange(1, 10) / 10))
        target = Target(**target_columns, task="regression", edges=tuple(edges))
    else:
        classes = np.unique(
            table.y if target_columns["label"].is_categorical else table.y.astype(float)
        ).tolist()
        target = Target(
            **target_columns, task="classification", classes=tuple(classes), positive=len(classes) - 1
        )
    return Candidates(build_in_memory_dataset(batch, list(features.values()), target), forced)
