"""Represent images as bags of visual words."""

from __future__ import annotations

import logging
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.ml import Estimator, Model
from pyspark.ml.clustering import KMeans
from pyspark.ml.functions import array_to_vector
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, BinaryType, FloatType, StructField, StructType

from sparkfs.engine.schemas.slots import build_numeric_vector_metadata
from sparkfs.errors import SparkfsError
from sparkfs.features.batch_udf import DOUBLE_ARRAY, BatchUdf, add_batch_udf_column
from sparkfs.features.columns import convert_to_nullable_vector, get_column_types
from sparkfs.features.tasks.keypoints import DESCRIPTOR_SIZE, KEYPOINT_FIELDS, SiftFunction, import_opencv
from sparkfs.progress import report_progress
from sparkfs.spark.columns import add_columns, generate_temporary_name, validate_new_names
from sparkfs.spark.expressions import get_column
from sparkfs.stages.converters import BOOLEAN, COLUMN_NAME, require_integer
from sparkfs.stages.params import HasSeed, Setting
from sparkfs.stages.stage import Stage, validate_dataframe

log = logging.getLogger(__name__)

_DESCRIPTORS_PER_WORD = 100
_MAX_SAMPLED_DESCRIPTORS = 100_000
_FIELD_TYPES = {
    "words": DOUBLE_ARRAY,
    "keypoints": ArrayType(DOUBLE_ARRAY),
    "descriptors": ArrayType(ArrayType(FloatType())),
}
_FIELD_PARAMS = {"words": "outputCol", "keypoints": "keypointsCol", "descriptors": "descriptorsCol"}
_IMAGE_SHAPE_FIELDS = ("height", "width", "nChannels")


class _DescriptorSample(NamedTuple):
    descriptors: list[str]  # each a JSON array
    image_count: int
    unreadable_count: int


class SiftStage(Stage):
    """The Params and the SIFT extraction that `SiftFeatures` and `SiftModel` share."""

    inputCol = Setting(
        "The column of images: image structs, or the bytes of files. By default, 'image' or 'content'.",
        COLUMN_NAME,
    )
    outputCol = Setting("The output column for the bag of visual words.", COLUMN_NAME, default="sift")
    keypointsCol = Setting("An optional output column for the keypoints.", COLUMN_NAME)
    descriptorsCol = Setting("An optional output column for the descriptors.", COLUMN_NAME)
    normalize = Setting(
        "Whether to divide the word counts by the image's number of keypoints.", BOOLEAN, default=True
    )
    maxSide = Setting(
        "The maximum length in pixels of an image's longer side. A larger image is downscaled.",
        require_integer(16, 8192),
        default=800,
    )
    maxKeypoints = Setting(
        "The maximum number of keypoints per image. The strongest are kept.",
        require_integer(1, 20_000),
        default=500,
    )

    def _resolve_output_columns(self, frame: DataFrame) -> dict[str, str]:
        """Return the output column of each requested field, and validate that `frame` lacks it."""
        names = {field: self.get_setting(param) for field, param in _FIELD_PARAMS.items()}
        outputs = {field: name for field, name in names.items() if name}
        remedy = "Choose another outputCol, keypointsCol or descriptorsCol."
        validate_new_names(frame, outputs.values(), remedy)
        return outputs

    def _add_sift_column(
        self, frame: DataFrame, name: str, fields: tuple[str, ...], vocabulary: np.ndarray | None = None
    ) -> DataFrame:
        """Add the struct column `name`, with `fields` from `_FIELD_TYPES`."""
        import_opencv()  # to fail before a job starts
        content, shape = self._resolve_image_columns(frame)
        max_keypoints = self.get_setting("maxKeypoints")
        field_bytes = {
            "words": 0 if vocabulary is None else 8 * len(vocabulary),
            "keypoints": 8 * len(KEYPOINT_FIELDS) * max_keypoints,
            "descriptors": 4 * DESCRIPTOR_SIZE * max_keypoints,
        }
        output_bytes = sum(field_bytes[field] for field in fields)
        udf = BatchUdf(
            function=SiftFunction(
                fields, self.get_setting("maxSide"), max_keypoints, vocabulary, self.get_setting("normalize")
            ),
            inputs=[(content, pa.binary()), (shape, pa.list_(pa.int32()))],
            return_type=StructType([StructField(field, _FIELD_TYPES[field]) for field in fields]),
            row_bytes=F.greatest(F.length(content), F.lit(output_bytes)),
        )
        return add_batch_udf_column(frame, name, udf)

    def _resolve_image_columns(self, frame: DataFrame) -> tuple[Column, Column]:
        """Return the bytes of the images, and their shape, which is null unless they are raw pixels."""
        name = self.get_setting("inputCol") or ("image" if "image" in frame.columns else "content")
        [data_type] = get_column_types(frame, [name], "image")
        image = get_column(name)
        if isinstance(data_type, BinaryType):
            return image, F.lit(None).cast("array<int>")
        if isinstance(data_type, StructType) and {"data", *_IMAGE_SHAPE_FIELDS} <= set(data_type.names):
            return image["data"], F.array(*(image[field].cast("int") for field in _IMAGE_SHAPE_FIELDS))
        raise SparkfsError(
            f"inputCol={name!r} is of type {data_type.simpleString()}. "
            "Read the images with spark.read.format('binaryFile') or format('image')."
        )


