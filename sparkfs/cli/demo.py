"""Generate a synthetic table whose relevant features are known, and compare a selection with them."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

import sparkfs
from sparkfs.cli.formatting import abridge_scores, abridge_summary, format_text, reset_feature_index
from sparkfs.cli.steps import parse_step

_ROWS_PER_FILE = 250_000
_TOP_SCORE_COUNT = 8
_NOISE_COLUMNS = [f"noise_{number}" for number in range(1, 11)]
_GROUND_TRUTH = {
    **dict.fromkeys(["tenure", "monthly_fee", "support_calls", "plan", "age"], "relevant"),
    **dict.fromkeys(["tenure_estimate", "fee_estimate"], "redundant"),
    **dict.fromkeys([*_NOISE_COLUMNS, "region"], "noise"),
    "customer_id": "ID",
}


def generate_customers(row_count: int, seed: int) -> pa.Table:
    """Generate synthetic customers. Only the relevant columns affect the log odds of `churned`."""
    random = np.random.default_rng(seed)
    tenure = random.gamma(2, 15, row_count)
    fee = random.lognormal(3.8, 0.4, row_count)
    calls = random.poisson(1.5, row_count)
    age = random.integers(18, 81, row_count)
    plan = random.integers(0, 3, row_count)
    # The effect of age is U-shaped, so its linear correlation with the label is zero.
    log_odds = -0.04 * tenure + 0.025 * fee + 0.45 * calls - 0.6 * plan + 0.0015 * (age - 49) ** 2 - 1.5
    return pa.table(
        {
            "customer_id": pa.array(seed * _ROWS_PER_FILE + random.permutation(row_count)).cast(pa.string()),
            "tenure_estimate": tenure + random.normal(0, 4, row_count),
            "tenure": tenure,
            "fee_estimate": fee + random.normal(0, 4, row_count),
            "monthly_fee": fee,
            "support_calls": calls,
            "plan": pa.array(["monthly", "yearly", "two-year"]).take(plan),
            "age": pa.array(age, mask=random.random(row_count) < 0.05),
            "region": pa.array(["north", "south", "east", "west"]).take(random.integers(0, 4, row_count)),
            **{name: random.normal(size=row_count) for name in _NOISE_COLUMNS},
            "churned": (random.logistic(size=row_count) < log_odds).astype(np.int32),
        }
    )


def run_demo(spark: SparkSession, row_count: int, method: str) -> None:
    """Print the scores, the selection, and how it compares with the ground truth."""
    selector = parse_step(method).build_stage({"labelCol": "churned"})
    with tempfile.TemporaryDirectory(prefix="sparkfs-demo-") as directory:
        _write_customers(Path(directory), row_count)
        print(
            f"Generated {row_count:,} synthetic customers with {len(_GROUND_TRUTH)} features. "
            "The label is 'churned'."
        )

        start_time = time.monotonic()
        scores = reset_feature_index(sparkfs.profile(directory, "churned").scores())
        seconds = time.monotonic() - start_time
        print(f"\nScored every feature in one pass, in {seconds:.1f} s. The top {_TOP_SCORE_COUNT}:\n")
        print(format_text(abridge_scores(scores).head(_TOP_SCORE_COUNT), _TOP_SCORE_COUNT), flush=True)

        start_time = time.monotonic()
        model = selector.fit(directory)
        print(f"Selected with {type(selector).__name__}, in {time.monotonic() - start_time:.1f} s:\n")
    summary = abridge_summary(reset_feature_index(model.summary()))
    summary.insert(1, "ground truth", summary["feature"].map(_GROUND_TRUTH))
    print(format_text(summary.drop(columns=["rank", "score"]), len(summary)))
    print(_format_recovery_counts(summary))
    print("\nNow try your own data: sparkfs select DATA --label COLUMN --out results")


def _write_customers(directory: Path, row_count: int) -> None:
    for number, start in enumerate(range(0, row_count, _ROWS_PER_FILE)):
        table = generate_customers(min(_ROWS_PER_FILE, row_count - start), seed=number)
        pq.write_table(table, directory / f"part-{number}.parquet", use_dictionary=["plan", "region"])


def _format_recovery_counts(summary: pd.DataFrame) -> str:
    groups = summary.groupby("ground truth")["selected"]
    selected = groups.sum()
    total = groups.size()
    dropped = [
        f"{total[kind] - selected[kind]} of {total[kind]} {kind}" for kind in ("redundant", "noise", "ID")
    ]
    return (
        f"Found {selected['relevant']} of {total['relevant']} relevant columns. Dropped {', '.join(dropped)}."
    )
