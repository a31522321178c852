import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.ml.stat import Correlation

from sparkfs import SparkfsError, correlations


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(80, 3)) @ np.tri(3), columns=["a", "b.c", "incomplete"])
    table.loc[::4, "incomplete"] = np.nan
    return table.assign(constant=1.0, text="x", w=random.integers(0, 4, 80))


@pytest.mark.core
def test_weighted_matrix_matches_pandas_on_repeated_rows(spark, table, tmp_path):
    table.to_parquet(tmp_path / "table.parquet")
    expected = table.loc[table.index.repeat(table.w)].drop(columns=["text", "w"]).corr()
    for data in (spark.createDataFrame(table), tmp_path / "table.parquet"):
        pd.testing.assert_frame_equal(correlations(data, weight="w"), expected, atol=1e-12)


def test_vector_matrix_matches_mllib(spark):
    rows = [(Vectors.dense(row),) for row in np.random.default_rng(0).normal(size=(30, 3))]
    data = spark.createDataFrame(rows, ["v"])
    actual = correlations(data, exclude="v[2]")
    assert list(actual) == ["v[0]", "v[1]"]
    np.testing.assert_allclose(actual, Correlation.corr(data, "v").head()[0].toArray()[:2, :2])


def test_invalid_input_is_rejected(spark, table):
    data = spark.createDataFrame(table)
    with pytest.raises(SparkfsError, match="'text' is categorical"):
        correlations(data, features=["a", "text"])
    with pytest.raises(SparkfsError, match="no rows"):
        correlations(data.limit(0))
    with pytest.raises(SparkfsError, match="16,777,216 numeric features"):
        correlations(spark.createDataFrame([(Vectors.sparse(2**24, {}),)], ["v"]))
