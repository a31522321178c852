"""Batches large enough for the fast paths, checked against naive counts and moments."""

import numpy as np
import pyarrow as pa
import pytest

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.rows import WEIGHT
from sparkfs.aggregates.target import Target
from sparkfs.aggregates.univariate.moments import M2, OFFSET, ORIGIN
from sparkfs.aggregates.univariate.slots import SparseHistograms
from sparkfs.aggregates.univariate.summaries import FeatureSummaries, SummaryPlan
from tests.aggregates.laws import VECTOR_TYPE, compute_state, make_batch, merge_task_states, split_batch

ROW_COUNT = 150_000
LABEL = Feature("y", "y")
TARGETS = {
    "two classes": Target(LABEL, task="classification", classes=(0.0, 1.0)),
    "many classes": Target(LABEL, task="classification", classes=tuple(map(float, range(300)))),
    "weights": Target(LABEL, Feature("w", "w"), task="classification", classes=(0.0, 1.0)),
    "continuous": Target(LABEL, task="regression", edges=(0.5, 1.5, 2.5)),
}
GENERATORS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "cents": lambda rng, size: rng.lognormal(3.5, 0.6, size).round(2),
    "negative halves": lambda rng, size: -rng.integers(20_000, size=size) / 2,
    "floats": lambda rng, size: rng.normal(size=size).astype(np.float32),
    "discrete": lambda rng, size: rng.poisson(3, size),
    "timestamps": lambda rng, size: 1.7e9 + rng.integers(10**5, size=size),
    "drifting": lambda rng, size: rng.normal(size=size) * np.logspace(-9, 9, size),
    "non-finite": lambda rng, size: rng.normal(size=size) + rng.choice([0, 0, np.nan, np.inf, -np.inf], size),
}


def to_sparse_vectors(matrix, size):
    row, slot = np.nonzero(matrix)
    bounds = np.searchsorted(row, np.arange(len(matrix) + 1)).astype(np.int32)
    lists = [pa.ListArray.from_arrays(bounds, part) for part in (slot.astype(np.int32), matrix[row, slot])]
    types_and_sizes = [np.zeros(len(matrix), np.int8), np.full(len(matrix), size, np.int32)]
    return pa.StructArray.from_arrays([*types_and_sizes, *lists], fields=list(VECTOR_TYPE))


def assert_histogram_is_exact(histogram, values, rows):
    weight = rows.amounts.get(WEIGHT, np.ones(len(values)))
    cells = np.where(np.isnan(values), -1, np.searchsorted(histogram.low, values, "right") - 1)
    counts = np.zeros((len(histogram.low) + 1, rows.layout.strata))
    np.add.at(counts, (cells, rows.stratum), weight)
    np.testing.assert_allclose(histogram.counts[:, WEIGHT], counts[:-1], atol=1e-6)
    np.testing.assert_allclose(histogram.unbinned_counts[0, -1, WEIGHT], counts[-1], atol=1e-6)
    assert histogram.distinct[0] == pytest.approx(len(np.unique(values[~np.isnan(values)])), rel=0.2)
    is_in_stratum = np.isfinite(values) & (rows.stratum == rows.stratum[0])
    values, weight = values[is_in_stratum], weight[is_in_stratum]
    mean = np.average(values, weights=weight)
    expected = [weight.sum(), mean, weight @ (values - mean) ** 2]
    moments = histogram.moments[:, 0, rows.stratum[0]]
    assert [moments[WEIGHT], moments[ORIGIN] + moments[OFFSET], moments[M2]] == pytest.approx(expected)


def check_summaries(target, vector_size, rng, row_count, batch_sizes, task_count, density):
    matrix = np.column_stack([generate(rng, row_count) for generate in GENERATORS.values()])
    matrix[rng.random(matrix.shape) > density] = 0
    target_columns = {"y": rng.integers(target.class_count, size=row_count), "w": rng.random(row_count) + 0.1}
    full_batch = make_batch(target_columns | {"vector": to_sparse_vectors(matrix, vector_size)}, target)
    full_batch.number_columns |= dict(zip(GENERATORS, matrix.T.copy(), strict=True))
    features = [
        *(Feature(name, name) for name in GENERATORS),
        Feature("vector", "vector", "vector", "vector"),
    ]

    def make_state():
        return FeatureSummaries(SummaryPlan(features, target.layout, row_count))

    batches = split_batch(full_batch, target, batch_sizes)
    summaries = merge_task_states(
        make_state, [compute_state(make_state, batches[task::task_count]) for task in range(task_count)]
    )
    summaries.compact_states()
    vector = summaries.states[len(GENERATORS)]
    sparse = SparseHistograms(vector)
    for index, values in enumerate(matrix.T):
        slot = (
            vector.get_complete_summary(index).to_histogram()
            if index in vector.dense_slots
            else sparse.get_histogram(index)
        )
        for histogram in (summaries.states[index].to_histogram(), slot):
            assert_histogram_is_exact(histogram, values, full_batch.outcome.rows)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("vector_size", [len(GENERATORS), 100], ids=["dense", "sparse"])
@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.slow
def test_columns_and_slots_are_counted_exactly(name, vector_size):
    check_summaries(
        TARGETS[name], vector_size, np.random.default_rng(0), ROW_COUNT, [60_000, 60_000, 300], 2, 0.7
    )
