"""How well AutoSelector chooses, beside its peers, and how fast. Needs the `benchmarks` extra.

python -m benchmarks.quality [sets] [clusters] [madelon] [noise] [leak] [speed] [--in-memory] [--seeds N]

The peers' scores are kept between runs, in the directory of generated tables.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import sparkfs
from benchmarks.harness import DATA, index_parts, print_comparison, run_parts, start_session, time_once
from benchmarks.quality_peers import PEERS, Trial
from benchmarks.quality_sets import CLUSTERS, SETS, UNSEEN, make_linear
from benchmarks.tables import make_doubles
from tests.selectors.in_memory import build_candidates

MARGIN = 0.005
ERRORS = 2  # standard errors, within which a difference is put down to the seeds
NOISE_SHAPES = ((2000, 50), (300, 20), (50, 2000))


def fit_auto_selector(table, **settings):
    start_session()
    with tempfile.TemporaryDirectory() as directory:
        table.to_parquet(path := Path(directory) / "table.parquet", index=False)
        return sparkfs.AutoSelector(labelCol="y", **settings).fit(str(path))


def choose_in_memory(table, options, regression=False, **settings):
    """The selected names, and the selector's own warnings."""
    if options.in_memory:
        choice = sparkfs.AutoSelector(**settings).choose(build_candidates(table, regression))
        return choice.selected, choice.warnings
    model = fit_auto_selector(table, task="regression" if regression else "classification", **settings)
    return model.selectedFeatures, model.selection.warnings


def select_features(trial, options, k=None):
    return choose_in_memory(trial.train, options, trial.regression, k=k, seed=trial.seed)[0]


def compute_peer_scores(name, trial):
    path = DATA / "quality" / f"{name}-{trial.k}-{trial.seed}.json"
    if not path.exists():
        scores = {peer: trial.score(select(trial, start_session())) for peer, select in PEERS.items()}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(scores | {"all": trial.score(trial.x.columns)}))
    return json.loads(path.read_text())


def format_difference(sparkfs_result, peer_result):
    """The mean difference and its standard error over the seeds, in bold where it misses the target."""
    mean, error = (sparkfs_result - peer_result).mean(), np.nan_to_num((sparkfs_result - peer_result).sem())
    shown = f"{mean:+.3f} ± {error:.3f}"
    return f"**{shown}**" if mean + ERRORS * error < -MARGIN else shown


def print_table(rows):
    print("", *rows[0], "", sep=" | ")
    print("|---" * len(rows[0]) + "|")
    for row in rows:
        print("", *(f"{v:.3f}" if isinstance(v, float) else v for v in row.values()), "", sep=" | ")
    print(flush=True)


def benchmark_sets(options):
    """The held-out score at the peers' k, and without k."""
    at_k, without_k = [], []
    for name in options.sets or SETS:
        results = []
        for seed in range(options.seeds or SETS[name].seeds):
            trial = Trial(SETS[name], seed)
            own, at_theirs = select_features(trial, options), select_features(trial, options, trial.k)
            sparkfs_result = {"auto": trial.score(at_theirs), "own": trial.score(own), "kept": len(own)}
            results.append(
                sparkfs_result | ({} if options.only_sparkfs else compute_peer_scores(name, trial))
            )
        scores, shown = pd.DataFrame(results), name + " †" * (name in UNSEEN)
        means = scores.mean()
        at_k.append({"set": shown, "seeds": len(scores), "k": trial.k, "Auto": means["auto"]})
        without_k.append(
            {"set": shown, "features": trial.x.shape[1], "kept": f"{means['kept']:.0f}", "Auto": means["own"]}
        )
        if not options.only_sparkfs:
            best = means[list(PEERS)].idxmax()
            at_k[-1] |= dict(means[list(PEERS)]) | {
                "against the best": format_difference(scores["auto"], scores[best])
            }
            without_k[-1] |= {
                "all": means["all"],
                "difference": format_difference(scores["own"], scores["all"]),
            }
    for rows in (at_k, without_k):
        means = pd.DataFrame(rows).select_dtypes(float).mean()
        print_table([*rows, dict.fromkeys(rows[0], "") | {"set": "mean"} | dict(means)])


