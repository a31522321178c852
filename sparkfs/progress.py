"""Progress reporting: a progress bar in a terminal or notebook, and log lines elsewhere."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

BAR_DELAY_SECONDS = 1.5  # before the progress bar appears
BAR_REFRESH_SECONDS = 0.25
LOG_DELAY_SECONDS = 5.0  # before the first log line
MAX_LOG_INTERVAL_SECONDS = 60.0

logger = logging.getLogger(__name__)


class Progress:
    """A thread-safe count of completed steps."""

    def __init__(self, description: str, total: int | None) -> None:
        self.description = description
        self.total = total
        self.done = 0
        self._start_time = time.monotonic()
        self._lock = threading.Lock()

    def advance(self, step_count: int = 1) -> None:
        with self._lock:
            self.done += step_count

    def __str__(self) -> str:
        if self.total:
            status = f"{self.done:,} of {self.total:,} done"
        elif self.done:
            status = f"{self.done:,} done"
        else:
            status = "running"
        return f"{self.description}: {status} ({time.monotonic() - self._start_time:.0f} s elapsed)"


@contextmanager
def report_progress(description: str, total: int | None = None) -> Iterator[Progress]:
    """Display the progress of the `with` block, starting after a delay so that short blocks print nothing."""
    progress = Progress(description, total)
    finished = threading.Event()
    # A separate thread also reports a single long Spark job, which has no steps to count.
    display = _show_bar if _is_interactive() else _log_periodically
    thread = threading.Thread(target=display, args=(progress, finished), name="sparkfs-progress", daemon=True)
    thread.start()
    try:
        yield progress
    finally:
        finished.set()
        thread.join()


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _is_silenced() -> bool:
    """Return whether INFO is disabled on a sparkfs logger or globally. The root logger's level is ignored."""
    level = logger.level or logging.getLogger("sparkfs").level
    return max(level, logging.root.manager.disable + 1) > logging.INFO


def _show_bar(progress: Progress, finished: threading.Event) -> None:
    if finished.wait(BAR_DELAY_SECONDS) or _is_silenced():
        return
    from tqdm import tqdm

    with tqdm(
        desc=progress.description,
        total=progress.total,
        initial=progress.done,
        leave=False,
        bar_format=None if progress.total else "{desc}: {elapsed}{postfix}",
    ) as bar:
        while not finished.wait(BAR_REFRESH_SECONDS):
            bar.total = progress.total
            bar.n = progress.done
            bar.set_postfix_str(f"{bar.n:,} done" if bar.n and not bar.total else "")


def _log_periodically(progress: Progress, finished: threading.Event) -> None:
    interval = LOG_DELAY_SECONDS
    while not finished.wait(interval):
        if logger.isEnabledFor(logging.INFO) and logger.hasHandlers():
            logger.info("%s", progress)
        elif not _is_silenced():
            print(f"sparkfs: {progress}", file=sys.stderr, flush=True)
        interval = min(2 * interval, MAX_LOG_INTERVAL_SECONDS)
