"""What a release saved loads, and gives the output that it gave then. See examples.py."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
from pyspark.ml import PipelineModel

import sparkfs
from sparkfs.stages.stage import Stage
from tests.saved.examples import describe_example

ARCHIVE = Path(__file__).parent / "format_1.zip"
EXPECTED = json.loads(zipfile.Path(ARCHIVE, "expected.json").read_text())
CORE_EXAMPLES = {"predictor", "Discretizer-model", "sparse-profile"}


@pytest.fixture(scope="module")
def saved_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format_1")
    shutil.unpack_archive(ARCHIVE, directory)
    return directory


def load_example(directory, name):
    class_name = EXPECTED[name]["class"]
    saved_class = PipelineModel if class_name == "PipelineModel" else getattr(sparkfs, class_name)
    return saved_class.load(str(directory / name))


def assert_same_output(actual, expected, path):
    """A later release may add keys, such as a score's column, but changes and removes none."""
    if isinstance(expected, dict):
        assert actual.keys() >= expected.keys(), path
        for key, value in expected.items():
            assert_same_output(actual[key], value, f"{path}/{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_same_output(actual[index], value, f"{path}/{index}")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-9, abs=1e-12), path
    else:
        assert actual == expected, path


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.core] if name in CORE_EXAMPLES else []) for name in EXPECTED],
)
def test_saved_example_gives_its_released_output(spark, saved_directory, name):
    example = load_example(saved_directory, name)
    assert_same_output(describe_example(spark, name, example), EXPECTED[name]["output"], name)


@pytest.mark.parametrize("name", ["ForwardSelector-model", "Discretizer-model", "sparse-profile"])
def test_saving_again_keeps_the_output(spark, saved_directory, tmp_path, name):
    load_example(saved_directory, name).save(str(tmp_path / name))
    example = load_example(tmp_path, name)
    assert_same_output(describe_example(spark, name, example), EXPECTED[name]["output"], name)


@pytest.mark.parametrize("name", ["FilterSelector-model", "grouped-profile"])
def test_saved_example_still_renders_its_report(saved_directory, name):
    assert "income" in load_example(saved_directory, name).html()


def test_every_public_stage_has_an_example():
    public = {name: getattr(sparkfs, name) for name in sparkfs.__all__}
    stages = {name for name, item in public.items() if isinstance(item, type) and issubclass(item, Stage)}
    assert stages <= {example["class"] for example in EXPECTED.values()}
