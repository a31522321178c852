import numpy as np
import pandas as pd
import pytest

from tests.selectors.in_memory import build_candidates


@pytest.mark.parametrize("seed", range(4))
def test_a_predictive_year_is_neither_a_row_index_nor_a_leak(seed):
    random = np.random.default_rng(seed)
    year = random.permutation(np.arange(1960, 2020))
    table = pd.DataFrame({"year": year, "y": 0.1 * year + 0.5 * random.normal(size=60)})
    profile = build_candidates(table, regression=True).profile
    assert profile.flaws.empty
    assert profile.leaks == []


@pytest.mark.parametrize("row_count", [120, 30_000])
@pytest.mark.parametrize("regression", [True, False])
def test_only_the_row_index_of_a_sorted_table_is_an_id_and_a_leak(row_count, regression):
    random = np.random.default_rng(0)
    y = -np.sort(random.normal(size=row_count)) if regression else np.repeat([1, 2, 0], row_count // 3)
    table = pd.DataFrame({"row": np.arange(row_count), "shuffled": random.permutation(row_count), "y": y})
    profile = build_candidates(table, regression).profile
    assert profile.flaws.to_dict() == {
        "row": "ID: a row index, with unique integers in the order of the label"
    }
    assert profile.leaks == ["row"]
