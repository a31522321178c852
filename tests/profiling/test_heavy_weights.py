"""Rows whose weights dominate a table."""

import numpy as np
import pandas as pd
import pytest

from sparkfs import FilterSelector
from tests.selectors.in_memory import build_candidates


def make_noise_table(heavy_row_count, regression, seed=0, row_count=20_000):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(row_count, 20))).add_prefix("x")
    table["y"] = random.normal(size=row_count) if regression else random.integers(2, size=row_count)
    table["w"] = np.where(np.arange(row_count) < heavy_row_count, float(row_count), 1.0)
    return table


@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize("heavy_row_count", [1, 3, 10, 40])
def test_heavy_rows_do_not_make_noise_significant(heavy_row_count, regression):
    candidates = build_candidates(make_noise_table(heavy_row_count, regression), regression, weight="w")
    assert FilterSelector().choose(candidates).selected == []


def test_a_dominant_weight_is_reported():
    [warning] = build_candidates(make_noise_table(1, False), weight="w").profile.warnings
    assert "'w': the effective sample size is 4.0 of 20,000 rows" in warning


def test_weights_that_balance_a_rare_class_keep_the_unweighted_test():
    table = make_noise_table(0, False).assign(y=lambda table: (table["x0"] + table["x1"] > 4.2).astype(int))
    table["w"] = 1 / table.groupby("y")["y"].transform("size")
    weighted = build_candidates(table, weight="w").profile
    assert weighted.scores().loc["x0", "log10p"] < -6
    assert not any("effective sample size" in warning for warning in weighted.warnings)
