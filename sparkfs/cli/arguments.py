"""Parse the command line. This module imports neither Spark nor NumPy."""

import argparse
import csv
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

from sparkfs import __version__
from sparkfs.cli.registry import REDUCED_FORMATS, SELECTORS
from sparkfs.errors import SparkfsError, build_unknown_name_error

_COMMAND_DESCRIPTIONS = {
    "demo": "recover the relevant features of a synthetic table",
    "score": "score every feature against the label, in one pass",
    "select": "select features, with a reason for each",
    "interactions": "rank pairs of features by their interaction gain",
    "run": "run the steps of a YAML config",
}
_EXAMPLES = """examples:
  sparkfs demo
  sparkfs score churn.csv --label churned
  sparkfs select churn.parquet --label churned --out results
  sparkfs select churn.parquet --label churned --method forward -k 10 --set estimator=GBTClassifier
  sparkfs run conf/adult.yaml
"""


class _RaisingParser(argparse.ArgumentParser):
    """A parser that raises `SparkfsError` instead of printing the usage and exiting."""

    def error(self, message: str) -> NoReturn:
        period = "" if message.endswith((".", "?")) else "."
        raise SparkfsError(f"{message[0].upper()}{message[1:]}{period} See {self.prog} --help.")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Parse `argv`. The error for a misspelled command or option suggests the closest valid one."""
    parser, command_parsers = _build_parsers()
    if argv and not argv[0].startswith("-"):
        if argv[0] not in command_parsers:
            raise build_unknown_name_error("command", argv[0], command_parsers)
        _validate_option_names(command_parsers[argv[0]], argv[1:])
    arguments, unrecognized = parser.parse_known_args(argv or ["--help"])
    if unrecognized:
        raise SparkfsError(
            f"Unexpected argument {unrecognized[0]!r}. Join columns with commas, and quote a glob or "
            f"a name with spaces. See sparkfs {arguments.command} --help."
        )
    return arguments


def _validate_option_names(parser: argparse.ArgumentParser, tokens: Sequence[str]) -> None:
    """Raise for an unknown long option. For a misspelled --label, argparse only reports it as missing."""
    valid_options = parser._option_string_actions
    for token in tokens:
        if token == "--":
            return
        option = token.partition("=")[0]
        if option.startswith("--") and option not in valid_options:
            raise build_unknown_name_error("option", option, valid_options)


def _build_parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Build the root parser, and the parser of each command by name."""
    parser = _RaisingParser(
        prog="sparkfs",
        description="Feature selection for big data on Apache Spark.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"sparkfs {__version__}")
    subparsers = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    commands: dict[str, argparse.ArgumentParser] = {
        name: subparsers.add_parser(name, help=description, description=f"{description.capitalize()}.")
        for name, description in _COMMAND_DESCRIPTIONS.items()
    }
    demo, score, select, interactions, run = commands.values()

    demo.add_argument(
        "--rows", type=_make_integer_parser(1_000), default=1_000_000, metavar="N", help="default: 1,000,000"
    )
    run.add_argument("config", metavar="CONFIG", help="a YAML file; see conf/ for examples")
    for command in (score, select, interactions):
        _add_data_options(command)
    for command in (demo, select):
        command.add_argument(
            "--method",
            type=_make_choice_parser("method", SELECTORS),
            default="auto",
            metavar="NAME",
            help=f"{', '.join(SELECTORS)} (default: auto)",
        )
    select.add_argument(
        "-k",
        type=_make_integer_parser(1),
        metavar="N",
        help="the number of features to select (default: chosen by the method)",
    )
    select.add_argument("--forced", **_COLUMN_LIST, help="columns to select regardless of their score")
    select.add_argument("--seed", type=_make_integer_parser(0), metavar="N", help="the random seed")
    score.add_argument("--by", metavar="COLUMN", help="also measure drift between this column's groups")
    score.add_argument("--sort", metavar="SCORE", help="the score to rank by (default: adjusted_mutual_info)")
    for command in (score, select, interactions):
        command.add_argument("--bins", metavar="BINS", help="a number of quantile bins, mdlp or monotone")
        command.add_argument("--set", **_ASSIGNMENT, help="any other parameter, such as fdr=0.01; repeatable")
    for command in commands.values():
        if command is not demo:
            _add_output_options(command, has_reduced_option=command in (select, run))
        _add_spark_options(command)
    return parser, commands


def _add_data_options(parser: argparse.ArgumentParser) -> None:
    add_option = parser.add_argument_group("data").add_argument
    add_option(
        "data", metavar="DATA", help="a Parquet, CSV, JSON, ORC or libsvm file, directory or glob, or a table"
    )
    add_option("--label", required=True, metavar="COLUMN", help="the column to predict")
    add_option("--features", **_COLUMN_LIST, help="the candidates (default: all other columns)")
    add_option("--exclude", **_COLUMN_LIST, help="columns that are not candidates")
    add_option("--categorical", **_COLUMN_LIST, help="columns to treat as categorical, even if numeric")
    add_option("--weight", metavar="COLUMN", help="row weights")
    add_option(
        "--task",
        type=_make_choice_parser("task", ("auto", "classification", "regression")),
        help="classification or regression (default: inferred from the label)",
    )
    add_option("--positive", metavar="CLASS", help="the positive class (default: the last in sorted order)")
    add_option("--input-format", metavar="FORMAT", help="default: detected from the file's name and content")
    add_option("--option", **_ASSIGNMENT, help="a read option, such as decimal=, or missing=-999; repeatable")


def _add_output_options(parser: argparse.ArgumentParser, has_reduced_option: bool) -> None:
    add_option = parser.add_argument_group("output").add_argument
    add_option(
        "--format",
        type=_make_choice_parser("format", ("table", "csv", "json")),
        default="table",
        help="table (default), csv or json",
    )
    add_option(
        "--top",
        type=_make_integer_parser(1),
        metavar="N",
        help="the number of rows to print (default: 40 for a table, otherwise all)",
    )
    add_option("--out", metavar="DIR", help="the output directory")
    add_option("--overwrite", action="store_true", help="replace an earlier sparkfs output in that directory")
    if has_reduced_option:
        add_option(
            "--reduced",
            type=_make_choice_parser("format", REDUCED_FORMATS),
            metavar="FORMAT",
            help=f"also write the data without the dropped columns: {', '.join(REDUCED_FORMATS)}",
        )


def _add_spark_options(parser: argparse.ArgumentParser) -> None:
    add_option = parser.add_argument_group("Spark").add_argument
    add_option("--master", metavar="URL", help="a master, or sc://HOST for Spark Connect (default: local[*])")
    add_option("--conf", **_ASSIGNMENT, help="a Spark setting, such as spark.driver.memory=16g; repeatable")
    add_option("--verbose", "-v", action="store_true", help="show Spark's log, and stack traces")


def _make_choice_parser(description: str, choices: Collection[str]) -> Callable[[str], str]:
    def parse_choice(text: str) -> str:
        if text not in choices:
            raise argparse.ArgumentTypeError(str(build_unknown_name_error(description, text, choices)))
        return text

    return parse_choice


def _make_integer_parser(minimum: int) -> Callable[[str], int]:
    def parse_integer(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"expected an integer of at least {minimum:,}, not {text!r}")
        return int(text)

    return parse_integer


def _parse_column_list(text: str) -> list[str]:
    names = next(csv.reader([text], skipinitialspace=True), [])
    return [name for name in names if name]


def _parse_assignment(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not (name and separator):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value


_COLUMN_LIST: dict[str, Any] = {"type": _parse_column_list, "action": "extend", "metavar": "A,B"}
_ASSIGNMENT: dict[str, Any] = {
    "type": _parse_assignment,
    "action": "append",
    "default": [],
    "metavar": "NAME=VALUE",
}
