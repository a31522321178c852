import numpy as np
import pyarrow as pa
import pytest

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.pairwise.power_sums import CrossSums, PairSums, PowerSums
from sparkfs.aggregates.pairwise.terms import MAX_CLASSES, Factor, LabelAxes
from tests.aggregates.laws import check_laws, compute_state
from tests.features.in_memory import infer_test_target, split_into_batches

A, B = Feature("a", "a"), Feature("b", "b")
RNG = np.random.default_rng(0)
COLUMNS = {name: RNG.normal(1, 1, 90) for name in "aby"} | {"w": RNG.uniform(1, 2, 90)}
COLUMNS["a"][:35] = np.nan  # all of the first batch
BATCHES = split_into_batches(COLUMNS, infer_test_target(COLUMNS["y"], weighted=True))
TERMS = [(Factor(A),), (Factor(B, "log"),), (Factor(A, center=1), Factor(B, "abs"))]
VALUES = [COLUMNS["a"], np.log(np.where(COLUMNS["b"] > 0, COLUMNS["b"], np.nan))]
VALUES.append((COLUMNS["a"] - 1) * np.abs(COLUMNS["b"]))
POWERS = np.nan_to_num([[values**power + 0 * values for values in VALUES] for power in range(5)])
W, Y = COLUMNS["w"], COLUMNS["y"]


def test_power_sums_match_numpy_and_merge():
    def make_state():
        return PowerSums([TERMS], LabelAxes(), 4)

    def get_sums_about_zero(state):
        return state.compute_shifted_sums(state.origin)[:, 0, :, :-1]

    check_laws(
        make_state, BATCHES, lambda state: [get_sums_about_zero(state), state.totals, state.low, state.high]
    )
    assert get_sums_about_zero(compute_state(make_state, BATCHES)) == pytest.approx(
        POWERS @ np.array([W, W * Y, W * Y * Y]).T
    )


def test_products_with_the_first_term_merge():
    def make_state():
        return PowerSums([[(Factor(B),), (Factor(B, "log"),)]], LabelAxes())

    check_laws(make_state, BATCHES, lambda state: state.compute_shifted_sums(state.origin))
    state = compute_state(make_state, BATCHES)
    assert state.compute_shifted_sums(state.origin)[1, 0, 1, -1] == pytest.approx(
        POWERS[1, 1] @ (W * COLUMNS["b"])
    )


def test_pair_sums_match_numpy_and_merge():
    def make_state():
        return PairSums(TERMS, range(1, 3), LabelAxes(), 2)

    def get_sums_about_zero(state):
        state.move_to(np.zeros(3))
        return [state.sums, state.label_sums[:, :, 0]]

    check_laws(make_state, BATCHES, get_sums_about_zero)
    sums, label_sums = get_sums_about_zero(compute_state(make_state, BATCHES))
    assert sums == pytest.approx(np.einsum("par,qbr,r->pqab", POWERS[:3, 1:], POWERS[:3], W))
    assert label_sums == pytest.approx(np.einsum("par,qbr,r->pqab", POWERS[:2, 1:], POWERS[:2], W * Y))


def test_cross_sums_match_numpy_and_merge():
    columns = {"a": np.round(COLUMNS["a"]), "b": np.round(COLUMNS["b"]), "y": Y}
    batches = split_into_batches(columns, infer_test_target(Y))
    known_levels = pa.array([1.0, None])

    def make_state():
        return CrossSums([(A, B)], {A: known_levels, B: known_levels}, LabelAxes())

    check_laws(make_state, batches, lambda state: state.tables)
    is_in_cell = np.isnan(columns["a"]) & (columns["b"] != 1)
    expected = [is_in_cell.sum(), Y[is_in_cell].sum(), Y[is_in_cell] @ Y[is_in_cell]]
    assert compute_state(make_state, batches).tables[0][:, 2, 0] == pytest.approx(expected)


def test_classes_lie_on_uncorrelated_axes():
    weights = np.arange(1.0, 15)
    points = LabelAxes.from_target(infer_test_target(np.arange(14)), weights).points
    assert points @ weights == pytest.approx(0, abs=1e-12)
    assert points * weights @ points.T / weights.sum() == pytest.approx(np.eye(MAX_CLASSES - 1))
    assert (points[:, :5] == points[:, :1]).all()  # the rarest classes are pooled
