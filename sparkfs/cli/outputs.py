"""Write the output directory. It is validated and locked before the scan, and committed when complete."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from sparkfs import __version__
from sparkfs.cli.chain import FittedChain, ensure_dataframe
from sparkfs.cli.config import Config
from sparkfs.cli.formatting import format_csv, format_json, reset_feature_index
from sparkfs.errors import SparkfsError
from sparkfs.io import storage
from sparkfs.io.locations import resolve_local_path
from sparkfs.profiling.profile import Profile
from sparkfs.spark.errors import wrap_io_errors
from sparkfs.stages.persistence import STAGE_PATHS

log = logging.getLogger(__name__)

REPORT_FILE = "report.html"
_FORMAT_VERSION = 1
_MARKER_FILE = "sparkfs.json"
_OUTPUT_NAMES = (
    *(_MARKER_FILE, REPORT_FILE, "selection.json", "model", "profile", "data"),
    *("scores.csv", "summary.csv", "steps.csv", "interactions.csv"),
)
# `model` is one stage, or a pipeline of sparkfs's and MLlib's stages.
_MODEL_PATHS = rf"model/(stages/\d+_[^/]+/)?({STAGE_PATHS})|model/stages/.+/{storage.PART_FILE}"
_OUTPUT_PATHS = "|".join([*map(re.escape, _OUTPUT_NAMES), _MODEL_PATHS])


@contextmanager
def open_output_directory(spark: SparkSession, config: Config) -> Iterator[str | None]:
    """Yield the staging directory to write to, or None if `config` has no output path."""
    path = config.output.path
    if path is None:
        yield None
        return
    _validate_disjoint(spark, config.input.path, path)
    marker = format_json({"format_version": _FORMAT_VERSION, "sparkfs": __version__}).encode()
    validate_existing = partial(_validate_replaceable, spark, path, config.output.overwrite)
    with storage.replace_directory(spark, path, validate_existing) as directory:
        # Written first, so that the partial output of a killed Connect client can be overwritten.
        storage.write_bytes(spark, f"{directory}/{_MARKER_FILE}", marker)
        yield directory
    log.info("Wrote %s", path)


def _validate_disjoint(spark: SparkSession, input_path: str, output_path: str) -> None:
    canonical_input = _get_canonical_path(spark, input_path)
    canonical_output = _get_canonical_path(spark, output_path)
    if canonical_input.startswith(canonical_output):
        raise SparkfsError(
            f"The output {output_path} holds the input {input_path}. Choose another directory."
        )
    if canonical_output.startswith(canonical_input) and storage.path_exists(spark, input_path):
        raise SparkfsError(
            f"The output {output_path} is inside the input {input_path}. Choose another directory."
        )


def _get_canonical_path(spark: SparkSession, path: str) -> str:
    local_path = resolve_local_path(spark, path)
    resolved = os.path.realpath(local_path) if local_path else storage.resolve_path(spark, path)
    return resolved.rstrip("/") + "/"


def _validate_replaceable(spark: SparkSession, path: str, overwrite: bool) -> None:
    if not storage.path_exists(spark, f"{path}/{_MARKER_FILE}"):
        local_path = resolve_local_path(spark, path)
        if local_path and os.path.isdir(local_path) and not os.listdir(local_path):
            return
        raise SparkfsError(
            f"{path} exists and is not a sparkfs output, so it is never replaced. Choose another directory."
        )
    if not overwrite:
        raise SparkfsError(f"{path} holds an earlier output. Choose another directory, or give --overwrite.")
    foreign_files = storage.find_foreign_files(spark, path, _OUTPUT_PATHS)
    if foreign_files:
        raise SparkfsError(
            f"{path} holds {foreign_files[0]}, which sparkfs did not write. "
            "Move it, or choose another directory."
        )


def write_table(spark: SparkSession, directory: str, name: str, table: pd.DataFrame) -> None:
    """Write `table` to the CSV file of this `name`."""
    storage.write_bytes(spark, f"{directory}/{name}.csv", format_csv(table).encode())


def write_profile(spark: SparkSession, directory: str, profile: Profile, scores: pd.DataFrame) -> None:
    """Write the output of the score command."""
    write_table(spark, directory, "scores", scores)
    profile.save(f"{directory}/profile")
    profile.report(f"{directory}/{REPORT_FILE}")


def write_selection(
    spark: SparkSession, directory: str, config: Config, chain: FittedChain, data: DataFrame | str
) -> None:
    """Write the output of the select and run commands."""
    merged_model = chain.merged_model
    selection = merged_model.selection
    record = {
        "format_version": _FORMAT_VERSION,
        "selected": merged_model.selectedFeatures,
        "warnings": selection.warnings,
        "notes": selection.notes,
        "model_class": type(chain.model).__name__,
        "input": config.input.path,
        "facts": selection.facts,
    }
    storage.write_bytes(spark, f"{directory}/selection.json", format_json(record).encode())
    write_table(spark, directory, "summary", reset_feature_index(merged_model.summary()))
    if len(selection.steps):
        write_table(spark, directory, "steps", selection.steps)
    if "scores" in selection.tables:
        write_table(spark, directory, "scores", reset_feature_index(selection.tables["scores"]))
    merged_model.report(f"{directory}/{REPORT_FILE}")

    model_path = f"{directory}/model"
    with wrap_io_errors("write", model_path):
        is_pipeline = chain.model is not merged_model  # MLlib's writer does not resolve paths as sparkfs does
        chain.model.save(storage.resolve_shared_path(spark, model_path) if is_pipeline else model_path)
    if config.output.reduced:
        reduced = chain.model.transform(ensure_dataframe(spark, data))
        data_path = f"{directory}/data"
        with wrap_io_errors("write", data_path):
            reduced.write.format(config.output.reduced).save(storage.resolve_shared_path(spark, data_path))