class SiftFeatures(HasSeed, SiftStage, Estimator):
    """Learn a vocabulary of visual words, by k-means on a sample of SIFT descriptors.

    `fit` returns a `SiftModel`, which counts the words of each image. The input comes from Spark's
    `binaryFile` or `image` source. OpenCV must be installed on the driver and the executors.

    Examples
    --------
    >>> import cv2
    >>> pixels = np.random.default_rng(0).integers(0, 256, (4, 64, 64), dtype=np.uint8)
    >>> files = [(cv2.imencode(".png", image)[1].tobytes(),) for image in pixels]
    >>> images = spark.createDataFrame(files, "content binary")
    >>> model = sparkfs.SiftFeatures(numWords=3).fit(images)
    >>> model.vocabulary.shape
    (3, 128)
    >>> model.transform(images).columns
    ['content', 'sift']
    """

    numWords = Setting(
        "The number of visual words in the vocabulary.", require_integer(2, 10_000), default=100
    )

    def __init__(
        self,
        *,
        inputCol: str | None = None,
        outputCol: str | None = None,
        numWords: int | None = None,
        keypointsCol: str | None = None,
        descriptorsCol: str | None = None,
        normalize: bool | None = None,
        maxSide: int | None = None,
        maxKeypoints: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(locals())

    def _fit(self, dataset: DataFrame) -> SiftModel:
        validate_dataframe(self, dataset)
        if dataset.isStreaming:
            raise SparkfsError("Fit SiftFeatures on a batch DataFrame. The model can transform streams.")
        self._resolve_output_columns(dataset)  # to report a name conflict before the scan
        with report_progress("Finding keypoints"):
            descriptors, image_count, unreadable_count = self._sample_descriptors(dataset)
        if unreadable_count:
            log.warning("%s of %s images could not be read.", f"{unreadable_count:,}", f"{image_count:,}")
        word_count = self.get_setting("numWords")
        if len(descriptors) < word_count:
            raise SparkfsError(
                f"{image_count - unreadable_count:,} readable images of {image_count:,} gave "
                f"{len(descriptors):,} distinct descriptors, fewer than numWords={word_count}. "
                "Lower numWords, or add images."
            )
        with report_progress("Learning the vocabulary"):
            vocabulary = _fit_vocabulary(
                dataset.sparkSession, descriptors, word_count, self.get_setting("seed")
            )
        model = SiftModel(vocabulary, unreadable_count)
        return model.setParams(**{param.name: self.get_setting(param.name) for param in model.params})

    def _sample_descriptors(self, frame: DataFrame) -> _DescriptorSample:
        """Sample descriptors, and count the images, in one pass.

        Each hash bucket keeps one descriptor, so the sample is independent of row order and partitioning.
        """
        bucket_count = min(_DESCRIPTORS_PER_WORD * self.get_setting("numWords"), _MAX_SAMPLED_DESCRIPTORS)
        result_column = generate_temporary_name()
        image_descriptors = F.col(result_column)["descriptors"]
        rows = self._add_sift_column(frame, result_column, ("descriptors",)).select(
            image_descriptors.isNull().alias("is_unreadable"),
            F.posexplode_outer(image_descriptors).alias("position", "descriptor"),
        )
        descriptor_hash = F.xxhash64(F.lit(self.get_setting("seed")), "descriptor")
        bucket = F.when(F.col("position").isNotNull(), F.pmod(descriptor_hash, F.lit(bucket_count)))
        aggregates = rows.groupBy(bucket).agg(
            F.to_json(F.min_by("descriptor", descriptor_hash).cast("array<int>")).alias("descriptor"),
            F.count_if(F.coalesce("position", F.lit(0)) == 0).alias("image_count"),
            F.count_if("is_unreadable").alias("unreadable_count"),
        )
        buckets = aggregates.collect()
        return _DescriptorSample(
            descriptors=sorted(row["descriptor"] for row in buckets if row["descriptor"] is not None),
            image_count=sum(row["image_count"] for row in buckets),
            unreadable_count=sum(row["unreadable_count"] for row in buckets),
        )


class SiftModel(SiftStage, Model):
    """Add each image's bag of visual words, as a vector. An unreadable image gives null.

    It is the result of `SiftFeatures.fit`, and has that stage's Params, except `numWords` and `seed`.

    Attributes
    ----------
    vocabulary : numpy.ndarray
        The centroid of each visual word, with shape (`numWords`, 128).
    unreadableImages : int
        The number of images that `fit` could not decode.

    Examples
    --------
    >>> import cv2
    >>> pixels = np.random.default_rng(0).integers(0, 256, (64, 64), dtype=np.uint8)
    >>> files = [(cv2.imencode(".png", pixels)[1].tobytes(),), (b"not an image",)]
    >>> images = spark.createDataFrame(files, "content binary")
    >>> model = sparkfs.SiftFeatures(numWords=2).fit(images)
    >>> model.unreadableImages
    1
    >>> model.setKeypointsCol("keypoints").transform(images).columns
    ['content', 'sift', 'keypoints']
    """

    def __init__(self, vocabulary: np.ndarray | None = None, unreadableImages: int = 0) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.unreadableImages = unreadableImages

    def _transform(self, dataset: DataFrame) -> DataFrame:
        validate_dataframe(self, dataset)
        if self.vocabulary is None:
            raise SparkfsError("This SiftModel is not fitted. Get one from SiftFeatures.fit, or from load.")
        outputs = self._resolve_output_columns(dataset)
        result_column = generate_temporary_name()
        frame = self._add_sift_column(dataset, result_column, tuple(outputs), self.vocabulary)
        result = F.col(result_column)
        values = {
            "words": convert_to_nullable_vector(result["words"]),
            "keypoints": F.transform(result["keypoints"], _build_keypoint_struct),
            "descriptors": result["descriptors"],
        }
        columns = {name: values[field] for field, name in outputs.items()}
        words_name = outputs["words"]
        slot_names = [f"{words_name}_{word}" for word in range(len(self.vocabulary))]
        metadata = {words_name: build_numeric_vector_metadata(slot_names)}
        return add_columns(frame, columns, metadata).drop(result_column)

    def _get_state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        items = {} if self.vocabulary is None else {"vocabulary": self.vocabulary}
        return {"unreadable": self.unreadableImages}, items

    def _set_state(self, meta: dict[str, Any], items: dict[str, Any]) -> None:
        self.vocabulary = items.get("vocabulary")
        self.unreadableImages = meta["unreadable"]


def _build_keypoint_struct(values: Column) -> Column:
    return F.struct(*(values[index].alias(name) for index, name in enumerate(KEYPOINT_FIELDS)))


def _fit_vocabulary(spark: SparkSession, descriptors: list[str], word_count: int, seed: int) -> np.ndarray:
    """Cluster JSON `descriptors` with MLlib's k-means, and return the centroids."""
    # K-means scans its input repeatedly, which would rerun SIFT on a platform that cannot cache.
    frame = spark.createDataFrame([(text,) for text in descriptors], "descriptor string")
    points = array_to_vector(F.from_json("descriptor", DOUBLE_ARRAY)).alias("features")
    # With one partition, a seed gives the same centroids on any cluster.
    model = KMeans(k=word_count, seed=seed, initMode="random").fit(frame.coalesce(1).select(points))
    return np.array(model.clusterCenters())
