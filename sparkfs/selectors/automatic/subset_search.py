"""Which of the relevant features to keep, and how many. The first `forced` of the features always stay."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sparkfs.search.tolerance import compute_standard_error
from sparkfs.selectors.automatic import orders, smooth_model
from sparkfs.selectors.automatic.encoding import BOOSTING, FOREST, Encoded
from sparkfs.selectors.automatic.judge import Judge

#: The share of the best score that a smaller subset may give up.
TOLERANCE = 0.004
_GROWTH = 1.4  # from one size on the curve to the next
_WORK = 6e7  # of the judge, in improving one subset
_HOPELESS = 5 * TOLERANCE  # a loss on one split that the others will not undo
_CHALLENGERS, _SPARES = 16, 4
_TWIN, _MOST_TWINS = 0.9, 5  # their likeness, and how many are tried
_CLEAR = 2  # standard errors
_LEADING = 20
_BOTH_KINDS_VALUES = 50_000


@dataclass
class Found:
    members: list[int]
    order: list[int]  # all the features, best first
    curve: dict[int, np.ndarray]  # by size, the score on each split


def search(data: Encoded, alike: np.ndarray, forced: int, k: int | None, seed: int) -> Found:
    """The features come most relevant first, and `alike` has the likeness of each pair."""
    count = len(data.names)
    sizes = ladder(max(forced, 1), count if k is None else min(k, count))
    judged = sizes if k is None else sizes[-1:]
    rankers, all_rows = orders.rankers(data, forced, seed), np.arange(len(data.weight))
    # With few rows, an order that has seen the test rows makes its first few features look sufficient.
    trainings = [all_rows] if data.ample else [split.train for split in data.splits]
    ranked = [[rank(rows) for rows in trainings] for rank in rankers]
    judge = _best_judge(data, ranked[-1][0][: k or _LEADING], seed)

    def merits(ranker: int, size: int) -> np.ndarray:
        return judge.merits([order[:size] for order in ranked[ranker]])

    table = np.array([[merits(ranker, size) for size in judged] for ranker in range(len(rankers))])
    scores = table.mean(axis=2)
    if not data.ample and not _clearly_better(table[1, scores[1].argmax()], table[0, scores[0].argmax()]):
        scores = scores[:1]
    enough = scores.max() - TOLERANCE * abs(scores.max())
    place = int((scores.max(axis=0) >= enough).argmax())
    winner, size = int(scores[:, place].argmax()), judged[place]
    curve = {size: merits(winner, size) for size in sizes}
    order = ranked[winner][0] if data.ample else rankers[winner](all_rows)
    members = order[:size]
    if data.ample:
        if k is None:
            members = _trimmed(judge, members, forced, enough)
        else:
            members = _swapped(judge.data, members, _merged([each[0] for each in ranked[::-1]]), forced, seed)
        members = _stronger_twins(judge, members, forced, alike)
        curve[len(members)] = judge.merits([members])
    elif k is not None and size < count and smooth_model.applies(data, size):
        both = [order, rankers[1 - winner](all_rows)]
        heads = [each[:size] for each in both]
        members = smooth_model.swapped(data, heads, _merged(both)[: 2 * size + _SPARES], forced)
    return Found(members, list(dict.fromkeys([*members, *order])), dict(sorted(curve.items())))


def ladder(least: int, most: int) -> list[int]:
    """Sizes that grow by a share."""
    sizes = [least]
    while sizes[-1] < most:
        sizes.append(
            min(max(int(sizes[-1] * _GROWTH ** (1 + (sizes[-1] > 2 * _LEADING))), sizes[-1] + 1), most)
        )
    return sizes


def _clearly_better(merits: np.ndarray, others: np.ndarray) -> bool:
    gains = merits - others
    return bool(gains.mean() > _CLEAR * np.nan_to_num(compute_standard_error(gains)))


def _best_judge(data: Encoded, leading: list[int], seed: int) -> Judge:
    """Boosting is better at fine thresholds, and a forest at features that matter only together."""
    if BOOSTING not in data.trees or not data.ample:
        return Judge(data, seed)
    if len(data.weight) * len(data.names) <= _BOTH_KINDS_VALUES:
        return Judge(replace(data, trees=(BOOSTING, FOREST)), seed)
    judges = (Judge(replace(data, trees=(kind,)), seed) for kind in (BOOSTING, FOREST))
    return max(judges, key=lambda judge: judge.score(leading))


def _merged(ranked: list[list[int]]) -> list[int]:
    return list(dict.fromkeys(feature for rank in zip(*ranked, strict=True) for feature in rank))


def _trimmed(judge: Judge, members: list[int], forced: int, enough: float) -> list[int]:
    """Drop features, the last first, while the score stays good enough."""
    limit, hasty = judge.work + _WORK, judge.hasty()
    for feature in members[max(forced, 1) :][::-1]:
        if judge.work + (hasty.work if hasty is not judge else 0) > limit:
            break
        fewer = [member for member in members if member != feature]
        hopeless = hasty is not judge and hasty.score(members) - hasty.score(fewer) > _HOPELESS * abs(enough)
        if not hopeless and judge.score(fewer) >= enough:
            members = fewer
    return members


def _stronger_twins(judge: Judge, members: list[int], forced: int, alike: np.ndarray) -> list[int]:
    """A sample's models choose between twins by chance. All the rows know which is the more relevant."""
    pairs = [(f, twin) for f in members[forced:] for twin in range(f) if alike[f, twin] >= _TWIN]
    for feature, twin in [pair for pair in pairs if pair[1] not in members][:_MOST_TWINS]:
        if feature in members and twin not in members:
            trial, score = [twin if member == feature else member for member in members], judge.score(members)
            members = trial if judge.score(trial) >= score - TOLERANCE / 2 * abs(score) else members
    return members


def _swapped(data: Encoded, members: list[int], order: list[int], forced: int, seed: int) -> list[int]:
    """Add the feature that helps most and remove the one that helps least, for as long as that gains."""
    judge = Judge(data, seed).hasty()
    cost = judge.cost(len(members))
    while forced < len(members) < len(order):
        outside = [feature for feature in order if feature not in members][:_CHALLENGERS]
        if judge.work + cost * (len(outside) + len(members)) > _WORK:
            break
        larger = max(([*members, feature] for feature in outside), key=judge.score)
        swapped = max(([f for f in larger if f != leaving] for leaving in members[forced:]), key=judge.score)
        if judge.score(swapped) <= judge.score(members) + TOLERANCE / 2 * abs(judge.score(members)):
            break
        members = swapped
    return members
