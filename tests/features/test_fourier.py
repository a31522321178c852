import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.linalg import Vectors

from sparkfs import FourierFeatures, SparkfsError
from sparkfs.engine.schemas.slots import get_attribute_names
from sparkfs.features import batch_udf
from sparkfs.features.tasks.spectra import SpectrumFunction


def compute_spectra(signals, length, is_amplitude=True, allows_resizing=True, peak_count=2, taper="boxcar"):
    function = SpectrumFunction(
        "x", length, length, allows_resizing, length // 2 + 1, taper, is_amplitude, peak_count
    )
    return function(pa.array([[0.0], *signals], pa.list_(pa.float64())).slice(1)).to_pylist()


@pytest.mark.parametrize("length", [16, 17])
def test_spectra_match_numpy_fft(length):
    x = np.random.default_rng(0).normal(3, 1, length)
    sides = np.where(np.arange(length // 2 + 1) * 2 % length, 2, 1)
    assert compute_spectra([x], length)[0]["spectrum"] == pytest.approx(
        sides * np.abs(np.fft.rfft(x)) / length
    )
    assert sum(compute_spectra([x], length, is_amplitude=False)[0]["spectrum"]) == pytest.approx(
        np.mean(x**2)
    )


def test_signals_are_resized_only_if_length_is_set():
    wave = 50 + np.cos(2 * np.pi * np.arange(96) / 8)
    for actual in compute_spectra([wave, wave[:32]], 64, taper="hann"):
        assert actual["peaks"][:2] == pytest.approx([8, 1])
    with pytest.raises(SparkfsError, match="signals of 64 and of 96 samples"):
        compute_spectra([wave], 64, allows_resizing=False)


def test_rounding_error_is_not_a_peak():
    [actual] = compute_spectra([3 + np.sin(2 * np.pi * np.arange(100) / 20)], 100)
    assert actual["peaks"] == pytest.approx([5, 1, np.nan, np.nan], nan_ok=True)


def test_empty_and_non_finite_signals_give_null():
    actual = compute_spectra([None, [], [1, None], [1, np.inf], [2, 2]], 2)
    assert [row["spectrum"] for row in actual] == [None] * 4 + [[2, 0]]
    assert np.isnan(actual[-1]["peaks"]).all()


@pytest.mark.core
def test_saved_pipeline_finds_two_sines_in_noise(spark, tmp_path):
    time = np.arange(2000) / 1000
    sound = 0.7 * np.sin(2 * np.pi * 50.5 * time) + np.sin(2 * np.pi * 120 * time)
    sound += np.random.default_rng(0).normal(0, 2, len(time))
    frame = spark.createDataFrame([(0, None), (1, sound.tolist())], "id int, `a.b` array<float>")
    stage = FourierFeatures(inputCol="a.b", sampleRate=1000, numPeaks=2, maxFrequency=200)
    Pipeline(stages=[stage]).fit(frame).save(str(tmp_path / "model"))
    result = PipelineModel.load(str(tmp_path / "model")).transform(frame)
    missing, actual = result.collect()
    assert tuple(missing) == (0, *[None] * 6)
    assert actual[3:] == pytest.approx((120, 1, 50.5, 0.7), abs=0.15)
    assert result.columns[2:5] == ["a.b_spectrum", "a.b_peak1_frequency", "a.b_peak1_amplitude"]
    names = get_attribute_names(result.schema["a.b_spectrum"])
    assert (len(names), names[101], names[400]) == (401, "a.b_50.5Hz", "a.b_200Hz")
    assert actual["a.b_spectrum"][101] == actual[-1]


def test_vector_input_with_pandas_udfs(spark, monkeypatch):
    monkeypatch.setattr(batch_udf, "MIN_ARROW_UDF_VERSION", (99, 0))
    frame = spark.createDataFrame([(Vectors.dense(3, 1, 3, 1),), (None,)], ["signal"])
    rows = FourierFeatures(length=4, output="power", numPeaks=2).transform(frame).collect()
    assert [row[1:] for row in rows] == [(Vectors.dense(4, 0, 1), 0.5, 1, None, None), (None,) * 5]
    with pytest.raises(SparkfsError, match="must be an array of numbers"):
        FourierFeatures(inputCol="id").transform(spark.range(1))


def test_duplicate_column_names_are_rejected(spark):
    joined = spark.sql("SELECT array(1D, 2D) AS signal, 'a' AS site, 'b' AS site")
    with pytest.raises(SparkfsError, match="more than one column 'site'"):
        FourierFeatures(length=2).transform(joined)
