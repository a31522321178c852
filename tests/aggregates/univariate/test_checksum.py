import numpy as np
import pytest

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target import Target
from sparkfs.aggregates.univariate.checksum import ScanChecksum
from sparkfs.errors import SparkfsError
from tests.aggregates.laws import assert_nested_close, compute_state, make_batch, split_batch

ROW_COUNT = 6000
LABEL = Feature("y", "y")


def test_rounding_in_a_column_of_tiny_values_is_not_changed_data():
    rng = np.random.default_rng(0)
    target = Target(LABEL, task="classification", classes=(0.0, 1.0, 2.0))
    batch = make_batch({"x": rng.random(ROW_COUNT) * 1e-200, "y": rng.integers(3, size=ROW_COUNT)}, target)
    first = compute_state(ScanChecksum, [batch])
    second = compute_state(ScanChecksum, split_batch(batch, target, [7, 100, 3000]))
    first.verify_unchanged(first, target)
    first.verify_unchanged(second, target)
    assert first.sums["x", "number"][0] == 0


def test_changed_column_is_detected_despite_a_label_outlier():
    target = Target(LABEL, task="regression", edges=(0.5,))
    x = np.ones(ROW_COUNT)
    y = np.append(np.zeros(ROW_COUNT - 1), 1e12)
    first = compute_state(ScanChecksum, [make_batch({"x": x, "y": y}, target)])
    second = compute_state(ScanChecksum, [make_batch({"x": np.append(2, x[1:]), "y": y}, target)])
    first.verify_unchanged(first, target)
    with pytest.raises(SparkfsError, match="column 'x' holds other values"):
        first.verify_unchanged(second, target)


def test_a_label_rounded_across_an_edge_is_not_changed_data():
    target = Target(LABEL, task="regression", edges=(0.1 + 0.2 + 0.3,))
    first, second = (
        compute_state(ScanChecksum, [make_batch({"x": [5.0, 7.0], "y": [y, 0.0]}, target)])
        for y in (0.1 + 0.2 + 0.3, 0.3 + 0.2 + 0.1)
    )
    first.verify_unchanged(first, target)
    first.verify_unchanged(second, target)
    assert_nested_close(first.sums, second.sums)
