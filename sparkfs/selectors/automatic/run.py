"""One fit of AutoSelector, stage by stage."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from sparkfs.aggregates.feature import Feature
from sparkfs.engine.folds import FoldPlan
from sparkfs.profiling.diagnostics.degenerate import ROW_INDEX_REASON, is_row_index, reproduces_label_order
from sparkfs.progress import report_progress
from sparkfs.search.ranking import rank_descending
from sparkfs.selectors.automatic import (
    contrasts,
    differences,
    learners,
    levels,
    redundancy,
    screening,
    smooth_model,
)
from sparkfs.selectors.automatic.encoding import Encoded, encode
from sparkfs.selectors.automatic.label_outliers import drop_unpredictable_outliers
from sparkfs.selectors.automatic.sampling import (
    MAX_FEATURES,
    SHORT_ROWS,
    Sample,
    Sampler,
    holds_all,
    rows_allowed,
)
from sparkfs.selectors.automatic.subset_search import search
from sparkfs.selectors.automatic.thread_limits import limit_threads
from sparkfs.selectors.candidates import Candidates

#: The most features that models compare.
MAX_POOL = 500
_ROWS_PER_JUDGED_FEATURE = 100
_MAX_CUSHION, _SPARE_LIKENESS = 30, 0.95
_FEWEST_ROWS = 12  # with fewer, no model is trained
_MIN_SCORE = 1e-6  # a held-out score up to this is rounding error


@dataclass
class Findings:
    """What the stages found. Lists of names begin with the forced ones."""

    candidates: Candidates  # the usable ones, without those that number the rows
    evidence: screening.Evidence
    row_numbers: list[str] = field(default_factory=list)
    nested: list[str] = field(default_factory=list)  # categoricals that have each level in one fold only
    selected: list[str] = field(default_factory=list)
    order: list[str] = field(default_factory=list)  # the selected, then the other features that were tried
    spares: list[str] = field(default_factory=list)  # selected, though the score did not ask for them
    curve: dict[int, np.ndarray] = field(default_factory=dict)
    shares: pd.Series = field(default_factory=lambda: pd.Series(dtype=float))  # of the selection's score
    alike: pd.DataFrame = field(default_factory=pd.DataFrame)
    notes: list[str] = field(default_factory=list)


def run_selection(candidates: Candidates, plan: FoldPlan, fdr: float, k: int | None) -> Findings:
    run = _Run(candidates, plan, fdr, k)
    run.screen_marginally(candidates)
    return run.finish()


class _Run:
    """The state of one fit."""

    def __init__(self, candidates: Candidates, plan: FoldPlan, fdr: float, k: int | None) -> None:
        self._fdr, self._k, self._seed, self._forced = fdr, k, plan.seed, candidates.forced
        self._sampler = Sampler(candidates.labeled_data, plan)
        self._sample: Sample | None = None

    def screen_marginally(self, candidates: Candidates) -> None:
        """Read the table, and test each feature alone."""
        known = candidates.get_features_without_scan()
        together = known and holds_all(len(known), candidates.labeled_data.label_summary.row_count)
        self._sample = self._sampler.draw(known) if known and together else None
        self._screen_alone(candidates, [])

    def finish(self) -> Findings:
        if sample := self._usable_sample():
            sampled = {feature.name for feature in sample.features}
            names = [name for name in self._by_relevance() if name in sampled][:MAX_FEATURES]
            with report_progress("Comparing subsets"), limit_threads():
                self._select(drop_unpredictable_outliers(sample, names, self._seed), names)
        elif self._k is None and self._found.evidence.convincing:
            self._found.selected = list(self._found.evidence.relevant)
        found = self._found
        found.selected = self._after_forced(found.selected)
        if self._k is not None and len(found.selected) < self._k:
            rest = (found.order, found.evidence.relevant, self._ranked)
            found.selected = self._after_forced(found.selected, *rest)[: self._k]
        found.order = self._after_forced(found.selected, found.order)
        return found

    def _screen_alone(self, candidates: Candidates, row_numbers: list[str]) -> None:
        if row_numbers:
            candidates = candidates.restrict_to(candidates.scores.index.difference(row_numbers))
        self._candidates = candidates
        evidence = screening.screen_alone(candidates, self._fdr)
        self._ranked = evidence.log10p.index[rank_descending(-evidence.log10p.to_numpy())]
        self._found = Findings(candidates, evidence, row_numbers)

    def _by_relevance(self) -> list[str]:
        return self._after_forced(self._found.evidence.relevant, self._ranked)

    def _usable_sample(self) -> Sample | None:
        """None if there is nothing to model. Row numbers are dropped here."""
        profile, scores = self._candidates.profile, self._candidates.scores
        effective_rows = round(self._candidates.labeled_data.label_summary.effective_row_count)
        if scores.empty or effective_rows < _FEWEST_ROWS or profile.target.class_count < 2:
            return None
        names = self._by_relevance()[: None if holds_all(len(scores), profile.rows) else MAX_FEATURES]
        sample = self._sample or self._sampler.draw(profile.get_features(names))
        whole_numbers = scores.index[(scores["is_integer"] == 1) & (scores["kind"] == "numeric")]
        suspects = sample.only(whole_numbers).features
        if row_numbers := [feature.name for feature in suspects if self._is_row_number(sample, feature)]:
            self._screen_alone(self._candidates, row_numbers)
        return sample if self._candidates.scores.index.isin(names).any() else None

    def _is_row_number(self, sample: Sample, feature: Feature) -> bool:
        """The sample shows row numbers with gaps, and the label's exact order. The profile shows neither."""
        values = sample.get_numbers(feature)
        if self._candidates.profile.flaws.get(feature.name) != ROW_INDEX_REASON and not is_row_index(values):
            return False
        outcome, continuous = sample.batch.outcome, sample.target.continuous
        return reproduces_label_order(
            values, outcome.y if continuous else outcome.classes, continuous=continuous
        )

    def _select(self, sample: Sample, names: list[str]) -> None:
        data = encode(sample, names, self._seed)
        found, evidence, profile = self._found, self._found.evidence, self._candidates.profile
        screening.screen_pairs(evidence, self._candidates, sample.only(data.names), self._fdr)
        if not data.splits:
            found.selected = list(evidence.relevant)[: self._k] if evidence.convincing else []
            found.notes.append("The sample has rows of one fold only, so no subset could be scored.")
            return
        screening.screen_beside(evidence, self._candidates, data, self._fdr, self._seed)
        screening.screen_faint(evidence, sample, self._fdr, self._seed)
        if (
            sample.whole
            and round(self._candidates.labeled_data.label_summary.effective_row_count) > SHORT_ROWS
        ):
            screening.screen_crowd(evidence, data, self._after_forced(evidence.relevant), self._fdr)
        found.alike = redundancy.likeness(data)
        screening.screen_contrasts(
            evidence, data, self._after_forced(evidence.relevant), found.alike, self._fdr
        )
        known = self._after_forced(evidence.relevant)
        screening.screen_differences(evidence, sample, data, known, found.alike, self._fdr)
        if evidence.baselines:
            data = encode(differences.subtract_baselines(sample, evidence.baselines), names, self._seed)
            found.alike = redundancy.likeness(data)
        found.nested = [name for name in levels.find_nested_in_folds(sample) if name not in self._forced]
        for name in found.nested:
            evidence.relevant.pop(name, None)
        pool, settled = self._pool(data.names)
        if pool and not sample.whole:
            sample, data = self._extend_sample(sample, data, pool)
        found.notes.append(sample.note(profile.rows))
        if sample.outlier_count:
            found.notes.append(
                "Outliers of the label that no feature predicts were left out when subsets were compared: "
                f"{sample.outlier_count:,} of the rows."
            )
        if not pool:
            return
        found.selected, found.order, found.curve = self._search(data, pool, settled)
        if self._k is None:
            self._second_guess(data, pool, sample.whole)
        if evidence.convincing:
            self._add_overlooked(data, pool)
        if evidence.baselines:
            names = found.selected if self._k is None else [*found.selected, *found.order]
            found.selected = differences.add_baselines(names, evidence.baselines, self._forced, self._k)
        self._rank_selected(data)

    def _extend_sample(self, sample: Sample, data: Encoded, pool: list[str]) -> tuple[Sample, Encoded]:
        """Read more of the table for `pool`, if it allows many more rows or has undersampled levels."""
        problem, baselines = self._candidates.labeled_data, self._found.evidence.baselines
        names = list(data.names)
        is_redrawn = rows_allowed(len(pool)) > 2 * rows_allowed(len(sample.features))
        if is_redrawn:
            names = list(dict.fromkeys([*pool, *baselines, *baselines.values()]))
            sample = self._sampler.draw(self._candidates.profile.get_features(names))
            sample = drop_unpredictable_outliers(sample, names, self._seed)
        sample = levels.add_table_encodings(sample, problem, pool, self._seed)
        if is_redrawn or sample.table_encodings:
            data = encode(differences.subtract_baselines(sample, baselines), names, self._seed)
        return sample, data

    def _rank_selected(self, data: Encoded) -> None:
        """Order the selection by importance. A feature shares that of its difference with its baseline."""
        found = self._found
        modeled = [name for name in found.selected if name in data.names]
        if not modeled:
            return
        rows = np.arange(len(data.weight))
        shares = pd.Series(
            learners.importances(data, data.names.get_indexer(modeled), rows, self._seed), modeled
        )
        for name, baseline in found.evidence.baselines.items():
            if name in shares and baseline in shares:
                shares[name] /= 2
                shares[baseline] += shares[name]
        found.shares = shares
        found.selected = self._after_forced(shares.index[rank_descending(shares.to_numpy())], found.selected)

    def _pool(self, sampled: pd.Index) -> tuple[list[str], int]:
        """The features for models to compare, and how many of the first are certain to stay."""
        found, forced = self._found, len(self._forced)
        relevant = self._after_forced(found.evidence.relevant if found.evidence.convincing or self._k else ())
        relevant = [name for name in relevant if name in sampled]
        wanted = set(redundancy.without_copies(found.alike, relevant, forced))
        wanted.update(name for contrast in found.evidence.contrasts for name in contrast.family)
        pool = [name for name in relevant if name in wanted]
        if len(pool) > MAX_POOL:
            # Those that tell nothing alone come last, but must not be the first to be crowded out.
            late = [name for name in pool[forced:] if found.evidence.relevant[name] != screening.ALONE]
            pool = self._after_forced(late[: MAX_POOL // 5], pool)[:MAX_POOL]
        if self._k is None or len(pool) >= self._k:
            return pool, min(forced, len(pool))
        fillers = [name for name in sampled if name not in found.nested]
        wider = redundancy.without_copies(found.alike, list(dict.fromkeys([*pool, *fillers])), len(pool))
        return wider[: min(3 * self._k + 20, MAX_POOL)], len(pool)

    def _search(
        self, data: Encoded, pool: list[str], settled: int
    ) -> tuple[list[str], list[str], dict[int, np.ndarray]]:
        data = contrasts.magnified(data.only(data.names.get_indexer(pool)), self._found.evidence.contrasts)
        found = search(data, self._found.alike.loc[pool, pool].to_numpy(), settled, self._k, self._seed)
        return list(data.names[found.members]), list(data.names[found.order]), found.curve

    def _add_overlooked(self, data: Encoded, pool: list[str]) -> None:
        found = self._found
        members = [name for name in found.selected if name in data.names]
        if not smooth_model.applies(data, len(members)):
            return
        # A copy only gives its twin more weight, and levels are coded by the labels. Both look like gains.
        names = list(dict.fromkeys([*members, *data.names[~data.categorical]]))
        names = redundancy.without_copies(found.alike, names, len(members), _SPARE_LIKENESS)
        tried = data.only(data.names.get_indexer(names))
        late = screening.screen_overlooked(found.evidence, tried, len(members), self._fdr)
        if self._k is None:
            found.selected = [*found.selected, *late]
        elif not set(late).issubset(pool):
            found.selected, found.order, found.curve = self._search(data, *self._pool(data.names))

    def _cushion(self, data: Encoded) -> None:
        """Few rows can't show that a relevant feature is needless, so the next best stay."""
        found, size = self._found, len(self._found.selected)
        if not data.ample:
            leading = found.order[: size + min(size, _MAX_CUSHION)]
            found.selected = redundancy.without_copies(found.alike, leading, size, _SPARE_LIKENESS)
        elif data.telling_rows < _ROWS_PER_JUDGED_FEATURE * size:
            # The subset was chosen on the rows that scored it, which flatters it beside its closest rivals.
            found.selected = found.order[: size + min(size // 2, _MAX_CUSHION)]
        found.spares = found.selected[size:]
        if found.spares:
            found.notes.append(
                f"The held-out score asks for {size:,} of the features. The rows are too few to show that "
                f"the next best are unnecessary, so {len(found.selected):,} were kept."
            )

    def _second_guess(self, data: Encoded, pool: list[str], whole: bool) -> None:
        """The cases in which the best subset on the sample is not the answer."""
        found, forced = self._found, len(self._forced)
        leaks = set(self._candidates.profile.leaks).difference(self._forced)
        if max(merits.mean() for merits in found.curve.values()) <= _MIN_SCORE:
            found.selected = [] if whole else pool
            if not whole:
                found.notes.append(
                    "The associations are too weak for the sample to compare, so all were kept."
                )
        elif len(found.selected) - forced > (rows := len(data.weight)):
            found.selected = found.order[: forced + rows + min(rows, _MAX_CUSHION)]
            found.notes.append(
                "The held-out score asks for more features than there are rows, which is more than the rows "
                f"can show. The best {len(found.selected):,} were kept. Set k for another number."
            )
        elif len(found.selected) > 0.9 * MAX_POOL:
            copies = redundancy.stand_ins(found.alike, list(found.alike.index), pool, redundancy.COPY)
            rest = [name for name in found.evidence.relevant if name not in copies]
            found.selected = self._after_forced(pool, rest)
            found.notes.append(
                f"The score was still rising at {len(pool):,} features, the most that are compared, so all "
                "the relevant ones were kept. Set k for fewer."
            )
        elif (
            leaks.intersection(found.selected) and len(others := [n for n in pool if n not in leaks]) > forced
        ):
            members, _, curve = self._search(data, others, forced)
            if max(merits.mean() for merits in curve.values()) > _MIN_SCORE:
                found.selected = self._after_forced(found.selected, members)
                found.notes.append(
                    "A likely leak would hide the worth of the other features, so those that are needed "
                    "without it were kept too. If it is a leak, put it in excludeCols and fit again."
                )
        else:
            self._cushion(data)

    def _after_forced(self, *names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys([*self._forced, *(name for some in names for name in some)]))
