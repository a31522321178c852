"""The merge laws, for each state of a profile."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyspark.ml.linalg import Vectors

from sparkfs.aggregates.base import CompositeAggregate
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.rows import Y
from sparkfs.aggregates.target import Target
from sparkfs.aggregates.univariate import level_sample, levels
from sparkfs.aggregates.univariate.checksum import ScanChecksum
from sparkfs.aggregates.univariate.moments import OFFSET, ORIGIN, XY
from sparkfs.aggregates.univariate.slots import SparseHistograms
from sparkfs.aggregates.univariate.summaries import FeatureSummaries, SummaryPlan
from tests.aggregates.laws import (
    assert_nested_close,
    check_laws,
    compute_state,
    make_batch,
    merge_task_states,
    split_batch,
)

ROW_COUNT = 6000
LABEL, WEIGHT = Feature("y", "y"), Feature("w", "w")
TARGETS = {
    "classes": Target(LABEL, task="classification", classes=(0.0, 1.0, 2.0)),
    "weights": Target(LABEL, WEIGHT, task="classification", classes=(0.0, 1.0, 2.0)),
    "continuous": Target(LABEL, WEIGHT, task="regression", edges=(0.5, 1.5)),
}
NUMERIC_NAMES = ("normal", "heavy_tailed", "discrete", "non_finite", "offset", "with_splits")
FEATURES = [
    *(Feature(name, name) for name in NUMERIC_NAMES),
    Feature("text", "text", "categorical", "string"),
    Feature("code", "code", "categorical"),
    Feature("vector", "vector", "vector", "vector"),
]


@pytest.fixture(scope="module")
def columns():
    rng = np.random.default_rng(0)
    non_finite = rng.choice([np.nan, np.inf, -np.inf, -0.0, 0.0, -999, 1.5], ROW_COUNT)
    dense = rng.normal(size=(ROW_COUNT, 12)) * (rng.random((ROW_COUNT, 12)) < np.linspace(0.001, 0.5, 12))
    dense[:, :4] = dense[:, :4].round()
    dense[5, 2] = np.nan
    vectors = [Vectors.sparse(12, np.flatnonzero(row), row[row != 0]) for row in dense]
    vectors[:40] = [None, *map(Vectors.dense, dense[1:40])]
    return {
        "y": rng.integers(3, size=ROW_COUNT),
        "w": rng.random(ROW_COUNT) + 0.1,
        "normal": rng.normal(size=ROW_COUNT),
        "heavy_tailed": np.cbrt(rng.standard_cauchy(ROW_COUNT)),
        "discrete": rng.integers(5, size=ROW_COUNT),
        "non_finite": non_finite,
        "offset": 1e9 + rng.integers(4, size=ROW_COUNT),
        "with_splits": rng.normal(size=ROW_COUNT),
        "text": [None if code == 3 else f"level {code}" for code in rng.zipf(1.3, ROW_COUNT)],
        "code": np.where(np.isnan(non_finite), non_finite, rng.zipf(1.5, ROW_COUNT)),
        "vector": vectors,
    }


def get_histogram_result(histograms):
    moments = histograms.moments.copy()
    # Only the sum of origin and offset is independent of the batches.
    moments[XY] -= moments[OFFSET] * moments[Y]
    moments[ORIGIN] += moments[OFFSET]
    moments[OFFSET] = 0
    return vars(histograms) | {"moments": moments}


def get_summary_result(summaries):
    summaries.compact_states()
    *numbers, text, code, vector = (summaries.states[index] for index in range(len(FEATURES)))
    sparse = SparseHistograms(vector)
    slots = [
        vector.get_complete_summary(slot).to_histogram()
        if slot in vector.dense_slots
        else sparse.get_histogram(slot)
        for slot in range(12)
    ]
    return [
        [
            get_histogram_result(histogram)
            for histogram in (*(state.to_histogram() for state in numbers), *slots)
        ],
        [
            (table.levels.to_pylist(), table.sums, table.pooled_levels, table.row_counts)
            for table in (text.to_table(), code.to_table())
        ],
        [get_sample_result(state.sample) for state in (text, code) if state.sample is not None],
    ]


def get_sample_result(sample):
    order, entries = np.argsort(sample.keys), sample.entries
    sums = entries.rows.sum_channels(entries.value_indices, len(order))
    return sample.keys[order].tolist(), sums[order], sample.probabilities[order], sample.uniform_rate


def make_state_factory(target, batch, planned_row_count=ROW_COUNT):
    weight = batch.size if target.weight is None else batch.get_numbers(WEIGHT).sum()
    plan = SummaryPlan(
        FEATURES,
        target.layout,
        planned_row_count,
        weight,
        {"with_splits": (-1, 0.3)},
        {"non_finite": (-999,)},
    )
    return lambda: FeatureSummaries(plan)


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("planned_row_count", [ROW_COUNT, 3_000_000], ids=["one bucket", "four buckets"])
def test_feature_summaries_obey_the_aggregate_laws(columns, name, planned_row_count, monkeypatch):
    monkeypatch.setattr(levels, "MAX_NAMED_LEVELS", 50)
    monkeypatch.setattr(level_sample, "MAX_SAMPLED_LEVELS", 80)
    target = TARGETS[name]
    full_batch = make_batch(columns, target)
    make_state = make_state_factory(target, full_batch, planned_row_count)
    batches = split_batch(full_batch, target, [1, 39, 2500, 3000])
    check_laws(make_state, batches, get_summary_result)
    expected = get_summary_result(
        merge_task_states(make_state, [compute_state(make_state_factory(target, full_batch), [full_batch])])
    )
    assert_nested_close(
        get_summary_result(
            merge_task_states(make_state, [compute_state(make_state, [batch]) for batch in batches])
        ),
        expected,
    )
    assert expected[1][0][2] > 0  # some levels were pooled


def test_checksum_and_composite_obey_the_aggregate_laws(columns):
    target = TARGETS["classes"]
    full_batch = make_batch(columns, target)
    make_summaries = make_state_factory(target, full_batch)
    check_laws(
        lambda: CompositeAggregate(ScanChecksum(), make_summaries()),
        split_batch(full_batch, target, [100, 3000]),
        lambda composite: [
            composite.members[0].row_count,
            composite.members[0].sums,
            get_summary_result(composite.members[1]),
        ],
    )


@pytest.mark.parametrize(
    "target",
    [
        TARGETS["classes"],
        Target(LABEL, task="regression", edges=(0.5, 1.5)),
        Target(LABEL, by=Feature("discrete", "discrete"), task="classification", classes=(0.0, 1.0, 2.0)),
    ],
    ids=["classes", "continuous", "groups"],
)
def test_checksums_from_moments_equal_those_from_rows(columns, target):
    if target.by is not None:
        target = replace(target, groups=tuple(np.unique(columns["discrete"]).astype(float).tolist()))
    full_batch = make_batch(columns, target)
    plan = SummaryPlan(FEATURES, target.layout, special={"with_splits": (0.0,)})
    summaries = compute_state(lambda: FeatureSummaries(plan), split_batch(full_batch, target, [100, 3000]))
    derived, direct = ScanChecksum(), compute_state(ScanChecksum, [full_batch])
    derived.add_moments(
        {name: summaries.get_column_moments(name) for name in summaries.get_moment_columns()}, target
    )
    assert {name for name, _ in derived.sums} == {*NUMERIC_NAMES} - {"with_splits"}
    for key, sums in derived.sums.items():
        assert sums[0] == pytest.approx(direct.sums[key][0], rel=1e-12)
        assert sums[1:] == pytest.approx(direct.sums[key][1:], abs=1e-13 * np.sqrt(sums[0] * ROW_COUNT))


@given(st.lists(st.floats(), min_size=1, max_size=30), st.integers(0, 2**32), st.integers(0, 60))
def test_grid_counts_are_exact_for_its_cells(extremes, seed, max_exponent):
    rng = np.random.default_rng(seed)
    values = rng.permutation(
        [*extremes, *rng.normal(size=5000) * 2.0 ** rng.integers(max_exponent + 1, size=5000)]
    )
    target, feature = Target(), Feature("x", "x")
    batches = split_batch(make_batch({"x": values}, target), target, rng.integers(1, 2400, 2))

    def make_state():
        return FeatureSummaries(SummaryPlan([feature], target.layout))

    with np.errstate(all="ignore"):
        histogram = (
            merge_task_states(make_state, [compute_state(make_state, [batch]) for batch in batches])
            .states[0]
            .to_histogram()
        )
    cells = np.searchsorted(histogram.low, values[~np.isnan(values)], side="right") - 1
    np.testing.assert_array_equal(histogram.counts[:, 0, 0], np.bincount(cells))
    assert 1000 < len(histogram.low) <= 2050
    assert histogram.distinct[0] == pytest.approx(5000, rel=0.2)


@pytest.mark.parametrize("name", TARGETS)
def test_grid_counts_later_values_far_outside_the_initial_range(name):
    rng = np.random.default_rng(1)
    target = TARGETS[name]
    feature = Feature("x", "x")
    values = rng.normal(size=40_000) * np.repeat([1, 1, 1e-6, 50], 10_000)
    values[15_000:15_100] = [0.0, -0.0, -1.0, 1.0] * 25  # on the bounds of cells
    table = {"x": values, "y": rng.integers(3, size=40_000), "w": rng.random(40_000)}
    full_batch = make_batch(table, target)
    batches = split_batch(full_batch, target, [10_000] * 3)
    state = compute_state(lambda: FeatureSummaries(SummaryPlan([feature], target.layout)), batches).states[0]
    histogram = state.to_histogram()
    expected = np.zeros((len(histogram.low), 3))
    cells = np.searchsorted(histogram.low, values, side="right") - 1
    np.add.at(expected, (cells, table["y"]), table["w"] if target.weight else 1)
    np.testing.assert_allclose(histogram.counts[:, 0], expected)


@pytest.mark.parametrize("step", [1, 2, 10, 1000, 86_400, 0.01])
def test_distinct_estimate_on_evenly_spaced_values(step):
    target, feature = Target(), Feature("x", "x")
    batch = make_batch({"x": np.arange(100_000) * step}, target)
    state = compute_state(lambda: FeatureSummaries(SummaryPlan([feature], target.layout)), [batch, batch])
    assert state.states[0].to_histogram().distinct[0] == pytest.approx(100_000, rel=0.15)


def test_large_and_small_batches_give_exact_counts():
    rng = np.random.default_rng(0)
    row_count = 200_000
    values = rng.normal(size=row_count)
    values[:90_000:50], values[1:90_000:50] = 0.0, -0.0
    values[160_000] = -1.5  # the only value of its batch that lies on the edge of a cell
    values[120_000] = -1e30  # outside the window that the earlier batches set
    target = Target(LABEL, task="classification", classes=(0.0, 1.0))
    full_batch = make_batch({"x": values, "y": rng.integers(2, size=row_count)}, target)
    plan = SummaryPlan([Feature("x", "x")], target.layout, row_count)
    for batch_size in (50_000, 5_000):
        batches = split_batch(full_batch, target, [batch_size] * (row_count // batch_size))
        histogram = compute_state(lambda: FeatureSummaries(plan), batches).states[0].to_histogram()
        for label in (0, 1):
            class_values = values[full_batch.outcome.classes == label]
            expected = np.bincount(
                np.searchsorted(histogram.low, class_values, "right") - 1, minlength=len(histogram.low)
            )
            assert (histogram.counts[:, 0, label] == expected).all()
