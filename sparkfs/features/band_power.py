"""Compute the power of each channel in each frequency band, by time window."""

from __future__ import annotations

from functools import partial
from typing import Any

from pyspark.ml import Transformer
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, NumericType, StructType

from sparkfs.engine.schemas.features import Schema
from sparkfs.errors import SparkfsError
from sparkfs.features import signals
from sparkfs.features.batch_udf import DOUBLE_ARRAY, BatchUdf, add_batch_udf_column
from sparkfs.features.columns import get_column_types
from sparkfs.features.tasks.spectra import BandPowerFunction, get_band_slice
from sparkfs.spark.columns import generate_temporary_name, validate_new_names
from sparkfs.spark.expressions import build_double_sql, get_column, quote_identifier
from sparkfs.stages.converters import (
    BOOLEAN,
    COLUMN_NAME,
    COLUMN_NAMES,
    Converter,
    require_dict,
    require_list,
    require_number,
    require_one_of,
)
from sparkfs.stages.params import Setting
from sparkfs.stages.stage import Stage, validate_dataframe

EEG_BANDS: dict[str, list[float]] = {
    "delta": [0.5, 4],
    "theta": [4, 8],
    "alpha": [8, 12],
    "beta": [12, 30],
    "gamma": [30, 45],
}
#: The maximum number of values in a window, over all channels.
MAX_WINDOW_VALUES = 1 << 23
_WINDOW_START_COLUMN = "window_start"
_DEFAULT_WINDOW_SECONDS = 4.0  # with timeCol
_SECONDS_PER_UNIT = {"seconds": 1.0, "milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9}
_RESULT_TYPE = StructType().add("windows", ArrayType(DOUBLE_ARRAY))


def _convert_band(limits: Any) -> list[float]:
    low, high = require_list(require_number(0)).convert(limits)
    if low >= high:
        raise ValueError(limits)
    return [low, high]


class BandPower(signals.HasSampleRate, Stage, Transformer):
    """Compute the power of each channel in each frequency band, in columns such as `O1_alpha`.

    The input has an array per channel or, with `timeCol`, a row per sample. With `windowSeconds` or
    `timeCol`, the output has a row per window. The spectrum is estimated by Welch's method, and integrated
    over each band by Simpson's rule. A window with a missing sample gives null. `sampleRate` is required.

    Examples
    --------
    A 10 Hz sine of amplitude 2 has a power of 2, all in the alpha band.

    >>> wave = 2 * np.sin(2 * np.pi * 10 * np.arange(512) / 128)
    >>> recordings = spark.createDataFrame([(wave.tolist(),)], ["O1"])
    >>> stage = sparkfs.BandPower(sampleRate=128, bands={"alpha": [8, 12], "beta": [12, 30]})
    >>> row = stage.transform(recordings).first()
    >>> round(row["O1_alpha"]), round(row["O1_beta"])
    (2, 0)
    """

    inputCols = Setting("The channel columns. By default, every array of numbers.", COLUMN_NAMES)
    bands = Setting(
        "The frequency bands. By default, the EEG bands delta, theta, alpha, beta and gamma.",
        require_dict(
            Converter("", _convert_band), "a dict from a name to [low, high] in Hz, with low below high"
        ),
    )
    relative = Setting(
        "Whether to divide each band's power by the channel's total power.", BOOLEAN, default=False
    )
    windowSeconds = Setting(
        "The window length in seconds. By default, the whole array, or 4 with timeCol.",
        require_number(above=0),
    )
    overlap = Setting(
        "The fraction by which consecutive windows overlap.", require_number(0, 0.99), default=0.5
    )
    segmentSeconds = Setting(
        "The length in seconds of the segments that Welch's method averages.",
        require_number(above=0),
        default=4.0,
    )
    timeCol = Setting(
        "For a row per sample, the column with its time: a timestamp, a duration or a number.", COLUMN_NAME
    )
    timeUnit = Setting(
        "The unit of a numeric timeCol.", require_one_of(*_SECONDS_PER_UNIT, "samples"), default="seconds"
    )
    recordingCol = Setting("For a row per sample, the column that identifies its recording.", COLUMN_NAME)
    splitCols = Setting("For a row per sample, the columns that are constant within a window.", COLUMN_NAMES)

    def __init__(
        self,
        *,
        inputCols: list[str] | None = None,
        sampleRate: float | None = None,
        bands: dict[str, Any] | None = None,
        relative: bool | None = None,
        windowSeconds: float | None = None,
        overlap: float | None = None,
        segmentSeconds: float | None = None,
        timeCol: str | None = None,
        timeUnit: str | None = None,
        recordingCol: str | None = None,
        splitCols: list[str] | None = None,
    ) -> None:
        super().__init__(locals())

    def _transform(self, dataset: DataFrame) -> DataFrame:
        validate_dataframe(self, dataset)
        has_sample_rows = self.isSet("timeCol")
        channels = self._resolve_channels(dataset)
        for name in ("timeUnit", "recordingCol", "splitCols"):
            if self.isSet(name) and not has_sample_rows:
                raise SparkfsError(f"{name} is for a row per sample. Set timeCol too, or unset {name}.")
        band_names, function = self._build_function(len(channels))
        outputs = [f"{channel}_{band}" for channel in channels for band in band_names]
        start_columns = [_WINDOW_START_COLUMN] if function.window_length and not has_sample_rows else []
        validate_new_names(dataset, [*start_columns, *outputs], "Drop or rename it first.")
        powers_column = generate_temporary_name()
        if has_sample_rows:
            frame = self._add_powers_from_samples(dataset, channels, function, powers_column)
        else:
            frame = _add_powers_from_arrays(dataset, channels, function, powers_column)
        # With hundreds of outputs, SQL text is planned much faster than Column objects.
        expressions = [
            f"nanvl({powers_column}[{index}], NULL) AS {quote_identifier(name)}"
            for index, name in enumerate(outputs)
        ]
        return frame.selectExpr("*", *expressions).drop(powers_column)

    def _resolve_channels(self, frame: DataFrame) -> list[str]:
        channels = self.get_setting("inputCols")
        if channels is None and not self.isSet("timeCol"):
            arrays = (field for field in frame.schema if isinstance(field.dataType, ArrayType))
            channels = [field.name for field in arrays if signals.is_signal_type(field.dataType)]
        if not channels:
            raise SparkfsError("BandPower has no channels. Name them in inputCols.")
        channels = list(dict.fromkeys(channels))
        for name, data_type in zip(channels, get_column_types(frame, channels, "channel"), strict=True):
            if isinstance(data_type, NumericType) != self.isSet("timeCol"):
                raise SparkfsError(
                    f"Channel {name!r} is of type {data_type.simpleString()}. "
                    "Use arrays of numbers and no timeCol, or scalar numbers and a timeCol."
                )
        return channels

    def _build_function(self, channel_count: int) -> tuple[list[str], BandPowerFunction]:
        """Return the names of the bands, and the executor function that computes their powers."""
        sample_rate = self.get_setting("sampleRate")
        if sample_rate is None:
            raise SparkfsError("BandPower needs sampleRate, the number of samples per second.")
        window_length = self._resolve_window_length(sample_rate, channel_count)
        segment_length = max(round(self.get_setting("segmentSeconds") * sample_rate), 1)
        hop_length = 1
        if window_length:
            segment_length = min(segment_length, window_length)
            hop_length = max(round(window_length * (1 - self.get_setting("overlap"))), 1)
        bands = self._resolve_bands(sample_rate, segment_length)
        function = BandPowerFunction(
            sample_rate=sample_rate,
            bands=tuple((low, high) for low, high in bands.values()),
            segment_length=segment_length,
            is_relative=self.get_setting("relative"),
            window_length=window_length,
            hop_length=hop_length,
        )
        return list(bands), function

    def _resolve_window_length(self, sample_rate: float, channel_count: int) -> int | None:
        """Return the number of samples in a window, or None if each whole array is one window."""
        seconds = self.get_setting("windowSeconds")
        if seconds is None and not self.isSet("timeCol"):
            return None
        window_length = max(round((seconds or _DEFAULT_WINDOW_SECONDS) * sample_rate), 1)
        if window_length * channel_count > MAX_WINDOW_VALUES:
            raise SparkfsError(
                f"A window of {window_length:,} samples in {channel_count:,} channels is over the limit of "
                f"{MAX_WINDOW_VALUES:,} values. Lower windowSeconds, or name fewer channels in inputCols."
            )
        return window_length

    def _resolve_bands(self, sample_rate: float, segment_length: int) -> dict[str, list[float]]:
        nyquist = sample_rate / 2
        bands = self.get_setting("bands")
        if bands is None:
            bands = {name: [low, high] for name, (low, high) in EEG_BANDS.items() if low < nyquist}
        if not bands:
            raise SparkfsError(
                f"BandPower has no band below {nyquist:g} Hz, the Nyquist frequency for "
                f"sampleRate={sample_rate:g}. Set bands."
            )
        for name, (low, high) in bands.items():
            bins = get_band_slice(low, high, sample_rate, segment_length)
            if bins.stop - bins.start < 2:
                raise SparkfsError(
                    f"Band {name!r} ({low:g} to {high:g} Hz) contains fewer than two frequency bins, which "
                    f"are {sample_rate / segment_length:g} Hz apart and end at {nyquist:g} Hz. "
                    "Change the band, or raise windowSeconds and segmentSeconds."
                )
        return bands

    def _add_powers_from_samples(
        self, frame: DataFrame, channels: list[str], function: BandPowerFunction, powers_column: str
    ) -> DataFrame:
        assert function.window_length is not None
        if frame.isStreaming:
            raise SparkfsError(
                "On a stream, BandPower does not support timeCol. "
                "Collect the samples into an array per channel first."
            )
        samples_column = generate_temporary_name()
        result_column = generate_temporary_name()
        timing = self._resolve_timing(frame, channels)
        frame = signals.group_samples_into_windows(
            frame, channels, timing, function.window_length, function.hop_length, samples_column
        )
        udf = BatchUdf(
            function=partial(function.compute_from_samples, len(channels)),
            inputs=[(F.col(samples_column), signals.ARROW_SIGNAL_TYPE)],
            return_type=_RESULT_TYPE,
            row_bytes=F.lit(8 * function.window_length * (len(channels) + 1)),
        )
        frame = add_batch_udf_column(frame, result_column, udf)
        frame = frame.withColumn(powers_column, F.col(result_column)["windows"][0])
        return frame.drop(samples_column, result_column)

    def _resolve_timing(self, frame: DataFrame, channels: list[str]) -> signals.SampleTiming:
        schema = Schema(frame.schema)
        time = schema.resolve_column(self.get_setting("timeCol"), "time")
        recording_columns = [self.get_setting("recordingCol")] if self.isSet("recordingCol") else []
        split_columns = self.get_setting("splitCols") or []
        for name in (time.name, *recording_columns, *split_columns):
            role = "recording" if name in recording_columns else "split"
            if schema.resolve_column(name, role).name in channels:
                raise SparkfsError(
                    f"Column {name!r} is a channel and has another role. "
                    "Remove it from inputCols, or from timeCol, recordingCol and splitCols."
                )
        unit = self.get_setting("timeUnit")
        if time.type_family in ("timestamp", "duration"):
            unit = "seconds"
        elif time.kind != "numeric":
            raise SparkfsError(f"timeCol={time.name!r} is {time.kind}. Cast it to a timestamp or a number.")
        sample_rate = self.get_setting("sampleRate")
        periods_per_unit = 1.0 if unit == "samples" else _SECONDS_PER_UNIT[unit] * sample_rate
        error_message = (
            f"A recording's samples are not 1/{sample_rate:g} s apart in {time.name!r}, read as {unit}. "
            "Check sampleRate, timeUnit and recordingCol."
        )
        time_in_periods = F.expr(build_double_sql(time)) * periods_per_unit
        return signals.SampleTiming(time_in_periods, recording_columns, split_columns, error_message)


def _add_powers_from_arrays(
    frame: DataFrame, channels: list[str], function: BandPowerFunction, powers_column: str
) -> DataFrame:
    data_types = get_column_types(frame, channels, "channel")
    arrays = {
        name: signals.build_signal_column(name, data_type)
        for name, data_type in zip(channels, data_types, strict=True)
    }
    first_window_column = generate_temporary_name()
    if function.window_length:
        frame = signals.split_arrays_into_blocks(
            frame, arrays, function.window_length, function.hop_length, first_window_column
        )
        arrays = {name: get_column(name) for name in channels}
    udf = BatchUdf(
        function=function.compute_from_arrays,
        inputs=[(array, signals.ARROW_SIGNAL_TYPE) for array in arrays.values()],
        return_type=_RESULT_TYPE,
        row_bytes=8 * len(channels) * signals.build_max_length_column(arrays.values()),
    )
    result_column = generate_temporary_name()
    frame = add_batch_udf_column(frame, result_column, udf)
    if not function.window_length:
        return frame.withColumn(powers_column, F.expr(f"get({result_column}.windows, 0)")).drop(result_column)

    offset_column = generate_temporary_name()
    frame = frame.drop(*channels)
    frame = frame.selectExpr(
        "*", f"posexplode({result_column}.windows) AS ({offset_column}, {powers_column})"
    )
    window_index = F.col(first_window_column) + F.col(offset_column)
    frame = frame.withColumn(_WINDOW_START_COLUMN, window_index * function.hop_length / function.sample_rate)
    return frame.drop(first_window_column, offset_column, result_column)
