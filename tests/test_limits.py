"""Input past a limit in docs/sizing.md is refused by name, before the work that it would take."""

import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql.types import DoubleType, StructField, StructType

import sparkfs
from sparkfs import SparkfsError
from sparkfs.engine.schemas.features import Schema
from sparkfs.errors import MAX_COLUMNS
from sparkfs.io.reading import read_frame

NAMES = [f"x{number}" for number in range(MAX_COLUMNS + 1)]


def test_columns():
    with pytest.raises(SparkfsError, match="100,001 columns, and the limit is 100,000"):
        Schema(StructType([StructField(name, DoubleType()) for name in NAMES]))


@pytest.mark.parametrize(
    ("name", "text"),
    [("t.csv", ",".join(NAMES)), ("t.json", "{" + ",".join(f'"{name}":1' for name in NAMES) + "}")],
    ids=["csv", "json"],
)
def test_columns_of_a_text_file(spark, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(SparkfsError, match=f"{name} has 100,001 columns, and the limit is 100,000"):
        read_frame(spark, tmp_path / name)


def test_vector_size(spark):
    data = spark.createDataFrame([(Vectors.sparse(2**31 - 1, {5: 1.0}), n) for n in (0, 1)], ["v", "y"])
    with pytest.raises(SparkfsError, match=r"'v' holds vectors of size 2,147,483,647, .* is 16,777,216"):
        sparkfs.profile(data, "y")


@pytest.mark.parametrize(
    ("classes", "groups", "settings", "message"),
    [
        (1001, 1, {}, "'y' has more than 1,000 distinct"),
        (2, 1001, {}, "'g' has more than 1,000 distinct"),
        (21, 1000, {}, "1,000 groups of 'g' by 21 classes is more than the limit of 20,000"),
        (2, 1, {"bins": 1001}, "from 2 to 1,?000"),
    ],
)
def test_classes_groups_and_bins(spark, classes, groups, settings, message):
    unread = "double(raise_error(string(id))) AS x"
    data = spark.range(3000).selectExpr(f"id % {classes} AS y", f"id % {groups} AS g", unread)
    with pytest.raises(SparkfsError, match=message):
        sparkfs.profile(data, "y", by="g", task="classification", **settings)