def benchmark_clusters(options):
    """make_classification, with redundant and repeated features. Target: within 0.01 of the true 8."""
    rows = []
    for seed in range(options.seeds or CLUSTERS.seeds):
        trial, true = Trial(CLUSTERS, seed), [f"x{place}" for place in range(8)]
        sparkfs_result, peer_result = trial.score(select_features(trial, options, 8)), trial.score(true)
        rows.append(
            {
                "seed": seed,
                "Auto": sparkfs_result,
                "the true 8": peer_result,
                "difference": sparkfs_result - peer_result,
            }
        )
    print_table(rows)


def benchmark_madelon(options):
    """Target: at most 25 features, at most 2 irrelevant, and the accuracy of the relevant 20 within 0.01."""
    rows = []
    for seed in range(options.seeds or 5):
        trial = Trial(SETS["madelon"], seed)
        names, relevant = (
            select_features(trial, options),
            [name for name in trial.x if name.startswith("Rel")],
        )
        counts = {"seed": seed, "kept": len(names), "irrelevant": len(set(names) - set(relevant))}
        rows.append(counts | {"accuracy": trial.accuracy(names), "the relevant 20": trial.accuracy(relevant)})
    print_table(rows)


def benchmark_noise(options):
    """Target: nothing selected, and a warning that says so, in 19 of 20 seeds."""
    seeds = options.seeds or 20
    for rows, columns in NOISE_SHAPES:
        clean = 0
        for seed in range(seeds):
            random = np.random.default_rng(seed)
            table = pd.DataFrame(random.normal(size=(rows, columns))).add_prefix("x")
            _, warnings = choose_in_memory(table.assign(y=random.integers(2, size=rows)), options)
            clean += any(warning.startswith("No feature was selected") for warning in warnings)
        print(f"pure noise, {rows} x {columns}: nothing selected in {clean} of {seeds} seeds", flush=True)


def benchmark_leak(options):
    """A copy of the label with 1% of its values flipped."""
    flagged, seeds = 0, options.seeds or 3
    for seed in range(seeds):
        table = make_linear(seed)
        model = fit_auto_selector(
            table.assign(planted=table.y ^ (np.random.default_rng([seed, 1]).random(len(table)) < 0.01))
        )
        flagged += any(warning.startswith("Likely leak: 'planted'") for warning in model.selection.warnings)
    print(f"a planted copy of the label: flagged in {flagged} of {seeds} seeds", flush=True)


def benchmark_speed(options):
    """From a DataFrame, against MLlib's discretizer and chi-square selector."""
    from pyspark.ml import Pipeline
    from pyspark.ml.feature import QuantileDiscretizer, UnivariateFeatureSelector, VectorAssembler

    frame, models = start_session(options.connect).read.parquet(make_doubles(2_000_000, 100, 16)), []
    few = frame.limit(2000)  # each side first runs on these, so that neither pays for the JVM's start
    auto = sparkfs.AutoSelector(labelCol="label")
    auto.fit(few)
    sparkfs_result = time_once(lambda: models.append(auto.fit(frame)))
    print(f"AutoSelector: {sparkfs_result:.1f} s; kept {', '.join(models[0].selectedFeatures)}", flush=True)
    if options.only_sparkfs:
        return
    names, bins = ([f"{prefix}{place}" for place in range(100)] for prefix in ("x", "bin"))
    selector = UnivariateFeatureSelector(outputCol="kept").setSelectionThreshold(10)
    stages = [
        QuantileDiscretizer(numBuckets=10, inputCols=names, outputCols=bins),
        VectorAssembler(inputCols=bins, outputCol="features"),
        selector.setFeatureType("categorical").setLabelType("categorical"),
    ]
    Pipeline(stages=stages).fit(few)
    peer_result = time_once(lambda: Pipeline(stages=stages).fit(frame))
    print_comparison(
        "AutoSelector, 2,000,000 x 100", sparkfs_result, "MLlib's discretizer and chi-square", peer_result, 2
    )


if __name__ == "__main__":
    run_parts(
        __doc__,
        index_parts(
            benchmark_sets,
            benchmark_clusters,
            benchmark_madelon,
            benchmark_noise,
            benchmark_leak,
            benchmark_speed,
        ),
        sets={"nargs": "+", "choices": list(SETS), "help": "by default all"},
        seeds={"type": int, "help": "by default 10 for the small sets, and 3 for the large"},
        in_memory={"action": "store_true", "help": "hand AutoSelector its tables without Spark"},
    )
