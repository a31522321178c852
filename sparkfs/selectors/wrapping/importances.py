"""The four methods of `ImportanceSelector`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from math import ceil, log10

import numpy as np
import pandas as pd

from sparkfs.engine.folds import Split
from sparkfs.engine.training.trainer import Trainer, cache_frame
from sparkfs.messages import format_p_value
from sparkfs.progress import Progress
from sparkfs.search import importance_rules
from sparkfs.search.importance import eliminate_recursively, run_boruta
from sparkfs.search.importance_rules import PermutationResult
from sparkfs.search.ranking import rank_descending
from sparkfs.search.tolerance import compute_split_std
from sparkfs.selectors.selection import Selection
from sparkfs.selectors.wrapping.design_effect import get_error_rate
from sparkfs.selectors.wrapping.mllib_scoring import get_metric
from sparkfs.selectors.wrapping.permutation import PermutationTest
from sparkfs.selectors.wrapping.results import format_filler_warnings
from sparkfs.selectors.wrapping.subset_scoring import ScoringRequest

_MIN_SHADOWS = 5  # noise too often exceeds the maximum of fewer
_NOT_SIGNIFICANT = "permuting it does not significantly raise the held-out loss"


class ImportanceEvaluator:
    """Runs one of the `select_by_*` methods. Features are indices into `request.candidates.features`."""

    def __init__(self, request: ScoringRequest, trainer: Trainer, k: int | None, progress: Progress) -> None:
        self._request = request
        self._trainer = trainer
        self._k = k
        self._progress = progress
        self._names = request.candidates.scores.index
        self._forced = request.candidates.forced_indices
        self._features = list(range(len(self._names)))
        self._metric = get_metric(trainer.learner)
        self._sign = 1 if self._metric.larger_is_better else -1
        self._permutation_test = PermutationTest(request, trainer)
        #: By feature, the statistics and thresholds that its reason cites besides its importance.
        self._evidence: dict[int, list[str]] = {feature: [] for feature in self._features}

    def select_by_model(self, threshold: float | None) -> Selection:
        """Train one model on all rows. Its importances sum to 1 even on noise, so held-out rows test them."""
        importances = self._trainer.threads.map(self._fit_importances, [self._features])[0]
        if threshold is not None:
            return self._apply_threshold(importances, "importance", threshold)
        tested, cutoff = importance_rules.find_testable_features(importances, self._k)
        is_significant = self._run_permutation_test(tested)
        for feature, r2 in self._test_rare_indicators(np.flatnonzero(~is_significant).tolist()).items():
            is_significant[feature] = True
            importances[feature] = max(importances[feature], r2)
        if self._k is not None:
            # Importances favor features with many values, so a significant feature outranks any other.
            order = importance_rules.rank_by_priority(importances, is_significant)
            selection = self._build_selection(importances, "importance", order=order)
            return self._test_and_report_filler(selection, is_significant)

        def describe_failure(feature: int) -> str:
            if feature not in tested and importances.any():
                return f"too weak: its importance is below {cutoff:.3g}"
            return f"no gain: {_NOT_SIGNIFICANT}"

        return self._build_selection(importances, "importance", is_significant, describe_failure)

    def _test_rare_indicators(self, features: list[int]) -> dict[int, float]:
        """Map each nearly constant feature with a strong marginal association to its squared correlation.

        MLlib takes its split thresholds from about 10,000 rows, so a tree may be unable to use these.
        """
        candidates = self._request.candidates
        scores = candidates.scores
        r2 = importance_rules.compute_marginal_r2(
            scores["pearson"].to_numpy(float), scores["cramers_v"].to_numpy(float)
        )
        log10p = scores["log10p"].to_numpy(float)
        error_rate = get_error_rate(candidates)
        is_strong = (r2 >= importance_rules.MIN_TESTED_SHARE) & (log10p < log10(error_rate))
        flags = {}
        for feature in features:
            if not is_strong[feature] or scores["kind"].iloc[feature] == "categorical":
                continue
            bin_counts = candidates.profile.table(self._names[feature]).sum(axis=1)
            if importance_rules.is_nearly_constant(bin_counts):
                flags[feature] = float(r2[feature])
                self._evidence[feature] = [
                    f"rare flag with marginal r2 = {r2[feature]:.3g}, {format_p_value(log10p[feature])}, "
                    f"threshold {error_rate:.2g}"
                ]
        return flags

    def select_by_permutation(self, threshold: float | None) -> Selection:
        """Measure how much the held-out score worsens when a feature takes another row's value."""
        score_drops = self._collect_score_drops()
        importances = score_drops.mean(axis=1)
        score_name = f"gain in {self._metric.name}"
        if threshold is not None:
            selection = self._apply_threshold(importances, score_name, threshold)
        elif self._k is not None:
            is_defined = ~np.isnan(importances)
            failure = f"too weak: its {score_name} is undefined"
            selection = self._build_selection(importances, score_name, is_defined, lambda _: failure)
            selection = self._test_and_report_filler(selection)
        else:
            is_significant = self._run_permutation_test(np.flatnonzero(importances > 0).tolist())
            selection = self._build_selection(importances, score_name, is_significant)
        columns = {"importance": importances, "spread": compute_split_std(score_drops)}
        selection.tables["importances"] = pd.DataFrame(columns, self._names).loc[selection.scores.index]
        return selection

    def _collect_score_drops(self) -> np.ndarray:
        """Return the drop in the signed score when each feature (a row) is permuted, by split (a column)."""
        trainer, splits = self._trainer, self._request.folds.splits
        feature_count = len(self._features)
        models = trainer.threads.map(lambda split: trainer.fit(self._features, split.train), splits)
        frame = trainer.table.build_permuted_frame(self._request.fold_plan.seed)

        def score_permuted(task: tuple[int | None, int]) -> float:
            permuted_feature, split_index = task
            subset = list(self._features)
            if permuted_feature is not None:
                subset[permuted_feature] += feature_count  # the index of its permuted copy
            score = trainer.score(models[split_index], subset, splits[split_index], frame)
            self._progress.advance()
            return self._sign * score

        tasks = [(feature, index) for feature in (None, *self._features) for index in range(len(splits))]
        self._progress.total = len(tasks)
        with cache_frame(frame):
            scores = np.reshape(trainer.threads.map(score_permuted, tasks), (feature_count + 1, len(splits)))
        return scores[0] - scores[1:]

    def select_by_elimination(self, step: float) -> Selection:
        """Drop the least important features and train again. Without `k`, cross-validation sets the size."""
        size, curve = self._k, None
        if size is None:
            size, curve = self._cross_validate_size(step)
        feature_count = len(self._features)

        def run_elimination(final_size: int) -> list[tuple[list[int], np.ndarray]]:
            return list(
                eliminate_recursively(self._fit_importances, feature_count, self._forced, final_size, step)
            )

        rounds = self._trainer.threads.map(run_elimination, [size])[0]
        importances, last_rounds = importance_rules.summarize_elimination(rounds, feature_count)
        order = importance_rules.rank_by_priority(importances, last_rounds)
        survivors = rounds[-1][0] if size else []
        is_survivor = np.isin(self._features, survivors)
        passes = self._run_permutation_test(survivors) if self._k is None else is_survivor
        size_rule = f"{size:,} kept by cross-validation" if self._k is None else f"k={self._k}"
        for feature in self._features:
            self._evidence[feature].append(size_rule)

        def describe_failure(feature: int) -> str:
            if is_survivor[feature]:
                return f"no gain: {_NOT_SIGNIFICANT}"
            return f"eliminated: among the least important in round {last_rounds[feature]}"

        selection = self._build_selection(
            importances, "importance", passes, describe_failure, order, success="never eliminated"
        )
        dropped = [feature for feature in order[::-1] if not is_survivor[feature]]
        selection.steps = pd.DataFrame(
            {
                "step": last_rounds[dropped],
                "action": "remove",
                "feature": self._names[dropped],
                "importance": importances[dropped],
                "score": np.nan,
            }
        )
        if curve is None:
            return self._test_and_report_filler(selection)
        selection.tables["curve"] = curve
        selection.facts["metric"] = self._metric.name
        remaining_counts = [(last_rounds > last_rounds[feature]).sum() for feature in dropped]
        step_scores = curve.set_index("size").reindex(remaining_counts)
        selection.steps[["score", "spread"]] = step_scores[["score", "spread"]].to_numpy()
        return selection

    def _cross_validate_size(self, step: float) -> tuple[int, pd.DataFrame]:
        """Return the best size and the curve. Each split eliminates on its training rows only."""
        trainer = self._trainer

        def score_sizes(split: Split) -> dict[int, float]:
            scores = {} if self._forced else {0: trainer.fit_and_score([], split)}

            def fit_and_record(subset: list[int]) -> np.ndarray:
                model = trainer.fit(subset, split.train)
                scores[len(subset)] = trainer.score(model, subset, split)
                self._progress.advance()
                return trainer.get_importances(model, subset)

            forced = self._forced
            list(eliminate_recursively(fit_and_record, len(self._features), forced, len(forced), step))
            return scores

        table = pd.DataFrame(trainer.threads.map(score_sizes, self._request.folds.splits)).T.sort_index()
        scores = table.to_numpy()
        candidates = self._request.candidates
        best_row = importance_rules.find_smallest_adequate_size(
            self._sign * scores,
            self._metric.name,
            candidates.labeled_data.label_summary.effective_row_count,
            get_error_rate(candidates),
        )
        columns = {"size": table.index, "score": scores.mean(axis=1), "spread": compute_split_std(scores)}
        return int(table.index[best_row]), pd.DataFrame(columns)

    def select_by_shadows(self, alpha: float, max_rounds: int) -> Selection:
        """Keep the features that exceed the best permuted copy, or shadow, significantly often (Boruta)."""
        result = run_boruta(self._run_shadow_rounds, len(self._features), self._forced, alpha, max_rounds)
        for feature in self._features:
            self._evidence[feature].append(f"binomial test at alpha={alpha:g}")
        passes = result.confirmed
        if self._request.fold_plan.has_column:
            # A shadow is independent from row to row, so noise that is constant within groups can beat it.
            passes = self._run_permutation_test(np.flatnonzero(passes).tolist())

        def describe_hits(feature: int) -> str:
            hit_count, round_count = result.hit_counts[feature], result.round_counts[feature]
            return f"it beat every shadow in {hit_count} of {round_count} rounds"

        def describe_failure(feature: int) -> str:
            if result.confirmed[feature]:
                return f"no gain: {_NOT_SIGNIFICANT}"
            return f"{'irrelevant' if result.rejected[feature] else 'undecided'}: {describe_hits(feature)}"

        selection = self._build_selection(result.importance, "importance", passes, describe_failure)
        self._set_selected_reasons(selection, lambda feature: f"kept: {describe_hits(feature)}")
        undecided_count = int((~result.confirmed & ~result.rejected).sum())
        if undecided_count:
            selection.warnings.append(
                f"{undecided_count:,} undecided features were left out. A higher maxIter may decide them."
            )
        columns = {"importance": result.importance, "hits": result.hit_counts, "rounds": result.round_counts}
        selection.tables["importances"] = pd.DataFrame(columns, self._names).loc[selection.scores.index]
        return selection

    def _run_shadow_rounds(self, active: list[int], round_numbers: range) -> list[tuple[np.ndarray, float]]:
        """Return, for each round, the importances of the `active` features and that of the best shadow."""
        trainer = self._trainer
        feature_count = len(self._features)
        copy_count = ceil(_MIN_SHADOWS / feature_count)
        # Rejected features keep their shadows, or the remaining noise would be compared with too few.
        subset = [*active, *range(feature_count, feature_count * (copy_count + 1))]

        def run_round(round_number: int) -> tuple[np.ndarray, float]:
            seed = int(np.random.default_rng([self._request.fold_plan.seed, round_number]).integers(2**62))
            frame = trainer.table.build_permuted_frame(seed, copy_count)
            model = trainer.fit(subset, trainer.table.all_folds, frame)
            importances = trainer.get_importances(model, subset)
            self._progress.advance()
            return importances[: len(active)], importances[len(active) :].max()

        return trainer.threads.map(run_round, round_numbers)

    def _fit_importances(self, subset: Sequence[int]) -> np.ndarray:
        model = self._trainer.fit(subset, self._trainer.table.all_folds)
        importances = self._trainer.get_importances(model, subset)
        self._progress.advance()
        return importances

    def _run_permutation_test(self, features: Collection[int]) -> np.ndarray:
        """Test `features` in a model of them and the forced ones, which are significant by definition."""
        subset = {*features, *self._forced}
        is_significant = np.isin(self._features, self._forced)
        if len(subset) > len(self._forced):
            for feature, result in self._permutation_test.test_features(list(subset)).items():
                is_significant[feature] |= result.is_significant
                self._evidence[feature].append(_format_permutation_result(result))
        return is_significant

    def _test_and_report_filler(
        self, selection: Selection, is_significant: np.ndarray | None = None
    ) -> Selection:
        """Report the selected features that fail the permutation test as filler."""
        selected = self._names.get_indexer(selection.selected).tolist()
        if is_significant is None:
            is_significant = self._run_permutation_test(selected)
        filler = [feature for feature in selected if not is_significant[feature]]

        def describe_outcome(feature: int) -> str:
            if is_significant[feature]:
                return f"kept: among the best {self._k:,}"
            return f"filler: selected only to reach k={self._k}; {_NOT_SIGNIFICANT}"

        self._set_selected_reasons(selection, describe_outcome)
        selection.warnings += format_filler_warnings(list(self._names[filler]))
        return selection

    def _set_selected_reasons(self, selection: Selection, describe_outcome: Callable[[int], str]) -> None:
        reasons = dict(selection.reasons)
        for name in selection.selected:
            feature = self._names.get_loc(name)
            outcome = describe_outcome(feature)
            reasons[name] = self._format_reason(
                feature, outcome, selection.score_name, selection.scores[name]
            )
        selection.reasons = reasons

    def _apply_threshold(self, importances: np.ndarray, score_name: str, threshold: float) -> Selection:
        for feature in self._features:
            self._evidence[feature].append(f"threshold={threshold:g}")
        return self._build_selection(
            importances,
            score_name,
            importances >= threshold,
            lambda _: "too weak: it misses the threshold",
            success="it meets the threshold",
        )

    def _build_selection(
        self,
        importances: np.ndarray,
        score_name: str,
        passes: np.ndarray | None = None,
        describe_failure: Callable[[int], str] = lambda _: f"no gain: {_NOT_SIGNIFICANT}",
        order: np.ndarray | None = None,
        success: str = "significant",
    ) -> Selection:
        """Select the forced features and the first of `order` that pass, up to `k` in all."""
        if order is None:
            order = rank_descending(importances)
        if passes is None:
            passes = np.ones(len(importances), bool)
        passing = [feature for feature in order if passes[feature] and feature not in self._forced]
        selected = [*self._forced, *passing][: self._k]
        is_selected = np.isin(self._features, selected)
        reasons = {}
        for feature, name in enumerate(self._names):
            if is_selected[feature]:
                outcome = f"kept: {success}"
            elif passes[feature]:
                outcome = f"outranked: not among the best {self._k}"
            else:
                outcome = describe_failure(feature)
            reasons[name] = self._format_reason(feature, outcome, score_name, importances[feature])
        scores = pd.Series(importances, self._names).take(order)
        return Selection(list(self._names[selected]), scores, score_name, reasons)

    def _format_reason(self, feature: int, outcome: str, score_name: str, score: float) -> str:
        evidence = "; ".join([f"{score_name} {score:.3g}", *self._evidence[feature]])
        return f"{outcome} ({evidence})"


def _format_permutation_result(result: PermutationResult) -> str:
    return f"permutation test t = {result.statistic:.3g}, critical value {result.critical_value:.3g}"
