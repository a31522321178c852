import datetime as dt
import math

import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql.types import StructField, StructType

from sparkfs import SelectorModel
from sparkfs.aggregates.feature import Feature
from sparkfs.engine.encoding.assembly import Encoding
from sparkfs.engine.schemas.slots import get_attribute_names
from sparkfs.errors import SparkfsError
from sparkfs.io.reading import read_frame
from sparkfs.selectors.selection import Selection
from sparkfs.spark.expressions import build_double_column
from tests.report.example import make_example_selection

VECTOR_SIZE = 2**24
LAST_SLOT = VECTOR_SIZE - 1
QUOTED_LEVEL = "it's \\ é"


def make_model(features, candidate_columns, output=None, means=(), incomplete=(), levels=()):
    selection = Selection(
        [feature.name for feature in features],
        encoding=Encoding(features, dict(means), list(incomplete), dict(levels)),
        candidate_columns=candidate_columns,
    )
    return SelectorModel(selection, outputCol=output)


def make_slot(index, name=None, column="v.`w"):
    return Feature(name or f"{column}[{index}]", column, slot=index)


@pytest.fixture(scope="module")
def vectors(spark):
    attributes = {"numeric": [{"idx": LAST_SLOT, "name": "last"}], "binary": [{"idx": 2, "name": "two"}]}
    field = StructField(
        "v.`w", VectorUDT(), metadata={"ml_attr": {"attrs": attributes, "num_attrs": VECTOR_SIZE}}
    )
    rows = [
        (1.0, Vectors.sparse(VECTOR_SIZE, {2: 1.0, 9: 5.0, LAST_SLOT: 3.0}), Vectors.dense(1, 2)),
        (2.0, Vectors.sparse(VECTOR_SIZE, {LAST_SLOT: math.nan}), Vectors.sparse(2, {0: 4})),
        (None, None, Vectors.dense(0, math.inf)),
    ]
    return spark.createDataFrame(rows, StructType().add("x", "double").add(field).add("small", VectorUDT()))


def test_transform_drops_only_rejected_candidates(spark):
    frame = spark.range(1).selectExpr("id", "1 as `a.b`", "2 as `c``d`", "3 as `E f`", "4 as other")
    model = make_model([Feature("c`d", "c`d")], ["a.b", "c`d", "e f", "absent"])
    assert model.transform(frame).columns == ["id", "c`d", "other"]
    assert model.transform(frame.selectExpr("*", "id")).columns == ["id", "c`d", "other", "id"]
    with pytest.raises(SparkfsError, match="lacks the selected column 'c`d'"):
        model.transform(frame.select("id"))
    for data, kind in (("table.csv", "str"), (pd.DataFrame(), "pandas.DataFrame")):
        with pytest.raises(SparkfsError, match=f"takes a Spark DataFrame, not {kind}"):
            model.transform(data)
    with pytest.raises(SparkfsError, match="already has a column 'other'"):
        model.setOutputCol("other").transform(frame)


@pytest.mark.core
def test_scalars_are_encoded_for_any_model(spark):
    rows = [
        (1.5, QUOTED_LEVEL, dt.date(1970, 1, 11), True, 1.0),
        (None, "rare", None, False, math.nan),
        (math.inf, None, dt.date(1969, 12, 31), None, 1e7),
    ]
    frame = spark.createDataFrame(rows, "`a.b` double, plan string, day date, flag boolean, code double")
    selected = [
        Feature("plan", "plan", "categorical", "string"),
        Feature("a.b", "a.b"),
        Feature("day", "day", "date", "date"),
        Feature("flag", "flag", "boolean", "boolean"),
        Feature("code", "code", "categorical"),
    ]
    model = make_model(
        selected,
        frame.columns,
        "out.put",
        levels={"plan": ["basic", QUOTED_LEVEL], "code": [1e7]},
        means={"a.b": -1e-7, "day": 4.5, "flag": 0.5},
        incomplete=["a.b"],
    )
    result = model.transform(frame)
    assert result.columns == [*frame.columns, "out.put"]
    assert [name for _, name in sorted(get_attribute_names(result.schema["out.put"]).items())] == [
        *("plan=basic", f"plan={QUOTED_LEVEL}", "plan is missing", "a.b", "a.b is missing"),
        *("day", "flag", "code=10000000", "code is missing"),
    ]
    assert [list(row["out.put"].toArray()) for row in result.collect()] == [
        [0, 1, 0, 1.5, 0, 10, 1, 0, 0],
        [0, 0, 0, -1e-7, 1, 4.5, 0, 0, 1],
        [0, 0, 1, -1e-7, 1, -1, 0.5, 1, 0],
    ]


