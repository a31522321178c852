import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from sparkfs.aggregates.indexing import EdgeSearch


@given(st.lists(st.floats(allow_nan=False), max_size=60), st.sampled_from([1e-300, 1e-3, 1.0, 1e9]))
@example([], 1.0)
@example([0.0], 1.0)
@example([5e-324, -5e-324], 1.0)
@example([-2.0, -1.0, 0.0, 1.0, np.inf], 1.0)
@example([1e9 + step for step in range(50)], 1e9)
def test_edge_search_agrees_with_a_binary_search(edges, scale):
    edges = np.unique(np.array(edges, float))
    with np.errstate(over="ignore"):
        near_edges = [edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf), -edges]
    random_values = np.random.default_rng(0).normal(size=2000) * scale
    values = np.concatenate([*near_edges, random_values, [0.0, -0.0, np.inf, -np.inf]])
    np.testing.assert_array_equal(
        EdgeSearch(edges).find_bins(values), np.searchsorted(edges, values, side="right")
    )
