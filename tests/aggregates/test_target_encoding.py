import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target import Target
from sparkfs.aggregates.target_encoding import LevelLabelSums, LevelSums
from sparkfs.stats.construction.target_smoothing import choose_bucket_count, fit_target_encoding
from tests.aggregates.laws import check_laws, compute_state, make_batch, split_batch

CODE, FOLD = Feature("code", "code", "categorical"), Feature("fold", "fold")
TEXT = Feature("text", "text", "categorical", "string")
TARGET = Target(Feature("y", "y"), Feature("w", "w"), task="regression", edges=(0.0,))
OTHER_FOLDS, EARLIER_FOLDS = ~np.eye(3, dtype=bool), np.tri(3, k=-1, dtype=bool)


def make_columns(effect_size, seed=0, level_count=300, row_count=6000):
    rng = np.random.default_rng(seed)
    code = rng.integers(0, level_count, row_count)
    y = effect_size * rng.normal(size=level_count)[code] + rng.normal(size=row_count)
    return {"code": code, "fold": rng.integers(0, 3, row_count), "y": y, "w": rng.uniform(1, 3, row_count)}


def fit_columns(columns, sources=OTHER_FOLDS, bucket_count=2**32):
    batch, sums = make_batch(columns, TARGET), LevelSums(CODE, bucket_count, FOLD, 3)
    sums.update(batch)
    encoding = fit_target_encoding(
        *sums.to_table(), sources, bucket_count=bucket_count, row_weight=2, is_classification=False
    )
    return encoding, batch


@pytest.mark.parametrize(("feature", "excluded"), [(CODE, [3.0]), (TEXT, ["t3"])])
def test_level_sums_obey_the_aggregate_laws(feature, excluded):
    columns = make_columns(1, level_count=20, row_count=300)
    columns["text"] = [f"t{code}" if code else None for code in columns["code"]]
    columns["code"] = np.where(columns["code"] > 0, columns["code"], np.nan)
    batches = split_batch(make_batch(columns, TARGET), TARGET, [1, 100, 50])

    def get_result(sums):
        assert len(sums.to_table()[0]) == 18
        return sums.to_table()

    check_laws(lambda: LevelSums(feature, 2**32, FOLD, 3, excluded), batches, get_result)


@pytest.mark.parametrize(
    ("sources", "test_fold", "expected_sources"),
    [
        (OTHER_FOLDS, None, [[1, 2], [0, 2], [0, 1]]),
        (OTHER_FOLDS, 2, [[1], [0], [0, 1]]),
        (EARLIER_FOLDS, None, [[], [0], [0, 1]]),
    ],
)
def test_row_is_encoded_from_its_source_folds_only(sources, test_fold, expected_sources):
    columns = make_columns(1)
    encoding, batch = fit_columns(columns, sources)
    [actual] = encoding.encode(batch, CODE, columns["fold"], [test_fold])
    table = pd.DataFrame(columns)
    means = (table.w * table.y).groupby(table.fold).sum() / table.w.groupby(table.fold).sum()
    table["residual"] = table.w * (table.y - table.fold.map(means))
    for fold, source_folds in enumerate(expected_sources):
        sums = table[table.fold.isin(source_folds)].groupby("code").sum()
        values = sums.residual / (sums.w + encoding.smoothing[0])
        expected = table.code[table.fold == fold].map(values).fillna(0)
        np.testing.assert_allclose(actual[table.fold == fold, 0], expected, atol=1e-12)


@pytest.mark.parametrize("effect_size", [0.25, 1])
def test_smoothing_is_near_the_variance_ratio(effect_size):
    encoding, _ = fit_columns(make_columns(effect_size, level_count=1000, row_count=30_000))
    assert 0.45 < encoding.smoothing[0] * effect_size**2 / 2 < 2.2


@pytest.mark.parametrize(("level_count", "group_size"), [(3, 1), (110, 1), (1000, 1), (110, 12)])
@pytest.mark.slow
def test_noise_is_encoded_as_zero(level_count, group_size):
    nonzero_count = 0
    for seed in range(200):
        columns = make_columns(0, seed, level_count, 2000)
        encoding, _ = fit_columns({name: np.repeat(values, group_size) for name, values in columns.items()})
        nonzero_count += bool(len(encoding.keys))
    assert nonzero_count <= 3


def test_levels_that_never_span_folds_are_encoded_as_zero():
    columns = make_columns(3)
    assert not len(fit_columns(columns | {"fold": columns["code"] % 3})[0].keys)


def test_key_count_is_bounded_and_signal_declines_gradually():
    columns, correlations = make_columns(1, level_count=2000, row_count=40_000), []
    for max_keys in (2001, 1900, 1000):
        encoding, batch = fit_columns(columns, bucket_count=choose_bucket_count(2000, max_keys))
        assert len(encoding.keys) == pytest.approx(max_keys, rel=0.03)
        [values] = encoding.encode(batch, CODE, columns["fold"], [None])
        correlations.append(np.corrcoef(values[:, 0], columns["y"])[0, 1])
    assert correlations == pytest.approx([0.68, 0.65, 0.44], abs=0.04)


def test_label_sums_by_fold_and_level_match_pandas_and_merge():
    rng = np.random.default_rng(0)
    levels = rng.choice(np.array(["a", "b", "unlisted", None]), 200)
    columns = {"y": rng.normal(size=200), "w": rng.random(200), "fold": rng.integers(2, size=200)}
    target = Target(Feature("y", "y"), Feature("w", "w"), task="regression", edges=(0.0,))
    batches = split_batch(make_batch({**columns, "city": levels}, target), target, [1, 80])

    def make_aggregate():
        city = Feature("city", "city", "categorical", "string")
        return LevelLabelSums({city: pa.array(["a", "b", None])}, None, Feature("fold", "fold"), 2)

    table = pd.DataFrame({**columns, "city": levels}).query("city != 'unlisted'")
    table["weighted_y"] = table.w * table.y
    expected = table.groupby(["fold", "city"], dropna=False)[["w", "weighted_y"]].sum()
    np.testing.assert_allclose(compute_state(make_aggregate, batches).sums["city"].reshape(6, 2), expected)
    check_laws(make_aggregate, batches, lambda aggregate: aggregate.sums)
