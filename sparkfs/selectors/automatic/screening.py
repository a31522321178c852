"""Which features have anything to do with the label: alone, in a pair, beside others, or as a crowd."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pandas as pd
from scipy import special

from sparkfs.profiling.pairs.codebook import Codebook
from sparkfs.profiling.scoring import DEFAULT_SCORE
from sparkfs.search.error_rates import passes_fdr, passes_fpr
from sparkfs.search.ranking import rank_descending
from sparkfs.selectors.automatic import learners, orders, redundancy, smooth_model
from sparkfs.selectors.automatic.contrasts import Contrast, find_contrasts, list_modeled
from sparkfs.selectors.automatic.differences import find_differences
from sparkfs.selectors.automatic.encoding import FOREST, Encoded, label_outputs, with_indicators
from sparkfs.selectors.automatic.judge import Judge
from sparkfs.selectors.automatic.sampling import SHORT_ROWS, Sample
from sparkfs.selectors.candidates import Candidates
from sparkfs.selectors.interactions import QUARTILES, compute_interactions
from sparkfs.stats.association.moment_scores import compute_regression_f
from sparkfs.stats.significance.score_tests import (
    compute_joint_score_test_log10p,
    compute_score_test_log10p,
    is_global_null_rejected,
)

ALONE = "marginal association"
BESIDE = "conditional association, given the other features"
FAINT = "weak association, significant only in a joint test"
#: On pure noise a screen lets something through in a share `fdr` of tables. So before anything is selected,
#: some feature must pass at this share of `fdr`. The later screens also get this share.
STRICTNESS = 0.1
_FEWEST_RANKED, _MOST_RANKED = 22, 2_000  # rows
#: The faint features are tested as one, at this many times `fdr`. A false pass lets in only a few.
_GROUP_LENIENCE = 3
_FAINT_FDR = 0.5  # a feature that is likelier real than not helps a model
_CROWD_FDR = 0.2
_COMMONEST_SHARE = 0.75
_PAIR_CELLS = 3e7
_PAIRED_PER_ROW = 3
_MAX_LEVELS = 32
_PAIRS_SHOWN = 20
_ROUNDS = 3
_MAX_TOGETHER = 120
_MAX_FOREST_FEATURES = 30
_RETRIED = 8
_MAX_DROP_TESTS = 20


@dataclass
class Evidence:
    log10p: pd.Series  # of each feature alone
    relevant: dict[str, str] = field(default_factory=dict)  # why, by name
    #: Whether the table as a whole is clearly more than noise.
    convincing: bool = False
    pairs: pd.DataFrame = field(default_factory=pd.DataFrame)
    contrasts: list[Contrast] = field(default_factory=list)
    #: By feature, the near duplicate that is subtracted from it for the models.
    baselines: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def admit(self, names: pd.Index, why: str) -> None:
        self.relevant |= {name: why for name in names if name not in self.relevant}


def screen_alone(candidates: Candidates, fdr: float) -> Evidence:
    """On all the rows. The relevant features come best first."""
    scores, table_test, rank_test = candidates.scores, candidates.scores["log10p"], _rank_log10p(candidates)
    log10p = np.where(np.isnan(rank_test), table_test, np.minimum(table_test, rank_test) + np.log10(2))
    order = rank_descending(scores[DEFAULT_SCORE].to_numpy(float))
    passed = scores.index[order[passes_fdr(log10p, fdr)[order]]]
    convincing = bool(passes_fdr(log10p, STRICTNESS * fdr).any())
    return Evidence(pd.Series(log10p, scores.index), dict.fromkeys(passed, ALONE), convincing)


def _rank_log10p(candidates: Candidates) -> np.ndarray:
    """Spearman's test, for tables too short for ten bins. NaN where a rare value or class would fool it."""
    scores = candidates.scores
    rows = candidates.labeled_data.label_summary.effective_row_count
    if rows > _MOST_RANKED or not len(scores) or not scores["spearman"].notna().any():
        return np.full(len(scores), np.nan)
    tables = Codebook(candidates.profile, candidates.features, _MAX_LEVELS).tables
    commonest = np.maximum.reduceat(tables.row_totals, tables.starts[:-1])
    even = np.maximum(commonest, tables.class_totals.max(axis=1)) <= _COMMONEST_SHARE * tables.totals
    present = rows * (1 - scores["missing_rate"].to_numpy())
    _, log10p = compute_regression_f(scores["spearman"].to_numpy(), present)
    return np.where(even & (present >= _FEWEST_RANKED), log10p, np.nan)


