import pandas as pd
import pytest

import sparkfs
from sparkfs import SparkfsError


@pytest.fixture(scope="module")
def frame(spark):
    return spark.range(40).selectExpr("id % 2 AS y", "id % 3 AS x")


@pytest.mark.parametrize("function", ["profile", "interactions"])
@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ([["y", "x"]], {}, r"label must be the name of one column, but got \['y', 'x'\].* in features"),
        ([None], {}, "label must be the name of one column, but got None"),
        ([], {"labelCol": "y"}, "argument 'labelCol'. Did you mean 'label'"),
        (["y"], {"inputCols": ["x"]}, "argument 'inputCols'. Did you mean 'features'"),
        (["y"], {"weight": ["x"]}, "weight must be the name of one column"),
        (["y"], {"exclude": [0]}, "exclude must be a list of column names, but it contains 0"),
    ],
)
def test_error_names_the_argument(frame, function, arguments, keywords, message):
    with pytest.raises(SparkfsError, match=message):
        getattr(sparkfs, function)(frame, *arguments, **keywords)


def test_column_objects_are_rejected(frame):
    with pytest.raises(SparkfsError, match="label must be the name of one column, but got Column"):
        sparkfs.profile(frame, frame.y)
    with pytest.raises(SparkfsError, match="features must be a list of column names, but it contains Column"):
        sparkfs.correlations(frame, features=frame.x)


def test_pandas_table_is_rejected_with_its_conversion():
    with pytest.raises(SparkfsError, match=r"not pandas\.DataFrame.*createDataFrame"):
        sparkfs.profile(pd.DataFrame({"y": [0, 1]}), "y")


@pytest.mark.core
def test_pandas_on_spark_table_is_rejected_with_its_conversion(frame):
    pytest.importorskip("pyspark.pandas", reason="it needs pandas 2 or older", exc_type=ImportError)
    pandas_on_spark, model = frame.pandas_api(), sparkfs.FilterSelector(labelCol="y", k=1).fit(frame)
    expected = r"not pyspark\.pandas\.DataFrame.*to_spark\(\)"
    with pytest.raises(SparkfsError, match=expected):
        sparkfs.profile(pandas_on_spark, "y")
    with pytest.raises(SparkfsError, match=expected):
        model.transform(pandas_on_spark)
