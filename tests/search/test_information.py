import numpy as np
import pytest

from sparkfs.search.information import CRITERIA, PairInformation, iter_greedy_steps
from tests.slow_information import compute_entropy, select_by_reference

RNG = np.random.default_rng(0)
CODES = RNG.integers(3, size=(12, 150))
CODES[5], CODES[7] = CODES[0], np.where(RNG.random(150) < 0.8, CODES[1], 0)
Y = (CODES[0] + CODES[1] + (CODES[2] == CODES[3]) + RNG.integers(2, size=150)) // 2


def compute_joint_entropy(*columns):
    return compute_entropy(np.ones(150), *columns)


def compute_information(columns, other):
    return (
        compute_joint_entropy(*columns)
        + compute_joint_entropy(other)
        - compute_joint_entropy(*columns, other)
    )


class PrefetchingSource:
    def __init__(self, prefetch_count):
        self.prefetch_count = prefetch_count
        self.pass_count = 0
        self.relevance = np.array([compute_information([x], Y) for x in CODES])

    def measure_pairs(self, ranked_features, remaining_count):
        self.pass_count += 1
        return {
            feature: self.compute_pair_information(CODES[feature])
            for feature in ranked_features[: self.prefetch_count].tolist()
        }

    def compute_pair_information(self, selected):
        return PairInformation(
            redundancy=np.array([compute_information([x], selected) for x in CODES]),
            joint_information=np.array([compute_information([x, selected], Y) for x in CODES]),
            joint_entropy=np.array([compute_joint_entropy(x, selected, Y) for x in CODES]),
        )


@pytest.mark.parametrize("criterion", [name for name in CRITERIA if name != "fcq"])
@pytest.mark.parametrize(("prefetch_count", "forced"), [(1, ()), (3, ()), (3, (9, 2))])
def test_selection_matches_the_reference_for_any_prefetch_count(criterion, prefetch_count, forced):
    source = PrefetchingSource(prefetch_count)
    steps = list(iter_greedy_steps(CRITERIA[criterion], source.relevance, source, 8, forced))
    expected_features, expected_scores = select_by_reference(
        dict(enumerate(CODES)), Y, criterion, 8, forced=forced
    )
    assert [step.feature for step in steps] == expected_features
    assert [step.scores[step.feature] for step in steps] == pytest.approx(expected_scores)


@pytest.mark.parametrize(("prefetch_count", "step_count", "pass_count"), [(1, 8, 7), (12, 8, 1), (12, 1, 0)])
def test_prefetching_saves_passes_and_the_last_step_needs_none(prefetch_count, step_count, pass_count):
    source = PrefetchingSource(prefetch_count)
    list(iter_greedy_steps(CRITERIA["jmi"], source.relevance, source, step_count))
    assert source.pass_count == pass_count
