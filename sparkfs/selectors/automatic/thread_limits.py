"""Limit the native thread pools while AutoSelector trains its models on the driver."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits


class _SharedBlasLimit:
    """The BLAS thread count is process-wide, so the first fit sets it and the last one restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._fit_count = 0
        self._limit = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._fit_count == 0:
                self._limit.enter_context(threadpool_limits(1, user_api="blas"))
            self._fit_count += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._fit_count -= 1
            if self._fit_count == 0:
                self._limit.close()


_BLAS_LIMIT = _SharedBlasLimit()


@contextmanager
def limit_threads() -> Iterator[None]:
    """Use one thread: the models are small, and contention on a busy driver slows them a hundredfold."""
    import sklearn.ensemble  # slow to import; loads the thread pools that are to be limited

    with (
        _BLAS_LIMIT,
        threadpool_limits(1, user_api="openmp"),  # a setting of the calling thread
        sklearn.config_context(assume_finite=True, skip_parameter_validation=True),
    ):
        yield
