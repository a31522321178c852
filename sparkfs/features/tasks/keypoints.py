"""Run SIFT on a batch of images."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sparkfs.engine.tasks.memory import reuse_freed_memory
from sparkfs.errors import SparkfsError
from sparkfs.features.tasks.arrays import build_list_array

DESCRIPTOR_SIZE = 128
KEYPOINT_FIELDS = ("x", "y", "size", "angle", "response")
_PYRAMID_BYTES = 200_000_000  # SIFT allocates and frees a Gaussian pyramid of this size for each image
_EMPTY_FIELDS: dict[str, np.ndarray] = {
    "keypoints": np.empty((0, len(KEYPOINT_FIELDS))),
    "descriptors": np.empty((0, DESCRIPTOR_SIZE), np.float32),
    "words": np.empty(0),
}


def import_opencv() -> Any:
    """Import cv2, or raise an error that says how to install it."""
    try:
        import cv2
    except ImportError:
        raise SparkfsError(
            "SiftFeatures needs OpenCV, on the driver and the executors. Run: pip install 'sparkfs[images]'."
        ) from None
    return cv2


@dataclass(frozen=True)
class SiftFunction:
    """Compute each image's `fields`, among "keypoints", "descriptors" and "words". Null if unreadable."""

    fields: tuple[str, ...]
    max_side: int
    max_keypoints: int
    vocabulary: np.ndarray | None = None
    normalize: bool = True

    def __call__(self, contents: pa.Array, shapes: pa.ListArray) -> pa.StructArray:
        """`contents` holds encoded files, or raw pixels where `shapes` has height, width and channels."""
        cv2 = import_opencv()
        thread_count = cv2.getNumThreads()
        cv2.setNumThreads(1)  # a Spark task has one core
        results = []
        is_readable = np.zeros(len(contents), bool)
        try:
            with reuse_freed_memory(_PYRAMID_BYTES):
                for index, (content, shape) in enumerate(zip(contents, shapes.to_pylist(), strict=True)):
                    image = _decode_grayscale(content, shape)
                    if image is not None:
                        image, scale = self._downscale_image(image)
                        results.append(self._extract_fields(image, scale))
                        is_readable[index] = True
        finally:
            cv2.setNumThreads(thread_count)
        arrays = [_build_field_array(name, results, is_readable) for name in self.fields]
        return pa.StructArray.from_arrays(arrays, list(self.fields))

    def _downscale_image(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the image within `max_side`, and the ratio of the original size to its own in x and y."""
        cv2 = import_opencv()
        size = np.array(image.shape[::-1])
        new_size = np.maximum(np.rint(size * min(self.max_side / size.max(), 1)), 1).astype(int)
        return cv2.resize(image, new_size.tolist(), interpolation=cv2.INTER_AREA), size / new_size

    def _extract_fields(self, image: np.ndarray, scale: np.ndarray) -> dict[str, np.ndarray]:
        """Extract `fields` from a downscaled image, with keypoints in the original's pixels."""
        points, descriptors = import_opencv().SIFT_create(self.max_keypoints).detectAndCompute(image, None)
        keypoints = np.array([(*point.pt, point.size, point.angle, point.response) for point in points])
        keypoints = keypoints.reshape(-1, len(KEYPOINT_FIELDS))
        keypoints[:, :2] = (keypoints[:, :2] + 0.5) * scale - 0.5
        keypoints[:, 2] *= scale.mean()
        # OpenCV keeps every keypoint that ties with the last, which is thousands in a periodic pattern.
        strongest = np.argsort(-keypoints[:, 4], kind="stable")[: self.max_keypoints]
        descriptors = descriptors[strongest] if len(strongest) else _EMPTY_FIELDS["descriptors"]
        values = {"keypoints": keypoints[strongest], "descriptors": descriptors}
        if self.vocabulary is not None:
            # Squared distances, less each descriptor's squared norm, which does not affect the minimum.
            distances = (self.vocabulary**2).sum(axis=1) - 2 * descriptors @ self.vocabulary.T
            counts = np.bincount(distances.argmin(axis=1), minlength=len(self.vocabulary))
            values["words"] = counts / (max(len(strongest), 1) if self.normalize else 1)
        return {name: values[name] for name in self.fields}


def _decode_grayscale(content: pa.Scalar, shape: list[int] | None) -> np.ndarray | None:
    """Decode a file, or raw pixels of `shape`, to grayscale. Return None if it is unreadable."""
    if not content.is_valid:
        return None
    cv2 = import_opencv()
    buffer = np.frombuffer(content.as_buffer(), np.uint8)
    try:
        if shape is None:
            image = cv2.imdecode(buffer, cv2.IMREAD_GRAYSCALE)
        else:
            pixels = buffer.reshape(shape)
            image = pixels[:, :, 0] if shape[2] == 1 else cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
    except (cv2.error, TypeError, ValueError):
        return None
    return image if image is not None and image.size else None


def _build_field_array(name: str, results: list[dict[str, np.ndarray]], is_readable: np.ndarray) -> pa.Array:
    values = [result[name] for result in results]
    lengths = np.zeros(len(is_readable), int)
    lengths[is_readable] = [len(value) for value in values]
    return build_list_array(np.concatenate([_EMPTY_FIELDS[name], *values]), lengths, is_readable)
