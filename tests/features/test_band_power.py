import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.ml import Pipeline, PipelineModel
from scipy import integrate, signal

from sparkfs import BandPower, SparkfsError
from sparkfs.features import batch_udf, signals
from sparkfs.features.tasks import spectra

SAMPLE_RATE = 64
SIGNALS = np.random.default_rng(0).normal(size=(2, 20 * SAMPLE_RATE))


def compute_alpha_power(samples):
    frequencies, density = signal.welch(samples, SAMPLE_RATE, nperseg=len(samples))
    is_in_band = (frequencies >= 8) & (frequencies <= 12)
    return integrate.simpson(density[is_in_band], x=frequencies[is_in_band])


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("length", [100, 127, 128, 1280])
def test_powers_match_scipy_for_any_band_width(monkeypatch, length, relative):
    monkeypatch.setattr(spectra, "CHUNK_VALUES", 200)
    frequencies, density = signal.welch(SIGNALS[0, :length], SAMPLE_RATE, nperseg=min(length, 128))
    bands = tuple((frequencies[3], high) for high in frequencies[4:])
    expected = [integrate.simpson(density[3:end], dx=frequencies[1]) for end in range(5, len(density) + 1)]
    total = integrate.simpson(density, dx=frequencies[1]) if relative else 1
    column = pa.array([SIGNALS[0, :length], None, np.ones(length)])
    actual, missing, constant = (
        spectra.BandPowerFunction(SAMPLE_RATE, bands, 128, relative, None, 1)
        .compute_from_arrays(column)
        .field(0)
        .to_pylist()
    )
    np.testing.assert_allclose(actual[0], np.array(expected) / total)
    np.testing.assert_array_equal(constant[0], np.nan if relative else 0)
    assert missing == []


def test_powers_match_published_values(spark, shared_data):
    published = json.loads((shared_data / "answers.json").read_text())["eeg_band_power"]["published"]
    frame = spark.createDataFrame([(np.loadtxt(shared_data / "sleep_eeg.txt").tolist(),), (None,)], ["F3"])
    absolute = BandPower(sampleRate=100).transform(frame)
    actual, missing = (
        BandPower(sampleRate=100, relative=True, bands={"slow": (0.5, 4)}).transform(absolute).collect()
    )
    assert actual["F3_delta"] == pytest.approx(published["delta_uV2"], abs=5e-4)
    assert actual["F3_slow"] == pytest.approx(published["relative_delta"], abs=5e-4)
    assert actual["F3_delta"] / actual["F3_beta"] == pytest.approx(published["delta_over_beta"], abs=5e-4)
    assert set(missing) == {None}


@pytest.mark.parametrize("min_arrow_version", [(4, 1), (99, 0)], ids=["arrow", "pandas"])
def test_arrays_are_windowed_across_blocks(spark, monkeypatch, min_arrow_version):
    monkeypatch.setattr(batch_udf, "MIN_ARROW_UDF_VERSION", min_arrow_version)
    monkeypatch.setattr(signals, "BLOCK_VALUES", 700)
    first, second = SIGNALS.tolist()
    rows = [("long", first, [None, *second[1:-1]]), ("short", first[:100], None), ("empty", None, None)]
    frame = spark.createDataFrame(rows, "id string, O1 array<double>, `O.2` array<double>")
    stage = BandPower(sampleRate=SAMPLE_RATE, windowSeconds=2, overlap=0.25, bands={"alpha": [8, 12]})
    result = stage.transform(frame).toPandas()
    starts = range(0, 20 * SAMPLE_RATE - 127, 96)
    assert list(result.columns) == ["id", "window_start", "O1_alpha", "O.2_alpha"]
    assert result["window_start"].tolist() == [start / SAMPLE_RATE for start in starts]
    expected = np.array(
        [[compute_alpha_power(channel[start : start + 128]) for channel in SIGNALS] for start in starts]
    )
    expected[[0, -1], 1] = np.nan  # a missing sample, and the end of the shorter channel
    np.testing.assert_allclose(result[["O1_alpha", "O.2_alpha"]], expected)


