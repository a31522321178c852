"""A fitted stage rejects a vector whose selected slot has another name."""

import pytest
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import VectorUDT
from pyspark.sql.types import DoubleType, StructField, StructType

import sparkfs
from sparkfs import SparkfsError
from sparkfs.aggregates.feature import Feature
from sparkfs.engine.schemas.slots import build_numeric_vector_metadata
from sparkfs.engine.schemas.validation import TransformSchema

RENAMED_SLOT_MESSAGE = "Slot 1 of 'v' is named 'd', but was 'b' when the stage was fitted"


def make_schema(slot_names, scalars=""):
    vector = StructField("v", VectorUDT(), metadata=build_numeric_vector_metadata(slot_names))
    return TransformSchema(StructType([vector, *(StructField(name, DoubleType()) for name in scalars)]))


def assemble_columns(table, names):
    return VectorAssembler(inputCols=list(names), outputCol="v").transform(table).select("v", "y")


@pytest.fixture(scope="module")
def table(spark):
    columns = "id % 7 a", "exp(id % 10) b", "id % 3 c", "id % 11 d", "id % 10 + rand(0) / 10 y"
    return spark.range(200).selectExpr(*columns)


@pytest.mark.parametrize(
    "fit",
    [
        lambda data: sparkfs.FilterSelector(labelCol="y", k=1).fit(data),
        lambda data: sparkfs.FilterSelector(labelCol="y", k=1, vocabulary={"v": list("pqr")}).fit(data),
        lambda data: sparkfs.ForwardSelector(labelCol="y", k=1).fit(data).pipeline,
        lambda data: sparkfs.Discretizer(labelCol="y", inputCols=["b"]).fit(data),
        lambda data: sparkfs.TransformSearch(labelCol="y", inputCols=["b"]).fit(data),
    ],
    ids=["selector", "vocabulary", "pipeline", "discretizer", "formulas"],
)
@pytest.mark.slow
def test_a_renamed_slot_is_rejected_after_save_and_load(table, tmp_path, fit):
    fitted = fit(assemble_columns(table, "abc"))
    path = str(tmp_path / "model")
    fitted.save(path)
    for model in (fitted, type(fitted).load(path)):
        model.transform(assemble_columns(table, "dbc"))
        with pytest.raises(SparkfsError, match=RENAMED_SLOT_MESSAGE):
            model.transform(assemble_columns(table, "adc"))


@pytest.mark.parametrize(
    ("name", "attribute_name", "slot_names"),
    [("b", "b", ""), ("b", "b", "aBc"), ("word", "", "adc"), ("v[1]", "", "adc")],
    ids=["no attributes now", "other case", "vocabulary", "no attributes at fit time"],
)
def test_a_slot_that_is_not_known_to_differ_is_accepted(name, attribute_name, slot_names):
    make_schema(slot_names).resolve_fitted_feature(Feature(name, "v", slot=1, attribute_name=attribute_name))


def test_a_renumbered_one_hot_level_is_rejected():
    with pytest.raises(SparkfsError, match="is named '7', but was '5'"):
        make_schema("37").resolve_fitted_feature(Feature("v['5']", "v", slot=1, attribute_name="5"))


@pytest.mark.parametrize(
    ("name", "scalars", "candidate_names"),
    [("b", "b", ""), ("b", "", "abc"), ("v[b]", "", ["v[a]", "v[b]"])],
    ids=["source column", "other candidates", "qualified"],
)
def test_a_model_of_release_0_1_rejects_a_renamed_slot(name, scalars, candidate_names):
    with pytest.raises(SparkfsError, match=RENAMED_SLOT_MESSAGE):
        make_schema("adc", scalars).validate_slot_names([Feature(name, "v", slot=1)], candidate_names)


@pytest.mark.parametrize(
    ("name", "slot_names", "warning_count"),
    [
        ("b", "abc", 0),
        ("v[b]", "abc", 0),
        ("v[b]", ["a", "v[b]"], 0),
        ("v[1]", "abc", 0),
        ("b", "012", 0),
        ("b", ["counts_0", "counts_1"], 0),
        ("b", ["a_scaled", "b_scaled"], 1),
        ("word", "abc", 1),
    ],
)
def test_a_model_of_release_0_1_accepts_what_a_vocabulary_explains(caplog, name, slot_names, warning_count):
    make_schema(slot_names, "b").validate_slot_names([Feature(name, "v", slot=1)], [name, "other"])
    assert caplog.text.count("Unless that name came from `vocabulary`") == warning_count


def test_a_selector_model_of_release_0_1_rejects_a_renamed_slot(table):
    model = sparkfs.FilterSelector(labelCol="y", k=1).fit(assemble_columns(table, "abc"))
    features = model.selection.encoding.features
    features[:] = [Feature(*feature[:5]) for feature in features]
    model.transform(assemble_columns(table, "abc"))
    with pytest.raises(SparkfsError, match=RENAMED_SLOT_MESSAGE):
        model.transform(assemble_columns(table, "adc"))


def test_a_loaded_profile_keeps_the_attribute_names(table, tmp_path):
    path = tmp_path / "profile"
    sparkfs.profile(assemble_columns(table, "abc"), "y", vocabulary={"v": list("pqr")}).save(path)
    assert sparkfs.Profile.load(path).get_feature("q").attribute_name == "b"
