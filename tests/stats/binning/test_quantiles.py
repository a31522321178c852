from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkfs.stats.binning.quantiles import find_quantile_bin_starts, find_straddled_cells
from sparkfs.stats.tables import ContingencyTables

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
CELLS = st.lists(st.tuples(st.sampled_from([1, 1, 2, 5, 60]), st.booleans()), min_size=1, max_size=25)


def make_histograms(*features):
    return ContingencyTables.stack([np.array(counts, dtype=float)[:, None] for counts in features])


def compute_bin_sizes(counts, bins):
    cells = make_histograms(counts)
    return cells.merge_rows(
        find_quantile_bin_starts(cells, bins, np.ones(len(counts), dtype=bool))
    ).row_totals.tolist()


@given(st.lists(st.tuples(CELLS, st.integers(1, 10)), min_size=1, max_size=6))
def test_cuts_and_straddles_match_exact_arithmetic_despite_rounding(features):
    is_bin_start, is_straddled = [], []
    for cells, bins in features:
        counts, can_start_bin = zip(*cells, strict=True)
        ranks = [Fraction(sum(counts[:i]), sum(counts)) for i in range(len(cells) + 1)]
        targets = [Fraction(j, bins) for j in range(1, bins)]
        cuts = [i for i in range(1, len(cells)) if can_start_bin[i]]
        if len(cuts) >= bins:
            cuts = [min((abs(ranks[i] - target), i) for i in cuts)[1] for target in targets]
        is_bin_start += [i == 0 or i in cuts for i in range(len(cells))]
        tolerance = Fraction(1, 200)
        is_straddled += [
            any(ranks[i] + tolerance < t < ranks[i + 1] - tolerance for t in targets)
            for i in range(len(cells))
        ]
    stack = make_histograms(*([count for count, _ in cells] for cells, _ in features))
    noise = np.random.default_rng(0).normal(0.1, 1e-13, stack.counts.shape)
    stack, bins = (
        ContingencyTables(stack.starts, stack.counts * noise),
        np.array([bins for _, bins in features]),
    )
    can_start_bin = np.array([flag for cells, _ in features for _, flag in cells])
    assert find_quantile_bin_starts(stack, bins, can_start_bin).tolist() == is_bin_start
    assert find_straddled_cells(stack, bins).tolist() == is_straddled


@pytest.mark.parametrize(
    ("counts", "sizes"),
    [
        ([99, 1], [99, 1]),
        ([0], [0]),
        ([950] + [1] * 50, [950, 50]),
        ([1] * 50 + [950], [50, 950]),
        ([1] * 20 + [950] + [1] * 30, [20, 950, 30]),
        ([1] * 100, [10] * 10),
    ],
)
def test_frequent_values_get_their_own_bin(counts, sizes):
    assert compute_bin_sizes(counts, 10) == sizes


def test_cuts_do_not_depend_on_the_feature_index():
    cells = ContingencyTables(np.arange(20_001) * 15, np.full((300_000, 1), 0.1))
    is_bin_start = find_quantile_bin_starts(cells, 10, np.ones(300_000, dtype=bool)).reshape(-1, 15)
    assert (is_bin_start == is_bin_start[0]).all()
    assert np.flatnonzero(is_bin_start[0]).tolist() == [0, 1, 3, 4, 6, 7, 9, 10, 12, 13]
