import numpy as np
import pytest

from sparkfs.stats.linear.least_squares import (
    Gram,
    TermMoments,
    compute_subset_errors,
    find_independent_terms,
)

TERM_COUNT = 60


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, TERM_COUNT)) + rng.normal(size=(400, 1))
    x[:, 1] = 3 * x[:, 0]
    x[:, 2] = 7.0
    x[:, 3:6] = np.eye(3)[rng.integers(0, 3, 400)]
    return np.column_stack([x, x @ rng.normal(size=TERM_COUNT) + rng.normal(size=400)])


def compute_moments(rows):
    return TermMoments(np.zeros(TERM_COUNT + 1), rows.mean(axis=0), np.cov(rows.T, ddof=0))


def compute_reference_error(train, test, terms):
    train_x, test_x = (np.column_stack([np.ones(len(part)), part[:, terms]]) for part in (train, test))
    return np.mean((test_x @ np.linalg.lstsq(train_x, train[:, -1], rcond=None)[0] - test[:, -1]) ** 2)


@pytest.mark.parametrize(
    "subsets",
    [
        [[]],
        [[0, 1, 2], [3, 4, 5], [0, 7, 9]],
        [range(start, start + 15) for start in (0, 10, 30)],
        [[*range(30), extra] for extra in range(30, TERM_COUNT)],
        [np.delete(np.arange(TERM_COUNT), removed) for removed in range(TERM_COUNT)],
        [
            np.delete(np.arange(TERM_COUNT), [removed, removed + 1, removed + 2])
            for removed in range(0, TERM_COUNT, 3)
        ],
    ],
    ids=["none", "narrow", "wide", "additions", "removals", "removals of three"],
)
def test_every_algorithm_gives_the_held_out_error_despite_collinear_terms(rows, subsets):
    train, test = np.split(rows, [250])
    subsets = np.array(subsets, np.intp)
    errors = compute_subset_errors(
        Gram.from_moments(compute_moments(train), compute_moments(test)), np.zeros(TERM_COUNT), subsets
    )
    np.testing.assert_allclose(
        errors, [compute_reference_error(train, test, terms) for terms in subsets], rtol=1e-8
    )


def test_the_later_of_collinear_terms_is_aliased(rows):
    correlation = Gram.from_moments(compute_moments(rows)).train[:-1, :-1]
    assert np.flatnonzero(~find_independent_terms(correlation)).tolist() == [1, 2, 5]
    rank_deficient = Gram.from_moments(compute_moments(rows[:20])).train[:-1, :-1]
    assert find_independent_terms(rank_deficient).sum() == 19
