"""The ``sparkfs`` command: results on stdout, and progress and one-line errors on stderr."""

import io
import os
import sys
import traceback
from collections.abc import Sequence

from sparkfs.cli.arguments import parse_arguments
from sparkfs.cli.terminal import configure_logging, print_error
from sparkfs.errors import SparkfsError

_EXIT_ERROR = 1
_EXIT_USAGE = 2
_EXIT_INTERRUPTED = 130  # 128 + SIGINT
_EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    """Run a sparkfs command. An active Spark session is used, and left running.

    Parameters
    ----------
    argv : sequence of str, optional
        The arguments, without the program name. By default, ``sys.argv[1:]``.

    Returns
    -------
    int
        The exit status: 0 for success, 1 for an error, 2 for invalid usage and 130 after Ctrl-C.

    Examples
    --------
    >>> from sparkfs.cli.main import main
    >>> df.select("plan", "region", "churned").toPandas().to_parquet("churn.parquet")
    >>> main(["score", "churn.parquet", "--label", "churned", "--top", "1", "--format", "csv"])
    feature,...
    plan,categorical,...
    0
    """
    try:
        arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
    except SparkfsError as error:
        print_error(str(error))
        return _EXIT_USAGE
    except SystemExit as help_exit:
        return int(help_exit.code or 0)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with configure_logging(arguments.verbose):
            from sparkfs.cli.commands import HANDLERS  # imports Spark and pandas, which --help does not need

            HANDLERS[arguments.command](arguments)
            sys.stdout.flush()
    except KeyboardInterrupt:
        print_error("Interrupted.")
        return _EXIT_INTERRUPTED
    except BrokenPipeError:  # the reader, such as head, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BROKEN_PIPE
    except Exception as error:
        if arguments.verbose:
            traceback.print_exc()
        print_error(_format_error(error))
        return _EXIT_ERROR
    return 0


def _format_error(error: Exception) -> str:
    if isinstance(error, SparkfsError):
        return str(error).strip()
    if isinstance(error, ModuleNotFoundError) and error.name == "pyspark":
        return "PySpark is not installed. Install it with: pip install 'sparkfs[spark]'"
    if "OutOfMemoryError" in str(error):
        return "Spark ran out of memory. Raise its limit, as with --conf spark.driver.memory=16g."
    from sparkfs.spark.errors import extract_cause  # imports PyArrow, which --help does not need

    return f"{extract_cause(error)}. Run with --verbose for the details."
