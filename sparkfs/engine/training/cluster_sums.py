"""Collect sums by cluster of dependent rows, such as a group or a period, in a bounded number of buckets."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

BUCKET_COUNT = 256
# w is the weight, x a term and y the label.
_CLUSTER_AGGREGATES = {
    "w": "sum(w)",
    "ww": "sum(w * w)",
    "x": "sum(w * x)",
    "xx": "sum(w * x * x)",
    "y": "sum(w * y)",
    "xy": "sum(w * x * y)",
}
_BUCKET_SUMMANDS = ("w", "ww", "w * w", "x", "xx", "xx - x * x / w", "xy - x * y / w")


def collect_cluster_sums(
    frame: DataFrame, key_sqls: Sequence[str], weight_sql: str, label: Column, terms: Sequence[Column]
) -> list[np.ndarray]:
    """For each clustering, return the fields of `ClusterSums` as a (fields, terms, non-empty buckets) array.

    Each of `key_sqls` identifies a row's cluster by a BIGINT: a hash, or a small index, whose order the
    buckets keep. `label` and `terms` are finite doubles.
    """
    rows = frame.select(
        F.expr(f"array({', '.join(key_sqls)})").alias("keys"),
        F.expr(weight_sql).alias("w"),
        label.alias("y"),
        F.array(*terms).alias("terms"),
    )
    rows = rows.selectExpr("posexplode(keys) AS (clustering, key)", "w", "y", "terms")
    rows = rows.selectExpr("clustering", "key", "w", "y", "posexplode(terms) AS (term, x)")
    clusters = rows.groupBy("clustering", "term", "key").agg(
        *(F.expr(sql).alias(name) for name, sql in _CLUSTER_AGGREGATES.items())
    )
    buckets = clusters.groupBy("clustering", "term", F.expr(f"pmod(key, {BUCKET_COUNT})"))
    table = np.array(buckets.agg(*(F.expr(f"sum({sql})") for sql in _BUCKET_SUMMANDS)).collect(), float)
    sums = np.zeros((len(key_sqls), len(_BUCKET_SUMMANDS), len(terms), BUCKET_COUNT))
    clustering, term, bucket = table[:, :3].astype(np.intp).T
    sums[clustering, :, term, bucket] = table[:, 3:]
    return [fields[:, :, fields[0, 0] > 0] for fields in sums]