def screen_pairs(evidence: Evidence, candidates: Candidates, sample: Sample, fdr: float) -> None:
    scores = candidates.scores[candidates.scores.index.isin([feature.name for feature in sample.features])]
    scores = scores.take(rank_descending(scores[DEFAULT_SCORE].to_numpy(float)))
    distinct = scores["distinct"].to_numpy()
    levels = np.where(scores["kind"] == "categorical", _MAX_LEVELS, np.where(distinct > 10, QUARTILES, 10))
    cells = np.cumsum(np.minimum(distinct, levels)) ** 2 / 2 * sample.target.class_count
    paired = scores.index[cells <= _PAIR_CELLS][: _PAIRED_PER_ROW * sample.batch.size]
    if len(paired) < len(candidates.scores):
        evidence.notes.append(
            f"Only the {len(paired):,} most relevant of {len(candidates.scores):,} features were paired, so "
            "a pair with no marginal association may have been missed."
        )
    if len(paired) < 2:
        return
    pairs = compute_interactions(sample.candidates.restrict_to(paired), max_features=len(paired))
    log10p = pairs["log10p"].to_numpy()
    evidence.convincing |= bool(passes_fpr(log10p, STRICTNESS * fdr).any())
    pairs = pairs[passes_fpr(log10p, fdr)].drop(columns="significant")
    for a, b in zip(pairs["feature_a"], pairs["feature_b"], strict=True):
        evidence.relevant.setdefault(a, f"interaction with {b!r}")
        evidence.relevant.setdefault(b, f"interaction with {a!r}")
    evidence.pairs = pairs.head(_PAIRS_SHOWN).reset_index(drop=True)
    evidence.pairs.attrs = {}


def screen_beside(evidence: Evidence, candidates: Candidates, data: Encoded, fdr: float, seed: int) -> None:
    """Admit what explains the errors of a model of the relevant features, or only a whole model finds."""
    judge, rate = Judge(data, seed), STRICTNESS * fdr
    for _ in range(_ROUNDS):
        known = data.names.get_indexer(list(dict.fromkeys([*candidates.forced, *evidence.relevant])))
        known = known[known >= 0]
        others = np.setdiff1d(np.arange(len(data.names)), known)
        if not len(others):
            return
        modelled = known[: learners.MAX_IN_MODEL]
        verdict = judge.verdict([modelled])
        # Levels are coded by the labels of other rows, so each pair of rows counts twice.
        inflation = 1.0 + data.categorical[others]
        log10p = compute_score_test_log10p(
            data.values[modelled],
            data.values[others],
            judge.by_row(verdict.residuals),
            data.weight,
            inflation,
        )
        # The features that the sample lacks were tried too, and found wanting.
        unsampled = len(candidates.scores) - len(data.names)
        log10p = np.pad(log10p, (0, unsampled))
        found = others[passes_fdr(log10p, rate)[: len(others)]]
        evidence.admit(data.names[found], BESIDE)
        evidence.convincing |= len(found) > 0
        if not len(found) or len(known) >= learners.MAX_IN_MODEL:
            break
    if len(data.names) <= _MAX_TOGETHER and len(known) < learners.MAX_IN_MODEL and not len(found):
        if len(data.names) <= _MAX_FOREST_FEATURES:
            # Boosting splits greedily, so it often misses features that have no marginal effect.
            judge = Judge(replace(data, trees=(FOREST,)), seed)
        _screen_jointly(evidence, judge.hasty(), list(modelled), list(others), rate)


def _screen_jointly(
    evidence: Evidence, judge: Judge, known: list[int], others: list[int], rate: float
) -> None:
    """If a model of all the features beats one of the `known`, admit the `others` that it needs."""
    data = judge.data

    @cache
    def compute_losses(added: tuple[int, ...]) -> np.ndarray:
        return judge.by_row(judge.verdict([[*known, *added]]).losses[:, None])

    def is_better(larger: list[int], smaller: list[int], alpha: float) -> bool:
        gains = compute_losses(tuple(smaller)) - compute_losses(tuple(larger))
        return bool(gains.mean() > -special.ndtri(alpha) * gains.std() / np.sqrt(len(gains)) + 1e-3)

    if not is_better(others, [], rate / 10):
        return
    evidence.convincing = True
    indices = [*known, *others]
    rank_by_forest = orders.rankers(data.only(indices), len(known), judge.seed)[1]
    order = rank_by_forest(np.arange(len(data.weight)))
    needed = [indices[index] for index in order[len(known) :][:_MAX_DROP_TESTS]]
    for feature in needed[::-1]:
        reduced = [other for other in needed if other != feature]
        if not is_better(needed, reduced, rate / len(others)):
            needed = reduced
    names = list(data.names[needed])
    duplicates = redundancy.stand_ins(
        redundancy.likeness(data), list(data.names[others]), names, redundancy.COPY
    )
    evidence.admit(pd.Index([*names, *duplicates]), BESIDE)
    if is_better(others, needed, rate / 10):
        evidence.admit(data.names[others], FAINT)


