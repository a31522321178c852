"""Compute the spectrum of each row's signal."""

from __future__ import annotations

import math

from pyspark.ml import Transformer
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparkfs.engine.schemas.slots import build_numeric_vector_metadata
from sparkfs.errors import SparkfsError
from sparkfs.features.batch_udf import DOUBLE_ARRAY, BatchUdf, add_batch_udf_column
from sparkfs.features.columns import convert_to_nullable_vector, get_column_types
from sparkfs.features.signals import ARROW_SIGNAL_TYPE, HasSampleRate, build_signal_column
from sparkfs.features.tasks.spectra import SpectrumFunction, get_band_slice
from sparkfs.spark.columns import add_columns, generate_temporary_name, validate_new_names
from sparkfs.stages.converters import COLUMN_NAME, require_integer, require_number, require_one_of
from sparkfs.stages.params import HasOutputCol, Setting
from sparkfs.stages.stage import Stage, validate_dataframe

MAX_LENGTH = 1 << 22
_RESULT_TYPE = StructType().add("spectrum", DOUBLE_ARRAY).add("peaks", DOUBLE_ARRAY)


class FourierFeatures(HasSampleRate, HasOutputCol, Stage, Transformer):
    """Add the spectrum of a signal as a vector with slots such as `sound_50Hz`, and its highest peaks.

    The spectrum's column is `outputCol`, or the input's name followed by `_spectrum`. A signal that is null,
    empty or has a missing value gives null. Without `sampleRate`, frequencies are in cycles per sample.

    Examples
    --------
    >>> wave = 3 * np.sin(2 * np.pi * 50 * np.arange(1000) / 1000)
    >>> sounds = spark.createDataFrame([(wave.tolist(),)], ["sound"])
    >>> spectra = sparkfs.FourierFeatures(inputCol="sound", sampleRate=1000, numPeaks=1).transform(sounds)
    >>> spectra.columns
    ['sound', 'sound_spectrum', 'sound_peak1_frequency', 'sound_peak1_amplitude']
    >>> row = spectra.first()
    >>> row["sound_peak1_frequency"], round(row["sound_peak1_amplitude"], 3)
    (50.0, 3.0)
    """

    inputCol = Setting("The column of signals: arrays of numbers, or vectors.", COLUMN_NAME, default="signal")
    output = Setting(
        "The quantity in the spectrum. A sine of amplitude A has the power A^2 / 2.",
        require_one_of("amplitude", "power"),
        default="amplitude",
    )
    numPeaks = Setting(
        "The number of peaks whose frequency and height are added as columns.",
        require_integer(0, 100),
        default=3,
    )
    length = Setting(
        "The number of samples to which signals are truncated or zero-padded. "
        "By default, all must be as long as the first.",
        require_integer(2, MAX_LENGTH),
    )
    maxFrequency = Setting(
        "The highest frequency to keep. By default, half the sample rate.", require_number(above=0)
    )
    window = Setting(
        "The window function that tapers each signal.",
        require_one_of("boxcar", "hann", "hamming", "blackman", "flattop"),
        default="boxcar",
    )

    def __init__(
        self,
        *,
        inputCol: str | None = None,
        outputCol: str | None = None,
        sampleRate: float | None = None,
        output: str | None = None,
        numPeaks: int | None = None,
        length: int | None = None,
        maxFrequency: float | None = None,
        window: str | None = None,
    ) -> None:
        super().__init__(locals())

    def _transform(self, dataset: DataFrame) -> DataFrame:
        validate_dataframe(self, dataset)
        input_name = self.get_setting("inputCol")
        [data_type] = get_column_types(dataset, [input_name], "input")
        signal = build_signal_column(input_name, data_type)
        spectrum_name = self.get_setting("outputCol") or f"{input_name}_spectrum"
        peak_names = self._list_peak_columns()
        validate_new_names(dataset, [spectrum_name, *peak_names], "Choose another outputCol.")

        length = self.get_setting("length") or _read_first_length(dataset, input_name, signal)
        function = self._build_function(length)
        if function.allows_resizing:
            signal = F.slice(signal, 1, length)
        result_column = generate_temporary_name()
        udf = BatchUdf(function, [(signal, ARROW_SIGNAL_TYPE)], _RESULT_TYPE, row_bytes=F.lit(8 * length))
        frame = add_batch_udf_column(dataset, result_column, udf)

        columns = {spectrum_name: convert_to_nullable_vector(F.col(result_column)["spectrum"])}
        for index, name in enumerate(peak_names):
            columns[name] = F.expr(f"nanvl({result_column}.peaks[{index}], NULL)")
        slot_names = _format_slot_names(function, unit="Hz" if self.isSet("sampleRate") else "")
        metadata = {spectrum_name: build_numeric_vector_metadata(slot_names)}
        return add_columns(frame, columns, metadata).drop(result_column)

    def _list_peak_columns(self) -> list[str]:
        prefix = self.get_setting("outputCol") or self.get_setting("inputCol")
        return [
            f"{prefix}_peak{rank}_{quantity}"
            for rank in range(1, self.get_setting("numPeaks") + 1)
            for quantity in ("frequency", self.get_setting("output"))
        ]

    def _build_function(self, length: int) -> SpectrumFunction:
        sample_rate = self.get_setting("sampleRate") or 1.0
        max_frequency = self.get_setting("maxFrequency") or sample_rate
        return SpectrumFunction(
            column=self.get_setting("inputCol"),
            sample_rate=sample_rate,
            length=length,
            allows_resizing=self.isSet("length"),
            frequency_count=get_band_slice(0, max_frequency, sample_rate, length).stop,
            taper=self.get_setting("window"),
            is_amplitude=self.get_setting("output") == "amplitude",
            peak_count=self.get_setting("numPeaks"),
        )


def _read_first_length(frame: DataFrame, name: str, signal: Column) -> int:
    """Read the length of the first nonempty signal, since the schema must name the slots in advance."""
    if frame.isStreaming:
        raise SparkfsError("On a stream, FourierFeatures cannot infer the signal length. Set length.")
    first_row = frame.select(F.size(signal).alias("length")).where("length > 0").first()
    if first_row is None:
        raise SparkfsError(f"Column {name!r} has no nonempty signal to infer the length from. Set length.")
    length = first_row["length"]
    if not 2 <= length <= MAX_LENGTH:
        raise SparkfsError(
            f"The first signal in {name!r} has {length:,} samples, but must have from 2 to {MAX_LENGTH:,}. "
            "Set length."
        )
    return length


def _format_slot_names(function: SpectrumFunction, unit: str) -> list[str]:
    resolution = function.sample_rate / function.length
    decimals = max(3, math.ceil(-math.log10(resolution)) + 1)  # enough to distinguish adjacent bins
    names = []
    for slot in range(function.frequency_count):
        frequency = f"{slot * resolution:.{decimals}f}".rstrip("0").rstrip(".")
        names.append(f"{function.column}_{frequency}{unit}")
    return names
