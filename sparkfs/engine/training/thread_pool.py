"""Submit Spark jobs from several driver threads, and cancel them together."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from operator import call
from typing import Any, TypeVar

from pyspark import inheritable_thread_target
from pyspark.sql import SparkSession

from sparkfs.spark.sessions import JobTag, get_spark_version, is_classic
from sparkfs.threads import map_in_threads, suspend_automatic_gc

T = TypeVar("T")
R = TypeVar("R")
_MIN_GC_INTERVAL_SECONDS = 1.0
_MAX_GC_TIME_FRACTION = 0.05


class SparkThreadPool:
    """Threads whose jobs inherit the caller's job group and tags.

    Over Spark Connect, a model and its training summary form a reference cycle, whose finalizer deadlocks if
    it runs inside one of PySpark's own `submit` calls. PySpark's guard against that is not thread-safe. So
    inside the `with` block, garbage is collected only by the calling thread, while it holds no lock.
    """

    def __init__(self, spark: SparkSession, thread_count: int) -> None:
        self.thread_count = thread_count
        self._spark = spark
        self._tag = JobTag(spark)
        self._exit_stack = ExitStack()
        self._next_gc_time = float("inf")

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Return the results in order. The first failure cancels the running jobs, and is raised."""

        def run_tagged(item: T) -> R:
            self._tag.add()
            return function(item)

        # Wrapped separately for each item, since threads must not share one copy of Spark's local properties.
        tasks = [partial(self._inherit_properties(run_tagged), item) for item in items]
        return map_in_threads(
            call, tasks, self.thread_count, on_poll=self._collect_garbage_if_due, cancel=self._tag.cancel
        )

    def _inherit_properties(self, function: Callable) -> Any:
        if is_classic(self._spark) and get_spark_version(self._spark) < (4, 0):
            return inheritable_thread_target(function)
        return inheritable_thread_target(self._spark)(function)

    def _collect_garbage_if_due(self) -> None:
        """Release unreachable models from the server's bounded cache."""
        start = time.monotonic()
        if start >= self._next_gc_time:
            gc.collect()
            duration = time.monotonic() - start
            self._next_gc_time = start + max(_MIN_GC_INTERVAL_SECONDS, duration / _MAX_GC_TIME_FRACTION)

    def __enter__(self) -> SparkThreadPool:
        if not is_classic(self._spark):
            self._exit_stack.enter_context(suspend_automatic_gc())
            self._exit_stack.callback(gc.collect)
            self._next_gc_time = time.monotonic() + _MIN_GC_INTERVAL_SECONDS
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._exit_stack.close()
