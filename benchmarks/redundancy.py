"""Speed, passes and memory of the selectors that see pairs. Needs the `benchmarks` extra.

python -m benchmarks.redundancy [greedy] [pearson] [wide] [--only-sparkfs] [--small]
"""

import time
from functools import partial
from itertools import product

import sparkfs
from benchmarks.harness import (
    index_parts,
    measure_seconds,
    print_comparison,
    run_parts,
    start_session,
    track_memory,
)
from benchmarks.tables import make_doubles


def benchmark_greedy(options):
    """fcq and jmi against mrmr_selection, all from the same DataFrame."""
    spark = start_session(options.connect)
    rows, columns, k = (4_000, 12, 5) if options.small else (200_000, 100, 20)
    frame = spark.read.parquet(make_doubles(rows, columns, 4))
    models, times = {}, {}
    for criterion in ("fcq", "jmi"):
        selector = sparkfs.InformationSelector(labelCol="label", criterion=criterion, k=k)
        times[criterion] = measure_seconds(lambda s=selector, c=criterion: models.update({c: s.fit(frame)}))
        print(f"{criterion}: {times[criterion]:.2f} s, {_format_pass_count(models[criterion])}", flush=True)
    if options.only_sparkfs:
        return
    import mrmr

    start = time.perf_counter()
    picks = mrmr.spark.mrmr_classif(frame, K=k, target_column="label", show_progress=False)
    peer_result = time.perf_counter() - start
    for criterion, target in (("fcq", 20), ("jmi", 5)):
        print_comparison(
            f"{criterion}, {k} of {columns}, {rows:,} rows",
            times[criterion],
            "mrmr.spark",
            peer_result,
            target,
        )
    print("fcq makes the same picks in the same order:", picks == models["fcq"].selectedFeatures)


def benchmark_pearson(options):
    """MLlib's matrix against the same work, and against the whole selector, which also makes a profile."""
    import numpy as np
    from pyspark.ml.feature import VectorAssembler
    from pyspark.ml.stat import Correlation

    spark = start_session(options.connect)
    rows, columns = (4_000, 12) if options.small else (2_000_000, 100)
    path = make_doubles(rows, columns, 4 if options.small else 16)
    frame, names = spark.read.parquet(path), [f"x{place}" for place in range(columns)]
    selector, found = sparkfs.CorrelationSelector(labelCol="label"), {}
    works = {
        "correlations": partial(sparkfs.correlations, features=names),
        "CorrelationSelector": selector.fit,
    }
    routes = {"a DataFrame": (frame, 2.5), "a path": (path, 10)}
    times = {}
    for (route, (data, target)), (name, work) in product(routes.items(), works.items()):
        what = f"{name}, {rows:,} x {columns}, from {route}"
        times[what] = (
            measure_seconds(lambda data=data, name=name, work=work: found.update({name: work(data)})),
            target,
        )
        print(f"{what}: {times[what][0]:.2f} s", flush=True)
    if options.only_sparkfs:
        return
    vectors = VectorAssembler(inputCols=names, outputCol="features").transform(frame).select("features")
    Correlation.corr(vectors.sample(0.1, seed=0), "features").head()  # to warm up
    peer_result = measure_seconds(
        lambda: found.update(peer_result=Correlation.corr(vectors, "features").head()[0].toArray()), warm=True
    )
    for what, (sparkfs_result, target) in times.items():
        print_comparison(what, sparkfs_result, "Correlation.corr", peer_result, target)
    matrices = np.array([found["correlations"], found["CorrelationSelector"].matrix()])
    print(f"greatest difference: {np.abs(matrices - found['peer_result']).max():.1e}")


def benchmark_wide(options):
    """Memory with 2,000 columns, and all the pairs of 500."""
    spark = start_session(options.connect)
    path = make_doubles(4_000 if options.small else 100_000, 2_000, 16)
    selectors = {
        "pearson": sparkfs.CorrelationSelector(labelCol="label"),
        "spearman": sparkfs.CorrelationSelector(labelCol="label", measure="spearman"),
        "fcq": sparkfs.InformationSelector(labelCol="label", criterion="fcq", k=20),
        "jmi": sparkfs.InformationSelector(labelCol="label", k=20),
    }
    work = {
        name: lambda data, s=selector: _format_pass_count(s.fit(data)) for name, selector in selectors.items()
    }
    names = [f"x{place}" for place in range(500)]
    work["interactions"] = lambda data: f"{len(sparkfs.interactions(data, 'label', features=names)):,} pairs"
    for route, data in (("path", path), ("DataFrame", spark.read.parquet(path))):
        for name, run in work.items():
            with track_memory() as peaks:
                start = time.perf_counter()
                result = run(data)
            took = time.perf_counter() - start
            print(f"{name} from a {route}: {result}; {peaks}; {took:.1f} s while watched", flush=True)


def _format_pass_count(model):
    return f"passes: {model.selection.facts['passes']}"


if __name__ == "__main__":
    small = {"action": "store_true", "help": "tiny tables, to check the code"}
    run_parts(__doc__, index_parts(benchmark_greedy, benchmark_pearson, benchmark_wide), small=small)
