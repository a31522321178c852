import numpy as np
import pytest

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.sampling import HashedSample
from sparkfs.aggregates.target import Target
from tests.aggregates.laws import check_laws, compute_state, make_batch, split_batch

TARGET = Target(Feature("y", "y"), task="classification", classes=(0.0, 1.0), positive=1)
X, TEXT = Feature("x", "x"), Feature("t", "t", "categorical", "string")


def make_table(row_count=20_000, has_duplicates=False):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=row_count) if has_duplicates else rng.normal(size=row_count)
    columns = {"x": x, "t": rng.choice(["a", "b", None], row_count), "y": rng.random(row_count) < 0.05}
    return make_batch(columns, TARGET)


def get_result(sample):
    batch, hashes = sample.to_shuffled_batch()
    return [hashes, batch.get_numbers(X), list(map(str, batch.text_columns["t"])), batch.outcome.weight]


def draw_sample(batches, seed=0, rates=(0.05, 1.0)):
    return compute_state(lambda: HashedSample([X, TEXT], rates, seed), batches)


@pytest.mark.parametrize("rates", [None, (0.3, 1.0)])
def test_hashed_sample_obeys_the_aggregate_laws(rates):
    check_laws(
        lambda: HashedSample([X, TEXT], rates, 0),
        split_batch(make_table(300), TARGET, [1, 50, 120]),
        get_result,
    )


def test_the_rows_depend_on_the_seed_and_not_on_the_batches():
    expected = get_result(draw_sample([make_table()]))[1]
    np.testing.assert_array_equal(
        get_result(draw_sample(split_batch(make_table(), TARGET, [7, 9000])))[1], expected
    )
    assert np.isin(get_result(draw_sample([make_table()], seed=1))[1], expected).mean() < 0.6


@pytest.mark.parametrize("has_duplicates", [False, True])
def test_rare_class_is_fully_sampled_and_total_weight_is_preserved(has_duplicates):
    batch = make_table(has_duplicates=has_duplicates)
    sample, _ = draw_sample(split_batch(batch, TARGET, [5000, 5000])).to_shuffled_batch()
    assert sample.outcome.classes.sum() == batch.outcome.classes.sum()
    assert sample.outcome.weight.sum() == pytest.approx(batch.size, rel=0.1)
