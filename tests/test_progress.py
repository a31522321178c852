import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sparkfs import progress as progress_module
from sparkfs.progress import report_progress


class MockStream:
    """An output stream on which a test can wait for the first progress message."""

    def __init__(self, is_terminal):
        self.text = ""
        self.written = threading.Event()
        self._is_terminal = is_terminal

    def isatty(self):
        return self._is_terminal

    def write(self, text):
        self.text += text
        if "Counting" in text:
            self.written.set()

    def flush(self):
        pass


@pytest.fixture
def short_delays(monkeypatch):
    monkeypatch.setattr(progress_module, "BAR_DELAY_SECONDS", 0.01)
    monkeypatch.setattr(progress_module, "LOG_DELAY_SECONDS", 0.01)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_short_block_prints_nothing(monkeypatch, is_terminal):
    monkeypatch.setattr(progress_module, "BAR_DELAY_SECONDS", 60)
    monkeypatch.setattr(progress_module, "LOG_DELAY_SECONDS", 60)
    stderr = MockStream(is_terminal)
    monkeypatch.setattr("sys.stderr", stderr)
    with report_progress("Counting", 8000) as progress, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: [progress.advance() for _ in range(1000)], range(8)))
    assert (progress.done, stderr.text) == (8000, "")


@pytest.mark.parametrize("total", [None, 4])
@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_long_block_prints_without_logging_configuration(monkeypatch, short_delays, is_terminal, total):
    stderr = MockStream(is_terminal)
    monkeypatch.setattr("sys.stderr", stderr)
    handlers = list(logging.root.handlers)
    with report_progress("Counting", total):
        assert stderr.written.wait(30)
    assert ("\r" in stderr.text) == is_terminal
    assert logging.root.handlers == handlers
    assert not progress_module.logger.handlers


def test_log_lines_respect_the_logging_configuration(monkeypatch, short_delays, caplog):
    stderr = MockStream(is_terminal=False)
    log = MockStream(is_terminal=False)
    monkeypatch.setattr("sys.stderr", stderr)
    monkeypatch.setattr(progress_module.logger, "handlers", [logging.StreamHandler(log)])
    with caplog.at_level(logging.INFO, "sparkfs"), report_progress("Counting", 4):
        assert log.written.wait(30)
    with caplog.at_level(logging.WARNING, "sparkfs"), report_progress("Counting", 4):
        assert not stderr.written.wait(0.1)
    assert "Counting: 0 of 4" in log.text
