import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml import Pipeline, PipelineModel
from scipy.spatial.distance import cdist

from sparkfs import SiftFeatures, SparkfsError
from sparkfs.engine.schemas.slots import get_attribute_names
from sparkfs.features import batch_udf
from sparkfs.features.tasks.keypoints import SiftFunction

cv2 = pytest.importorskip("cv2")
IMAGE_COUNT = 4


def draw_image(seed):
    """Draw random triangles within a disc, so that rotation crops none of them."""
    random = np.random.default_rng(seed)
    canvas = np.full((256, 256, 3), 128, np.uint8)
    for _ in range(25):
        corners = random.integers(65, 190, 2) + random.integers(-25, 25, (3, 2))
        cv2.fillPoly(canvas, [corners.astype(np.int32)], random.integers(0, 256, 3).tolist(), cv2.LINE_AA)
    return canvas


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    image_directory = tmp_path_factory.mktemp("images")
    for seed in range(IMAGE_COUNT):
        rotation = cv2.getRotationMatrix2D((128, 128), 35 + 50 * seed, 1)
        rotated = cv2.warpAffine(draw_image(seed), rotation, (256, 256), borderValue=(128,) * 3)
        cv2.imwrite(str(image_directory / f"original{seed}.png"), draw_image(seed))
        cv2.imwrite(str(image_directory / f"rotated{seed}.png"), cv2.resize(rotated, None, fx=1.25, fy=1.25))
    cv2.imwrite(str(image_directory / "blank.png"), np.zeros((40, 40), np.uint8))
    (image_directory / "broken.png").write_bytes(b"not an image")
    return image_directory


@pytest.fixture(scope="module")
def files(spark, image_directory):
    return spark.read.format("binaryFile").load(str(image_directory))


@pytest.fixture(scope="module")
def model(files, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("sift") / "model")
    Pipeline(stages=[SiftFeatures(numWords=100)]).fit(files).save(path)
    return PipelineModel.load(path).stages[0]


@pytest.fixture(scope="module")
def bags(model, files):
    return {Path(row["path"]).stem: row["sift"] for row in model.transform(files).collect()}


@pytest.mark.core
def test_rotated_and_rescaled_image_is_nearest_to_its_original(model, files, bags):
    rotated, originals = (
        [bags[f"{kind}{n}"] for n in range(IMAGE_COUNT)] for kind in ("rotated", "original")
    )
    assert cdist(rotated, originals).argmin(axis=1).tolist() == list(range(IMAGE_COUNT))
    assert get_attribute_names(model.transform(files).schema["sift"])[99] == "sift_99"


def test_unreadable_image_is_null_and_counted(model, bags):
    assert (model.unreadableImages, bags["broken"]) == (1, None)
    assert (sum(bags["blank"]), sum(bags["original0"])) == (0, pytest.approx(1))


def test_image_source_keypoints_match_opencv(spark, image_directory, model, monkeypatch):
    monkeypatch.setattr(batch_udf, "MIN_ARROW_UDF_VERSION", (99, 0))
    images = spark.read.format("image").load(
        [str(image_directory / f"{n}.png") for n in ("original0", "blank", "broken")]
    )
    stage = model.copy().setParams(keypointsCol="points", descriptorsCol="descriptors", normalize=False)
    rows = {Path(row["image"]["origin"]).stem: row for row in stage.transform(images).collect()}
    points, descriptors = cv2.SIFT_create().detectAndCompute(
        cv2.cvtColor(draw_image(0), cv2.COLOR_BGR2GRAY), None
    )
    actual = rows["original0"]
    assert sorted(actual["descriptors"]) == sorted(descriptors.tolist())
    assert sorted((point.x, point.y) for point in actual["points"]) == sorted(point.pt for point in points)
    words = cdist(descriptors, model.vocabulary).argmin(axis=1)
    assert list(actual["sift"]) == np.bincount(words, minlength=100).tolist()
    assert (rows["broken"][1:], rows["blank"]["points"]) == ((None,) * 3, [])


def test_keypoints_of_a_downscaled_image_are_in_original_pixels():
    canvas = cv2.circle(np.zeros((600, 900, 4), np.uint8), (600, 150), 40, (255,) * 4, -1)
    data = [cv2.imencode(".png", canvas)[1].tobytes(), canvas.tobytes(), b"", b"abc"]
    actual = SiftFunction(("keypoints",), 300, 1)(
        pa.array(data), pa.array([None, canvas.shape, None, [2, 2, 3]])
    )
    encoded, raw, *broken = actual.field("keypoints").to_pylist()
    assert (len(encoded), encoded, broken) == (1, raw, [None, None])
    assert encoded[0][:2] == pytest.approx([600, 150], abs=2)


def test_invalid_input_is_rejected(files, monkeypatch):
    with pytest.raises(SparkfsError, match="1 readable images of 2 gave 0 distinct descriptors"):
        SiftFeatures().fit(files.where("path LIKE '%/b%.png' AND length < 500"))
    with pytest.raises(SparkfsError, match="Read the images with"):
        SiftFeatures(inputCol="path").fit(files)
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(SparkfsError, match=r"pip install 'sparkfs\[images\]'"):
        SiftFeatures().fit(files)
