"""The feature stages against MLlib, row-by-row UDFs and a plain OpenCV loop, and their workers' memory.

python -m benchmarks.features [CASE ...] [--only-sparkfs] [--scale S] [--rounds N]
"""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.ml.feature import PolynomialExpansion, UnivariateFeatureSelector, VectorAssembler
from pyspark.sql import functions as F
from scipy import integrate, signal

import sparkfs
from benchmarks import harness, tables
from sparkfs.engine.tasks.memory import retain_freed_memory
from sparkfs.features.band_power import EEG_BANDS

RATE = 256


def drain_frame(frame):
    frame.write.format("noop").mode("overwrite").save()


def fit_anova(frame):
    selector = UnivariateFeatureSelector(featuresCol="features", outputCol="best", labelCol="label")
    selector.setFeatureType("continuous").setLabelType("categorical").setSelectionThreshold(10).fit(frame)


def fit_both_ways(spark, stage, path):
    return {
        f"{type(stage).__name__} from a DataFrame": lambda: stage.fit(spark.read.parquet(path)),
        f"{type(stage).__name__} from a path": lambda: stage.fit(path),
    }


def benchmark_transforms(spark, scale):
    path = tables.make_doubles(int(1_000_000 * scale), 50, 4)
    forms = [
        "#",
        "# * #",
        "# * # * #",
        "sqrt(#)",
        "ln(#)",
        "log1p(#)",
        "exp(#)",
        "abs(#)",
        "try_divide(1, #)",
    ]
    # MLlib takes no missing values, so a value outside the domain becomes 0.
    made = [f"nanvl(coalesce({form}, 0D), 0D)".replace("#", f"x{n}") for n in range(50) for form in forms]
    names = [f"c{place}" for place in range(len(made))]

    def peer():
        frame = spark.read.parquet(path).selectExpr("label", *made).toDF("label", *names)
        fit_anova(VectorAssembler(inputCols=names, outputCol="features").transform(frame))

    return fit_both_ways(spark, sparkfs.TransformSearch(), path), "columns, then MLlib's ANOVA", peer, 10


def benchmark_pairs(spark, scale):
    path = tables.make_doubles(int(200_000 * scale), 50, 4)

    def peer():
        assembler = VectorAssembler(inputCols=[f"x{n}" for n in range(50)], outputCol="raw")
        expansion = PolynomialExpansion(degree=2, inputCol="raw", outputCol="features")
        fit_anova(expansion.transform(assembler.transform(spark.read.parquet(path))))

    return (
        fit_both_ways(spark, sparkfs.FeatureConstructor(), path),
        "PolynomialExpansion, then ANOVA",
        peer,
        10,
    )


