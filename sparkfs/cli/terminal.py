"""Write log records and errors to stderr, with the control characters of untrusted text escaped."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


def escape_control_characters(text: str) -> str:
    """Escape the unprintable characters of `text`, so that a terminal does not interpret them."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_error(message: str) -> None:
    """Print `message` to stderr as one line."""
    print("sparkfs: error:", escape_control_characters(" ".join(message.splitlines())), file=sys.stderr)


class _LogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "sparkfs: warning:" if record.levelno >= logging.WARNING else "sparkfs:"
        return f"{prefix} {escape_control_characters(record.getMessage())}"


@contextmanager
def configure_logging(verbose: bool) -> Iterator[None]:
    """Show sparkfs's log on stderr, and other libraries' logs and warnings only if `verbose`."""
    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormatter())
    null_handler = logging.NullHandler()
    logger = logging.getLogger("sparkfs")
    previous_level = logger.level
    previous_propagate = logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
    logger.propagate = False
    try:
        with warnings.catch_warnings():
            # These address a library's callers, not the command's user, so --verbose hides them too.
            warnings.simplefilter("ignore", FutureWarning)
            if not verbose:
                warnings.simplefilter("ignore")
                logging.root.addHandler(null_handler)  # without any handler, Python prints Py4J's tracebacks
            yield
    finally:
        logging.root.removeHandler(null_handler)
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
        logger.propagate = previous_propagate
