"""The cache and record of the subsets that a search has scored, so that none is scored twice."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

ScoreBlock = tuple[np.ndarray, np.ndarray]  # subsets of one size, and their scores on each split


class ScoreCache:
    """Scores subsets, which are rows of ascending feature indices, at most `chunk_size` per call.

    `restored_blocks` holds the scores of an interrupted search. `names` holds the feature names, if known.

    >>> cache = ScoreCache(lambda subsets: subsets.sum(axis=1, keepdims=True) * 1.0, chunk_size=100)
    >>> cache.get_signed_scores(np.array([[0, 2]])).tolist()
    [[-2.0]]
    """

    def __init__(
        self,
        score_subsets: Callable[[np.ndarray], np.ndarray],
        chunk_size: int,
        larger_is_better: bool = False,
        restored_blocks: Iterable[ScoreBlock] = (),
        names: Sequence[str] = (),
    ) -> None:
        self.names = names
        self.sign = 1.0 if larger_is_better else -1.0
        self.blocks: list[ScoreBlock] = []  # the record of the search, in request order
        self._score_subsets = score_subsets
        self._chunk_size = chunk_size
        self._recorded_scores: dict[bytes, np.ndarray] = {}
        self._unrecorded_scores: dict[bytes, np.ndarray] = {}  # restored, or computed for a tolerance test
        for subsets, scores in restored_blocks:
            self._unrecorded_scores.update(zip(_encode_subsets(subsets), scores, strict=True))

    def get_signed_scores(self, subsets: np.ndarray) -> np.ndarray:
        """Return the scores of distinct `subsets` on each split, signed so that higher is better."""
        return self.sign * _get_or_compute(self._recorded_scores, subsets, self._score_and_record)

    def compute_signed_scores(self, subsets: np.ndarray) -> np.ndarray:
        """Return what `get_signed_scores` does, at less cost, for `subsets` that are requested only once."""
        return self.sign * self._score_and_record(subsets)

    def get_unrecorded_signed_scores(self, subsets: Sequence[Sequence[int]]) -> np.ndarray:
        """Return the signed scores of unsorted `subsets` of one size, without adding them to `blocks`."""
        rows = np.sort(np.array(subsets, np.int32), axis=1)
        for key, row in zip(_encode_subsets(rows), rows, strict=True):
            if key not in self._unrecorded_scores:
                scores = self._find_recorded_scores(key, row)
                if scores is not None:
                    self._unrecorded_scores[key] = scores
        return self.sign * _get_or_compute(self._unrecorded_scores, rows, self._score_in_chunks)

    def _find_recorded_scores(self, key: bytes, subset: np.ndarray) -> np.ndarray | None:
        if key in self._recorded_scores:
            return self._recorded_scores[key]
        for subsets, scores in self.blocks:
            if subsets.shape[1] == len(subset):
                is_match = (subsets == subset).all(axis=1)
                if is_match.any():
                    return scores[is_match.argmax()]
        return None

    def _score_and_record(self, subsets: np.ndarray) -> np.ndarray:
        # A lookup is slow for millions of subsets, so it is skipped if no cached subset has this size.
        key_length = len(_encode_subsets(subsets[:1])[0])
        if key_length in map(len, self._unrecorded_scores):
            scores = _get_or_compute(self._unrecorded_scores, subsets, self._score_in_chunks)
        else:
            scores = self._score_in_chunks(subsets)
        self.blocks.append((subsets, scores))
        return scores

    def _score_in_chunks(self, subsets: np.ndarray) -> np.ndarray:
        chunks = (
            subsets[start : start + self._chunk_size] for start in range(0, len(subsets), self._chunk_size)
        )
        return np.concatenate([self._score_subsets(chunk.astype(np.intp)) for chunk in chunks])


def _get_or_compute(
    cache: dict[bytes, np.ndarray], subsets: np.ndarray, score_subsets: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    keys = _encode_subsets(subsets)
    misses = [row for row, key in enumerate(keys) if key not in cache]
    if misses:
        cache.update(zip((keys[row] for row in misses), score_subsets(subsets[misses]), strict=True))
    return np.array([cache[key] for key in keys])


def _encode_subsets(subsets: np.ndarray) -> list[bytes]:
    return [row.tobytes() for row in subsets.astype(np.int32)]