@pytest.fixture(scope="module")
def samples(spark):
    """Two recordings at the same times. The first has a gap, and the second changes state."""
    number = np.arange(20 * SAMPLE_RATE)
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.round(number / SAMPLE_RATE, 3), "s")
    tables = [
        pd.DataFrame({"subject": subject, "time": time, "number": number, "O.1": channel})
        for subject, channel in zip(("a", None), SIGNALS, strict=True)
    ]
    table = pd.concat([tables[0].drop(500).assign(state=0), tables[1].assign(state=number // 700)])
    return spark.createDataFrame(table.sample(frac=1, random_state=0)).repartition(5)


@pytest.mark.core
def test_windows_of_samples_span_no_gap_recording_or_split(samples, tmp_path):
    stage = BandPower(
        inputCols=["O.1"], sampleRate=SAMPLE_RATE, timeCol="time", recordingCol="subject", splitCols=["state"]
    )
    Pipeline(stages=[stage]).fit(samples).save(str(tmp_path / "model"))
    result = PipelineModel.load(str(tmp_path / "model")).transform(samples)
    assert result.columns[:6] == ["subject", "time", "number", "state", "O.1_delta", "O.1_theta"]
    runs = [("a", 0, 0, 500), ("a", 0, 501, 1280), (None, 1, 0, 700), (None, 1, 700, 1280)]
    expected = {
        (subject, start + 255): compute_alpha_power(SIGNALS[channel, start : start + 256])
        for subject, channel, first, end in runs
        for start in range(first, end - 255, 128)
    }
    rows = result.collect()
    assert {(row["subject"], row["number"]): row["O.1_alpha"] for row in rows} == pytest.approx(expected)
    assert len(rows) == len(expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"sampleRate": SAMPLE_RATE, "timeCol": "number", "timeUnit": "samples"},
        {"sampleRate": 1.25 * SAMPLE_RATE, "timeCol": "time", "recordingCol": "subject"},
    ],
    ids=["interleaved recordings", "wrong sample rate"],
)
def test_inconsistent_sampling_intervals_fail_the_job(samples, settings):
    stage = BandPower(inputCols=["O.1"], **settings)
    with pytest.raises(Exception, match="Check sampleRate, timeUnit and recordingCol"):
        stage.transform(samples).collect()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sampleRate": None}, "needs sampleRate"),
        ({"inputCols": None}, "no channels"),
        ({"inputCols": ["O1"]}, "Did you mean 'O.1'"),
        ({"timeCol": None}, "scalar numbers and a timeCol"),
        ({"timeCol": "subject"}, "Cast it to a timestamp"),
        ({"splitCols": ["O.1"]}, "has another role"),
        ({"bands": {"high": [40, 50]}}, "end at 32 Hz"),
        ({"bands": {"back": [8, 4]}}, "low below high"),
        ({"bands": {"Mu": [8, 13], "mu": [9, 11]}}, "'O.1_Mu' and 'O.1_mu' would clash"),
        ({"windowSeconds": 0.25}, "Band 'delta'"),
        ({"windowSeconds": 1e6}, "over the limit"),
    ],
)
def test_invalid_params_are_rejected(samples, settings, message):
    with pytest.raises(SparkfsError, match=message):
        BandPower(
            **{"inputCols": ["O.1"], "sampleRate": SAMPLE_RATE, "timeCol": "time"} | settings
        ).transform(samples)


def test_split_cols_without_time_col_and_path_input_are_rejected(spark):
    with pytest.raises(SparkfsError, match="splitCols is for a row per sample"):
        BandPower(sampleRate=SAMPLE_RATE, splitCols=["id"]).transform(
            spark.range(1).selectExpr("id", "array(1D)")
        )
    with pytest.raises(SparkfsError, match="BandPower takes a Spark DataFrame, not str"):
        BandPower(sampleRate=SAMPLE_RATE).transform("recordings.parquet")
