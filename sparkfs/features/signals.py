"""Signal columns of the spectral stages, and their division into windows that fit in a Python worker."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, NumericType

from sparkfs.errors import SparkfsError
from sparkfs.features.batch_udf import restore_metadata
from sparkfs.spark.columns import generate_temporary_name
from sparkfs.spark.expressions import get_column, quote_identifier
from sparkfs.stages.converters import require_number
from sparkfs.stages.params import Setting

ARROW_SIGNAL_TYPE = pa.list_(pa.float64())
BLOCK_VALUES = 1 << 21
#: A recording with a larger fraction of gaps has the wrong sample rate or unit, or is several recordings.
_MAX_GAP_FRACTION = 1 / 3
#: The same holds if its other intervals differ from the sampling period by more than this, on average.
_MAX_MEAN_INTERVAL_ERROR = 0.05


class HasSampleRate:
    sampleRate = Setting("The sample rate in Hz.", require_number(above=0))


class SampleTiming(NamedTuple):
    """How the rows of a table with a row per sample are ordered and grouped."""

    time_in_periods: Column
    recording_columns: Sequence[str]
    split_columns: Sequence[str]
    error_message: str  # for a recording whose samples are not one period apart


def is_signal_type(data_type: DataType) -> bool:
    """Return whether `data_type` is a vector or an array of numbers."""
    is_numeric_array = isinstance(data_type, ArrayType) and isinstance(data_type.elementType, NumericType)
    return is_numeric_array or isinstance(data_type, VectorUDT)


def build_signal_column(name: str, data_type: DataType) -> Column:
    """Convert an array or vector column to an array of doubles."""
    if not is_signal_type(data_type):
        raise SparkfsError(
            f"Column {name!r} is of type {data_type.simpleString()}, "
            "but must be an array of numbers or a vector."
        )
    if isinstance(data_type, VectorUDT):
        return F.when(get_column(name).isNotNull(), vector_to_array(get_column(name)))
    return F.expr(f"CAST({quote_identifier(name)} AS ARRAY<DOUBLE>)")


def build_max_length_column(signals: Iterable[Column], minimum: int = 0) -> Column:
    """Build the length of a row's longest signal. `minimum` also hides the size of null: -1 or null."""
    return F.greatest(F.lit(minimum), *map(F.size, signals)).cast("long")


def split_arrays_into_blocks(
    frame: DataFrame, signals: dict[str, Column], window_length: int, hop_length: int, index_column: str
) -> DataFrame:
    """Return a row per block of consecutive windows, with each signal sliced to the block.

    `index_column` receives the index of the block's first window.
    """
    windows_per_block = max((BLOCK_VALUES // len(signals) - window_length) // hop_length + 1, 1)
    frame = frame.withColumns(signals)
    max_length = build_max_length_column(map(get_column, signals), window_length)
    last_window = F.floor((max_length - window_length) / hop_length)
    frame = frame.withColumn(
        index_column, F.explode(F.sequence(F.lit(0), last_window, F.lit(windows_per_block)))
    )
    start = (F.col(index_column) * hop_length + 1).cast("int")
    block_length = F.lit((windows_per_block - 1) * hop_length + window_length)
    return frame.withColumns({name: F.slice(get_column(name), start, block_length) for name in signals})


def group_samples_into_windows(
    frame: DataFrame,
    channels: Sequence[str],
    timing: SampleTiming,
    window_length: int,
    hop_length: int,
    samples_column: str,
) -> DataFrame:
    """Return the last row of each complete window, with `samples_column` in place of the channels.

    That column is a flat array of unordered samples, each its position in the window and then its channels.
    """
    other_columns = frame.drop(*channels).schema
    keys = {f"key{index}": get_column(name) for index, name in enumerate(timing.recording_columns)}
    samples = frame.select(
        *(value.alias(name) for name, value in keys.items()),
        timing.time_in_periods.alias("time"),
        F.struct(F.lit(0), *map(get_column, timing.split_columns)).alias("split"),
        F.array(*(get_column(name).cast("double") for name in channels)).alias("values"),
        F.struct(*map(get_column, other_columns.names)).alias("others"),
    ).where(F.abs("time") < float("inf"))
    samples = _number_contiguous_runs(samples, list(keys), window_length, timing.error_message)

    index_in_run = F.col("row_number") - F.col("run_start")
    first_window = F.greatest(F.floor((index_in_run - window_length) / hop_length) + 1, F.lit(0))
    last_window = F.floor(index_in_run / hop_length)
    samples = samples.withColumn("window", F.explode(F.sequence(first_window, last_window)))
    position = index_in_run - F.col("window") * hop_length
    last_row = generate_temporary_name()
    windows = samples.groupBy(*keys, "run_start", "window").agg(
        F.flatten(F.collect_list(F.concat(F.array(position.cast("double")), "values"))).alias(samples_column),
        F.first(F.when(position == window_length - 1, F.col("others")), ignorenulls=True).alias(last_row),
    )
    complete_windows = windows.where(F.col(last_row).isNotNull()).select(f"{last_row}.*", samples_column)
    return restore_metadata(complete_windows, other_columns.fields)


def _number_contiguous_runs(
    samples: DataFrame, keys: list[str], window_length: int, error_message: str
) -> DataFrame:
    """Add each sample's `row_number` in its recording, and `run_start`, that of its run's first sample.

    A run ends at a gap in `time` or a change in `split`. The job fails if the intervals are not one period.
    """
    by_time = Window.partitionBy(*keys).orderBy("time")
    samples = samples.withColumns(
        {
            "row_number": F.row_number().over(by_time),
            "interval_error": F.col("time") - F.lag("time").over(by_time) - 1,
            "is_same_split": F.col("split").eqNullSafe(F.lag("split").over(by_time)),
        }
    )
    is_gap = F.abs("interval_error") > 0.5
    preceding_rows = by_time.rowsBetween(Window.unboundedPreceding, 0)
    run_start = F.max(F.when(is_gap | ~F.col("is_same_split"), F.col("row_number"))).over(preceding_rows)

    all_rows = by_time.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    # The lower bound keeps a recording of a few stray samples from failing the job.
    sample_count = F.greatest(F.count("time").over(all_rows), F.lit(window_length))
    gap_count = F.count_if(is_gap).over(all_rows)
    total_error = F.abs(F.sum(F.when(~is_gap, F.col("interval_error"))).over(all_rows))
    is_invalid = gap_count > _MAX_GAP_FRACTION * sample_count
    is_invalid |= total_error > _MAX_MEAN_INTERVAL_ERROR * sample_count + 1
    run_start = F.when(is_invalid, F.raise_error(error_message)).otherwise(run_start)
    return samples.withColumn("run_start", run_start)
