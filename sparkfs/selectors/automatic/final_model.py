"""AutoSelector's last step, when the user's own model is to judge it."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparkfs.engine.training.estimators import is_linear
from sparkfs.search.score_cache import ScoreCache
from sparkfs.search.sequential import SearchResult, SearchStep
from sparkfs.search.tolerance import Tolerance, find_smallest_within_tolerance
from sparkfs.selectors.automatic.subset_search import ladder
from sparkfs.selectors.backward import BackwardSelector
from sparkfs.selectors.candidates import Candidates
from sparkfs.selectors.selection import Selection
from sparkfs.selectors.wrapping.wrapper import Workload

#: Backward elimination trains a model for each feature at each step, so it takes no more than these.
_MAX_ELIMINATED = {True: 40, False: 12}  # by whether the model is linear
_SPARES = {True: 10, False: 2}


def judge_by_model(
    settings: dict[str, Any], candidates: Candidates, order: list[str], size: int
) -> Selection:
    """Let the estimator choose among the first `size` of the order and a few spares."""
    linear = is_linear(settings["estimator"])
    if size + _SPARES[linear] <= _MAX_ELIMINATED[linear]:
        return BackwardSelector(**settings).choose(candidates.restrict_to(order[: size + _SPARES[linear]]))
    shortlist = candidates.restrict_to(order[: size if settings["k"] else size * 3 // 2])
    indices = [index for index in shortlist.scores.index.get_indexer(order) if index >= 0]
    return _PrefixSelector(indices, **settings).choose(shortlist)


class _PrefixSelector(BackwardSelector):
    """Tries only the leading features of an order, at a few sizes."""

    _reports_filler = False

    def __init__(self, order: list[int], **settings: Any) -> None:
        super().__init__(**settings)
        self._order = order

    def run_search(
        self, ledger: ScoreCache, count: int, forced: list[int], tolerance: Tolerance
    ) -> SearchResult:
        sizes = [count] if self.get_setting("k") else ladder(max(len(forced), count // 5, 1), count)
        merits = [ledger.get_signed_scores(np.sort([self._order[:size]]))[0] for size in sizes]
        best = find_smallest_within_tolerance(merits, tolerance, [self._order[:size] for size in sizes])
        steps = [SearchStep("add", None, tuple(self._order[: sizes[best]]), merits[best])]
        return SearchResult(steps, np.full(count, np.nan))

    def estimate_workload(self, count: int, forced: int) -> Workload | None:
        return None
