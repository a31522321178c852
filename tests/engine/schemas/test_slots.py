"""Every slot has a unique name, and a one-hot level's name shows its column."""

import pytest
from pyspark.ml.feature import OneHotEncoder, StringIndexer
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql.types import DoubleType, StructField, StructType

import sparkfs
from sparkfs import SparkfsError
from sparkfs.engine.schemas.features import Schema
from sparkfs.engine.schemas.slots import build_vector_metadata


def make_vector(column, names, attribute_type="numeric"):
    attributes = [(attribute_type, {"name": name}) for name in names]
    return StructField(column, VectorUDT(), metadata=build_vector_metadata(attributes))


def make_schema(*fields, scalars=(), vocabulary=None):
    return Schema(StructType([*fields, *(StructField(name, DoubleType()) for name in scalars)]), vocabulary)


def list_slot_names(feature_set):
    return [name for names in feature_set.slot_names.values() for name in names.values()]


@pytest.mark.parametrize(
    ("vectors", "expected"),
    [
        ([("plan", "ab", "binary")], ["plan[a]", "plan[b]"]),
        ([("plan", "201", "binary")], ["plan['2']", "plan['0']", "plan['1']"]),
        ([("plan", "01", "binary")], ["plan[0]", "plan[1]"]),
        ([("v", ["plan_oh_a", "plan=b", "x is missing"], "binary")], ["plan_oh_a", "plan=b", "x is missing"]),
        ([("p", ["n_y", "l_a"], "binary"), ("q", ["n_y"], "binary")], ["p[n_y]", "p[l_a]", "q[n_y]"]),
        ([("v", "ab"), ("w", "bc")], ["a", "v[b]", "w[b]", "c"]),
        ([("v", "aaa")], ["a", "v[a]", "v[2]"]),
    ],
    ids=["one-hot", "numeric levels", "indices", "assembled", "shared level", "shared name", "duplicates"],
)
def test_slot_names(vectors, expected):
    schema = make_schema(*(make_vector(*arguments) for arguments in vectors))
    assert list_slot_names(schema.resolve_features()) == expected


def test_assembled_binary_columns_and_vocabulary_words_keep_their_names():
    vectors = make_vector("v", ["flag"], "binary"), make_vector("w", "01", "binary")
    schema = make_schema(*vectors, scalars=["flag"], vocabulary={"w": ["no", "yes"]})
    assert list_slot_names(schema.resolve_features(["v", "w"])) == ["flag", "no", "yes"]


def test_an_unambiguous_alias_finds_its_slot():
    vectors = (
        make_vector("plan", "ab", "binary"),
        make_vector("region", "bc", "binary"),
        make_vector("v", "x"),
    )
    schema = make_schema(*vectors)
    features = schema.resolve_features(["a", "region[0]", "v[x]"]).features
    assert [feature.name for feature in features] == ["plan[a]", "region[b]", "x"]
    assert schema.resolve_features(exclude=["c"]).excluded_slots["region"] == [1]
    with pytest.raises(SparkfsError, match=r"'b' is ambiguous\. Use 'plan\[b\]' or 'region\[b\]'"):
        schema.resolve_features(exclude=["b"])


def test_excluding_a_column_keeps_a_level_of_the_same_name():
    schema = make_schema(make_vector("country", ["id", "us"], "binary"), scalars=["id"])
    assert schema.resolve_features(exclude=["id"]).excluded_slots == {"country": []}


@pytest.mark.core
def test_two_one_hot_vectors_with_the_same_levels(spark):
    table = spark.range(90).selectExpr("chr(97 + id % 3) plan", "chr(97 + id DIV 30) region", "id % 3 = 1 y")
    indices, vectors = ["plan_index", "region_index"], ["plan_oh", "region_oh"]
    table = StringIndexer(inputCols=["plan", "region"], outputCols=indices).fit(table).transform(table)
    table = OneHotEncoder(inputCols=indices, outputCols=vectors, dropLast=False).fit(table).transform(table)
    model = sparkfs.FilterSelector(labelCol="y", inputCols=vectors, k=1).fit(table)
    assert sorted(model.summary().index) == [f"{vector}[{level}]" for vector in vectors for level in "abc"]
    assert model.selectedFeatures == ["plan_oh[b]"]
    reduced = model.transform(table)
    assert list(sparkfs.profile(reduced, "y", features=["plan_oh"]).scores().index) == ["plan_oh[b]"]


def test_settings_and_lookups_take_an_alias(spark):
    schema = StructType([make_vector("plan", "ab", "binary"), StructField("y", DoubleType())])
    table = spark.createDataFrame([(Vectors.dense(n % 2, 1 - n % 2), n % 2 / 1) for n in range(8)], schema)
    profile = sparkfs.profile(table, "y", bins={"a": [0.25]})
    assert profile.edges("plan[a]") == profile.edges("a") == [0.25]
    assert sparkfs.FilterSelector(inputCols=["b"], k=1).fit(profile).selectedFeatures == ["plan[b]"]
