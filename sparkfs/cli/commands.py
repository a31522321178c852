"""The handler of each command, which receives its parsed arguments."""

import inspect
import logging
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import pandas as pd
from pyspark.sql import SparkSession

import sparkfs
from sparkfs.cli import outputs
from sparkfs.cli.chain import fit_chain, open_input
from sparkfs.cli.config import Config, build_config_from_arguments, load_config, parse_settings
from sparkfs.cli.demo import run_demo
from sparkfs.cli.formatting import (
    abridge_scores,
    abridge_summary,
    format_selection_footer,
    format_table,
    reset_feature_index,
)
from sparkfs.cli.session import open_spark_session
from sparkfs.errors import build_unknown_name_error
from sparkfs.profiling.scoring import RANKABLE_SCORES
from sparkfs.search.ranking import rank_descending, to_signed_scores

log = logging.getLogger(__name__)


def _handle_demo(arguments: Namespace) -> None:
    with _open_session(arguments) as spark:
        run_demo(spark, arguments.rows, arguments.method)


def _handle_score(arguments: Namespace) -> None:
    config = build_config_from_arguments(arguments)
    defaults = (config.shared | {"by": arguments.by}) if arguments.by else config.shared
    keywords = _build_keywords(sparkfs.profile, defaults, arguments)
    sortable_scores = [*RANKABLE_SCORES, "psi"] if keywords.get("by") else list(RANKABLE_SCORES)
    if arguments.sort is not None and arguments.sort not in sortable_scores:
        raise build_unknown_name_error("score", arguments.sort, sortable_scores)
    with _open_session(arguments) as spark, outputs.open_output_directory(spark, config) as directory:
        data = open_input(spark, config, extra_columns=[arguments.by] if arguments.by else [])
        profile = sparkfs.profile(data, **keywords)
        scores = reset_feature_index(_sort_scores(profile.scores(), arguments.sort))
        message = f"Scored {profile.rows:,} rows."
        if profile.unlabelled_rows:
            message += f" Skipped {profile.unlabelled_rows:,} with no label."
        log.info("%s", message)
        for warning in profile.warnings:
            if warning not in profile.input_warnings:  # those are already logged
                log.warning("%s", warning)
        if directory:
            outputs.write_profile(spark, directory, profile, scores)
    _print_table(abridge_scores(scores, arguments.sort) if arguments.format == "table" else scores, arguments)


def _handle_interactions(arguments: Namespace) -> None:
    config = build_config_from_arguments(arguments)
    keywords = _build_keywords(sparkfs.interactions, config.shared, arguments)
    with _open_session(arguments) as spark, outputs.open_output_directory(spark, config) as directory:
        pairs = sparkfs.interactions(open_input(spark, config), **keywords)
        if directory:
            outputs.write_table(spark, directory, "interactions", pairs)
    _print_table(pairs, arguments)


def _handle_select(arguments: Namespace) -> None:
    _run_selection(build_config_from_arguments(arguments), arguments)


def _handle_run(arguments: Namespace) -> None:
    config = load_config(arguments.config)
    _run_selection(replace(config, output=config.output.apply_overrides(arguments)), arguments)


HANDLERS: dict[str, Callable[[Namespace], None]] = {
    "demo": _handle_demo,
    "score": _handle_score,
    "select": _handle_select,
    "interactions": _handle_interactions,
    "run": _handle_run,
}


def _open_session(arguments: Namespace) -> AbstractContextManager[SparkSession]:
    return open_spark_session(arguments.master, dict(arguments.conf), arguments.verbose)


def _build_keywords(function: Callable, defaults: dict[str, Any], arguments: Namespace) -> dict[str, Any]:
    """Override `defaults` with the command's settings, and validate the names against `function`."""
    valid_names = list(inspect.signature(function).parameters)[1:]
    keywords = defaults | parse_settings(arguments)
    for name in keywords:
        if name not in valid_names:
            raise build_unknown_name_error(f"{arguments.command} setting", name, valid_names)
    return keywords


def _sort_scores(scores: pd.DataFrame, score_name: str | None) -> pd.DataFrame:
    if score_name is None:
        return scores
    return scores.iloc[rank_descending(to_signed_scores(score_name, scores[score_name].to_numpy(float)))]


def _run_selection(config: Config, arguments: Namespace) -> None:
    with _open_session(arguments) as spark, outputs.open_output_directory(spark, config) as directory:
        for step in config.steps:
            step.build_stage()  # MLlib validates the range of a value only on instantiation
        data = open_input(spark, config)
        chain = fit_chain(spark, config, data)
        if directory:
            outputs.write_selection(spark, directory, config, chain, data)
    selection = chain.merged_model.selection
    summary = reset_feature_index(chain.merged_model.summary())
    is_text = arguments.format == "table"
    _print_table(abridge_summary(summary) if is_text else summary, arguments, len(selection.selected))
    report_path = config.output.path and f"{config.output.path.rstrip('/')}/{outputs.REPORT_FILE}"
    footer = format_selection_footer(selection, chain.score_names, report_path)
    print(f"\n{footer}", file=sys.stdout if is_text else sys.stderr)


def _print_table(table: pd.DataFrame, arguments: Namespace, min_rows: int = 0) -> None:
    sys.stdout.write(format_table(table, arguments.format, arguments.top, min_rows))
