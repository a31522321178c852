import numpy as np

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target import Target
from sparkfs.aggregates.univariate.numeric import TailValues
from tests.aggregates.laws import check_laws, compute_state, make_batch, split_batch


def test_tail_values_are_the_smallest_distinct_and_merge():
    feature, target = Feature("x", "x"), Target()
    batches = split_batch(make_batch({"x": [9, 1, np.nan, 5, 2, 2, np.inf, 7, 3, 8]}, target), target, [2, 3])

    def make_state():
        return TailValues([(feature, 1, 3), (feature, 3, np.inf)], 3, {"x": (5.0,)})

    check_laws(make_state, batches, lambda state: state.values)
    assert [values.tolist() for values in compute_state(make_state, batches).values.values()] == [
        [1, 2],
        [3, 7, 8],
    ]
