import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from sparkfs.engine.training.cluster_sums import collect_cluster_sums
from tests.selectors.wrapping.in_memory import compute_cluster_sums


@pytest.mark.core
def test_sums_by_bucket_match_numpy(spark):
    rng = np.random.default_rng(0)
    index = np.arange(900)
    table = pd.DataFrame(rng.uniform(1, 2, (900, 4)), columns=["a", "b", "y", "w"])
    table = table.assign(fine=index % 300, coarse=index // 200)
    frame = spark.createDataFrame(table)
    actual = collect_cluster_sums(frame, ["fine", "coarse"], "w", F.col("y"), [F.col("a"), F.col("b")])
    for sums, key in zip(actual, ["fine", "coarse"], strict=True):
        expected = [compute_cluster_sums(table[key], table[name], table.y, table.w) for name in "ab"]
        np.testing.assert_allclose(sums, np.concatenate(expected, axis=1), atol=1e-9)
