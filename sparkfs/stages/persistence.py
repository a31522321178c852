"""Saving and loading stages, alone and inside MLlib's pipelines and validators.

A saved stage is a directory. `metadata` tells MLlib's readers which class to ask, `stage.zip` holds the
Params and the fitted state, and `parts/` holds nested MLlib stages in their own format.
"""

import json
import os
import re
import time
from functools import partial
from importlib import import_module
from typing import Any

import pyspark
from pyspark.ml.param import Params
from pyspark.ml.util import BaseReadWrite, MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import SparkSession

from sparkfs.errors import SparkfsError
from sparkfs.io import archive, storage
from sparkfs.spark.errors import wrap_io_errors
from sparkfs.spark.sessions import find_active_session

_ARCHIVE = "stage.zip"
# Where MLlib's pipelines and validators put a stage. Spark itself reads the metadata there.
_INSIDE_MLLIB = re.compile(r"/(stages/\d+_[^/]+|bestModel|estimator|epm_\w+|subModels/(fold\d+/)?\d+)$")
#: The relative paths in a saved stage, for `storage.find_foreign_files`.
STAGE_PATHS = rf"(parts/.+/)?(metadata|stage\.zip)|parts/.+/{storage.PART_FILE}"


class PersistentStage(Params, MLReadable, MLWritable):
    """A stage that saves its Params, and the fitted state that a subclass supplies."""

    #: Raise this when `_get_state` changes so that an earlier release could not read it.
    _format_version = 2

    def write(self) -> "StageWriter":
        return StageWriter(self)

    @classmethod
    def read(cls) -> "StageReader":
        return StageReader(cls)

    def _get_state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the fitted state: JSON values, and named arrays, tables or MLlib stages."""
        return {}, {}

    def _set_state(self, meta: dict[str, Any], items: dict[str, Any]) -> None:
        """Restore the result of `_get_state`."""


class StageWriter(MLWriter):
    def __init__(self, stage: PersistentStage) -> None:
        super().__init__()
        self._stage = stage

    def save(self, path: storage.AnyPath) -> None:
        stage = self._stage
        meta, items = stage._get_state()
        values = {
            "params": {param.name: value for param, value in stage._paramMap.items()},
            "items": dict(items),
        }
        parts = [
            (group, name, values[group].pop(name))
            for group in values
            for name, value in list(values[group].items())
            if isinstance(value, Params)
        ]
        for _, name, part in parts:
            if not isinstance(part, MLWritable):
                raise SparkfsError(f"Cannot save {name}: {type(part).__name__} is not MLWritable.")
        header = {
            "uid": stage.uid,
            "params": values["params"],
            # Saved, so that a later release's defaults do not change a saved stage.
            "defaults": {param.name: value for param, value in stage._defaultParamMap.items()},
            "parts": [(group, name, _get_class_path(part)) for group, name, part in parts],
            "state": meta,
        }
        packed = archive.pack_archive(type(stage).__name__, stage._format_version, header, values["items"])
        spark, target = _resolve_target(self, path)
        with storage.replace_directory(
            spark, target, partial(self._validate_existing, spark, target)
        ) as directory:
            for _, name, part in parts:
                with wrap_io_errors("write", f"{target}/parts/{name}"):
                    part.write().save(_get_part_path(spark, directory, name))
            storage.write_bytes(spark, f"{directory}/metadata", _build_mllib_metadata(stage))
            storage.write_bytes(spark, f"{directory}/{_ARCHIVE}", packed)

    def _validate_existing(self, spark: SparkSession | None, path: str) -> None:
        if not self.shouldOverwrite:
            raise SparkfsError(f"{path} already exists. Choose a new path, or use .write().overwrite().save.")
        # A killed Connect client leaves a stage that has `_started` but no archive.
        is_stage = any(storage.path_exists(spark, f"{path}/{name}") for name in (_ARCHIVE, "_started"))
        foreign_files = storage.find_foreign_files(spark, path, STAGE_PATHS if is_stage else None)
        if foreign_files:
            raise SparkfsError(
                f"Cannot overwrite {path}: it would delete {foreign_files[0]}, which is not part of a saved "
                "sparkfs stage. Move that file, or choose another path."
            )


class StageReader(MLReader):
    def __init__(self, stage_class: type[PersistentStage]) -> None:
        super().__init__()
        self._class = stage_class

    def load(self, path: storage.AnyPath) -> Any:
        spark, target = _resolve_target(self, path)
        kind = self._class.__name__
        storage.validate_not_interrupted(spark, target)
        if storage.path_exists(spark, target) and not storage.path_exists(spark, f"{target}/{_ARCHIVE}"):
            raise SparkfsError(
                f"{path} is not a saved sparkfs {kind}: it has no {_ARCHIVE}. "
                "Check the path: a command saves its model in the subdirectory 'model' of its output, "
                "and a saved pipeline loads with Pipeline.load or PipelineModel.load."
            )
        packed = storage.read_bytes(spark, f"{target}/{_ARCHIVE}")
        header, items, _ = archive.unpack_archive(packed, kind, self._class._format_version, path)
        stage = self._class()
        try:
            values = {"params": header["params"], "items": items}
            for group, name, class_path in header["parts"]:
                with wrap_io_errors("read", f"{target}/parts/{name}"):
                    values[group][name] = _import_readable_class(class_path).load(
                        _get_part_path(spark, target, name)
                    )
            stage._resetUid(header["uid"])
            stage._setDefault(**header["defaults"])
            stage._set(**values["params"])
            stage._set_state(header["state"], items)
        except (LookupError, TypeError, AttributeError) as error:
            raise archive.build_corruption_error(path, kind) from error
        return stage


def _resolve_target(access: BaseReadWrite, path: storage.AnyPath) -> tuple[SparkSession | None, str]:
    spark = access._sparkSession or find_active_session()
    target = os.fspath(path).rstrip("/")
    if spark is not None and _INSIDE_MLLIB.search(target):
        return spark, storage.resolve_shared_path(spark, target)
    return spark, target


def _get_part_path(spark: SparkSession | None, directory: str, name: str) -> str:
    if spark is None:
        raise SparkfsError(
            f"The stage's {name} is an MLlib object, which needs a Spark session. Start one first."
        )
    return storage.resolve_shared_path(spark, f"{storage.resolve_path(spark, directory)}/parts/{name}")


def _get_class_path(stage: object) -> str:
    return f"{type(stage).__module__}.{type(stage).__name__}"


def _import_readable_class(class_path: str) -> type[MLReadable]:
    module, name = class_path.rsplit(".", 1)
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise SparkfsError(
            f"The saved stage holds a {class_path}. Install its package to load it."
        ) from error
    if not issubclass(found, MLReadable):
        raise TypeError(class_path)
    return found


def _build_mllib_metadata(stage: PersistentStage) -> bytes:
    fields = {
        "class": _get_class_path(stage),
        "timestamp": int(time.time() * 1000),
        "sparkVersion": pyspark.__version__,
        "uid": stage.uid,
        "paramMap": {},
        "defaultParamMap": {},
    }
    return json.dumps(fields).encode()