def make_recordings(spark, rows, samples, channels, files=2):
    def make(number):
        random, offsets = (
            np.random.default_rng(number),
            np.arange(rows // files + 1, dtype=np.int32) * samples,
        )
        return {
            f"c{channel}": pa.ListArray.from_arrays(offsets, random.normal(size=offsets[-1]))
            for channel in range(channels)
        }

    return spark.read.parquet(
        harness.write_parquet_table(f"signals-{rows}x{samples}x{channels}", files, make)
    )


def benchmark_fourier(spark, scale):
    frame = make_recordings(spark, int(40_000 * scale), 512, 1)
    stage = sparkfs.FourierFeatures(inputCol="c0", sampleRate=RATE, output="power", numPeaks=0)

    @F.udf("array<double>")
    def spectrum(samples):
        return signal.periodogram(np.asarray(samples), RATE, scaling="spectrum")[1].tolist()

    sparkfs_result = {"FourierFeatures": lambda: drain_frame(stage.transform(frame).drop("c0"))}
    return sparkfs_result, "a UDF for each row", lambda: drain_frame(frame.select(spectrum("c0"))), 3


def benchmark_bands(spark, scale):
    frame = make_recordings(spark, int(5000 * scale), 4 * RATE, 4)

    @F.udf("array<double>")
    def powers(*channels):
        frequencies, density = signal.welch(np.asarray(channels), RATE, nperseg=4 * RATE)
        inside = ((frequencies >= low) & (frequencies <= high) for low, high in EEG_BANDS.values())
        return np.ravel([integrate.simpson(density[:, band], dx=frequencies[1]) for band in inside]).tolist()

    sparkfs_result = {
        "BandPower": lambda: drain_frame(
            sparkfs.BandPower(sampleRate=RATE).transform(frame).drop(*frame.columns)
        )
    }
    return sparkfs_result, "a UDF for each row", lambda: drain_frame(frame.select(powers(*frame.columns))), 3


def make_images(count, height, width):
    """JPEG files with blobs and grain, as large and as rich in keypoints as photographs."""
    import cv2

    directory = harness.DATA / f"pictures-{count}x{height}x{width}"
    if not (directory / "_SUCCESS").exists():
        directory.mkdir(parents=True, exist_ok=True)
        random = np.random.default_rng(0)
        grain = random.integers(0, 16, (height, width, 3), np.uint8)
        for number in range(count):
            blobs = cv2.resize(random.integers(0, 240, (45, 60, 3), np.uint8), (width, height))
            cv2.imwrite(str(directory / f"{number}.jpg"), blobs + grain)
        (directory / "_SUCCESS").touch()
    return str(directory)


def benchmark_sift(spark, scale):
    import cv2

    directory = make_images(int(100 * scale), 600, 800)
    frame = spark.read.format("binaryFile").load(directory)
    model = sparkfs.SiftFeatures().fit(frame.limit(4))
    words, bags = model.vocabulary, []

    def peer():
        retain_freed_memory(200_000_000)  # the loop is spared the same page faults as the stage
        cv2.setNumThreads(1)
        detector = cv2.SIFT_create(500)
        for path in Path(directory).glob("*.jpg"):
            descriptors = detector.detectAndCompute(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), None)[1]
            nearest = ((words**2).sum(axis=1) - 2 * descriptors @ words.T).argmin(axis=1)
            bags.append(np.bincount(nearest, minlength=len(words)) / len(nearest))

    return (
        {"SiftFeatures": lambda: model.transform(frame).select("sift").collect()},
        "an OpenCV loop",
        peer,
        1.5,
    )


def benchmark_memory(spark, scale):
    """Workers are reused, so each figure includes what the earlier cases left loaded."""
    hour, channels = int(3600 * RATE * scale), [f"c{n}" for n in range(32)]
    arrays = make_recordings(spark, 1, hour, len(channels), files=1)
    samples = spark.range(hour).selectExpr("0 AS subject", "id", *(f"randn() AS {name}" for name in channels))
    power = sparkfs.BandPower(inputCols=channels, sampleRate=RATE, windowSeconds=4)
    by_sample = power.copy().setParams(timeCol="id", timeUnit="samples", recordingCol="subject")
    directory = make_images(max(int(24 * scale), 2), 4000, 6000)
    files, images = (spark.read.format(source).load(directory) for source in ("binaryFile", "image"))
    model = sparkfs.SiftFeatures().fit(files.limit(2))
    cases = {
        "SiftFeatures, 24-megapixel files": model.transform(files).select("sift"),
        "SiftFeatures, the same from the image source": model.transform(images).select("sift"),
        "BandPower, an hour of 32 channels as arrays": power.transform(arrays),
        "BandPower, the same as a row per sample": by_sample.transform(samples),
        "BandPower, the same arrays without windows": sparkfs.BandPower(sampleRate=RATE).transform(arrays),
    }
    for name, frame in cases.items():
        with harness.track_memory() as peaks:
            drain_frame(frame)
        print(f"{name}: {peaks}", flush=True)


def run_case(case, options):
    benchmark_case = case(harness.start_session(options.connect), options.scale)
    if benchmark_case is None:
        return
    sparkfs_result, peer_name, peer, target = benchmark_case
    times = harness.measure_interleaved(
        sparkfs_result if options.only_sparkfs else sparkfs_result | {peer_name: peer}, options.rounds
    )
    peer_result = times.pop(peer_name, None)
    for what, time in times.items():
        if peer_result is None:
            print(f"{what}: {time:.2f} s", flush=True)
        else:
            harness.print_comparison(what, time, peer_name, peer_result, target)


if __name__ == "__main__":
    cases = harness.index_parts(
        benchmark_transforms,
        benchmark_pairs,
        benchmark_fourier,
        benchmark_bands,
        benchmark_sift,
        benchmark_memory,
    )
    harness.run_parts(
        __doc__,
        {name: partial(run_case, case) for name, case in cases.items()},
        scale={"type": float, "default": 1, "help": "a share of the full sizes"},
        rounds={"type": int, "default": 5, "help": "how often quick work is timed"},
    )