def screen_contrasts(
    evidence: Evidence, data: Encoded, known: list[str], alike: pd.DataFrame, fdr: float
) -> None:
    evidence.contrasts = list(find_contrasts(data, alike, known, STRICTNESS * fdr))
    for copy, twin, *_ in evidence.contrasts:
        _admit_pair(evidence, copy, twin)


def screen_differences(
    evidence: Evidence,
    sample: Sample,
    data: Encoded,
    known: list[str],
    correlations: pd.DataFrame,
    fdr: float,
) -> None:
    """Test the pairs of near duplicates that `screen_contrasts` cannot resolve."""
    contrasted = [name for contrast in evidence.contrasts for name in (contrast.copy, contrast.twin)]
    modeled = [*list_modeled(data, correlations, known), *contrasted]
    evidence.baselines = find_differences(sample, data, correlations, modeled, STRICTNESS * fdr)
    for name, baseline in evidence.baselines.items():
        _admit_pair(evidence, name, baseline)


def _admit_pair(evidence: Evidence, name: str, baseline: str) -> None:
    evidence.relevant.setdefault(baseline, f"its difference from {name!r} predicts the label")
    evidence.relevant[name] = f"its difference from {baseline!r} predicts the label"
    evidence.convincing = True


def screen_overlooked(evidence: Evidence, data: Encoded, size: int, fdr: float) -> list[str]:
    """Admit and return the features that clearly add to the first `size`."""
    order = orders.linear_order(data, np.arange(len(data.weight)), size)[: size + _RETRIED]
    data, places = data.only(order), list(range(len(order)))
    # Chance gives a Bayes factor above t at most once in t tries.
    failed = max(len(evidence.log10p) - len(evidence.relevant), 1)
    names = data.names[smooth_model.added(data, places[:size], places[size:], failed / fdr)]
    evidence.admit(names, BESIDE)
    return list(names)


def screen_crowd(evidence: Evidence, data: Encoded, known: list[str], fdr: float) -> None:
    """As `screen_faint`, for rows too many to shuffle, and beside the `known` features."""
    is_known = data.names.isin(known)
    modelled, rest = np.flatnonzero(is_known), np.flatnonzero(~is_known & ~data.categorical)
    picked_by_label = len(data.names) < len(evidence.log10p)
    if picked_by_label or not evidence.convincing or not len(rest) or 2 * len(modelled) > len(data.weight):
        return
    errors, inflation = learners.linear_errors(data, list(modelled))
    links = data.values[modelled], data.values[rest], errors, data.weight, inflation
    if compute_joint_score_test_log10p(*links) <= np.log10(STRICTNESS * fdr):
        evidence.admit(data.names[rest[passes_fdr(compute_score_test_log10p(*links), _CROWD_FDR)]], FAINT)


def screen_faint(evidence: Evidence, sample: Sample, fdr: float, seed: int) -> None:
    """On few rows, real links can all fail their own tests, and yet be more than chance together."""
    names = evidence.log10p.index
    # Shuffling tells what chance gives only if rows count alike, and the label did not pick the features.
    complete = sample.whole and len(sample.only(names).features) == len(names)
    if not complete or sample.batch.size > SHORT_ROWS or sample.target.weight is not None:
        return
    labels = label_outputs(sample, np.random.default_rng(seed))

    def linked(group: pd.Index, rate: float) -> bool:
        return len(group) > 0 and is_global_null_rejected(
            with_indicators(sample.only(group)), labels, rate, seed
        )

    evidence.convincing = evidence.convincing or linked(names, STRICTNESS * fdr)
    rest = evidence.log10p[~names.isin(list(evidence.relevant))]
    if evidence.convincing and linked(rest.index, _GROUP_LENIENCE * fdr):
        rest = rest.take(rank_descending(-rest.to_numpy()))
        passing = passes_fdr(rest.to_numpy(), _FAINT_FDR)
        evidence.admit(rest.index[passing if passing.any() else passes_fpr(rest.to_numpy(), fdr)], FAINT)