@pytest.mark.core
def test_vectors_are_sliced_and_assembled_in_order(vectors):
    selected = [
        make_slot(LAST_SLOT, "last"),
        Feature("x", "x"),
        make_slot(1, column="small"),
        make_slot(2, "two"),
        make_slot(5),
    ]
    means = {"last": 30, "x": 1.5, "small[1]": 7, "two": 0.5, "v.`w[5]": 0}
    result = make_model(selected, vectors.columns, "out", means=means, incomplete=["last"]).transform(vectors)
    rows = result.collect()
    assert result.columns == [*vectors.columns, "out"]
    assert get_attribute_names(result.schema["v.`w"]) == {0: "two", 1: "v.`w[5]", 2: "last"}
    assert result.schema["v.`w"].metadata["ml_attr"]["attrs"]["binary"] == [{"idx": 0, "name": "two"}]
    assert (rows[0]["v.`w"], rows[2]["v.`w"]) == (Vectors.sparse(3, {0: 1, 2: 3}), None)
    assert [list(row.out.toArray()) for row in rows] == [
        [3, 0, 1, 2, 1, 0],
        [30, 1, 2, 0, 0, 0],
        [30, 1, 1.5, 7, 0.5, 0],
    ]


def test_double_column_reads_dense_and_sparse_slots(vectors):
    rows = vectors.select(
        build_double_column(make_slot(9)), build_double_column(make_slot(0, column="small"))
    ).collect()
    assert list(map(tuple, rows)) == [(5, 1), (0, 4), (None, 0)]


def test_an_empty_selection_and_an_output_in_place(vectors):
    result = make_model([], vectors.columns, "out").transform(vectors)
    assert [(row.out.size, len(row)) for row in result.collect()] == [(0, 1)] * 3
    in_place = make_model([make_slot(0, column="small")], vectors.columns, "small").transform(vectors)
    assert [list(row.small.toArray()) for row in in_place.collect()] == [[1], [4], [0]]


def test_the_output_never_replaces_a_selected_number(vectors):
    with pytest.raises(SparkfsError, match="already has a column 'X'"):
        make_model([Feature("x", "x")], vectors.columns, "X").transform(vectors)


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_column_that_is_empty_in_a_text_file_is_missing_for_any_type(spark, tmp_path, suffix):
    text = {"csv": "id,x,day\n1,,NA\n2,,\n", "jsonl": '{"id": 1, "x": null, "day": ""}\n' * 2}[suffix]
    path = tmp_path / f"batch.{suffix}"
    path.write_text(text)
    selected = [Feature("x", "x"), Feature("day", "day", "date", "date")]
    model = make_model(selected, [], "out", means={"x": 1.5, "day": 7}, incomplete=["x"])
    batch = read_frame(spark, path)
    assert [list(row.out.toArray()) for row in model.transform(batch).collect()] == [[1.5, 1, 7]] * 2
    with pytest.raises(Exception, match="was empty now holds text"):
        model.transform(batch.union(batch.selectExpr("id", "'a'", "day"))).collect()


def test_column_of_another_shape_raises(vectors):
    with pytest.raises(SparkfsError, match="'x' is of type double, but was vector"):
        make_model([make_slot(0, column="x")], []).transform(vectors)
    with pytest.raises(SparkfsError, match="has 16,777,216 slots"):
        make_model([make_slot(VECTOR_SIZE)], []).transform(vectors)


@pytest.mark.core
def test_codes_are_encoded_only_from_a_type_whose_levels_match(spark):
    code = Feature("code", "code", "categorical", "bigint")
    model = make_model([code], ["code"], "out", levels={"code": ["7"]})
    assert list(model.transform(spark.sql("SELECT 7 AS CODE")).first().out.toArray()) == [1, 0]
    with pytest.raises(SparkfsError, match="'code' is of type double, but was bigint"):
        model.transform(spark.sql("SELECT 7D AS code"))


def test_duplicate_column_names_with_a_sliced_vector_raise(vectors):
    with pytest.raises(SparkfsError, match="more than one column 'x'"):
        make_model([make_slot(2)], []).transform(vectors.selectExpr("*", "x"))


def test_transform_works_on_a_streaming_frame(spark, vectors, tmp_path):
    vectors.write.parquet(str(tmp_path / "in"))
    stream = spark.readStream.schema(vectors.schema).parquet(str(tmp_path / "in"))
    result = make_model([make_slot(2), Feature("x", "x")], vectors.columns, "out").transform(stream)
    writer = result.writeStream.option("checkpointLocation", str(tmp_path / "state")).trigger(
        availableNow=True
    )
    writer.start(str(tmp_path / "out")).awaitTermination()
    rows = spark.read.parquet(str(tmp_path / "out")).collect()
    assert sorted(list(row.out.toArray()) for row in rows) == [[0, 0], [0, 2], [1, 1]]


def test_results_survive_saving(tmp_path):
    model = SelectorModel(make_example_selection())
    model.save(tmp_path / "m")
    loaded = SelectorModel.load(tmp_path / "m")
    assert loaded.selection.encoding.features == model.selection.encoding.features
    pd.testing.assert_frame_equal(loaded.summary(), model.summary())
    pd.testing.assert_frame_equal(loaded.matrix(), model.matrix())
    assert loaded.html() == model.html()
    with pytest.raises(SparkfsError, match=r"AutoSelector made no 'path' table\. It made 'bins'"):
        loaded.path()


def test_repr_html_and_plot():
    model = SelectorModel(make_example_selection())
    assert repr(model).startswith("SelectorModel: kept 5 of 40 features: 'tenure', 'plan'")
    assert all(
        text in model._repr_html_() for text in ("Kept 5 of 40", "likely leak", "tenure", "and 28 more")
    )
    figure = model.plot()
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()][:5] == model.selectedFeatures
    assert figure._repr_png_().startswith(b"\x89PNG")
