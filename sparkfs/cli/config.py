"""Build a run's config from a YAML file or from command-line arguments. It is validated before any scan."""

import os
from argparse import Namespace
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from sparkfs.cli.registry import REDUCED_FORMATS
from sparkfs.cli.steps import StepConfig, parse_step
from sparkfs.cli.yaml_parser import MAX_BYTES, parse_yaml
from sparkfs.errors import SparkfsError, build_unknown_name_error
from sparkfs.io.formats import FORMATS
from sparkfs.io.locations import find_similar_path
from sparkfs.stages import params
from sparkfs.stages.converters import (
    BOOLEAN,
    COLUMN_NAME,
    COLUMN_NAMES,
    NONEMPTY_STRING,
    Converter,
    require_instance,
    require_one_of,
)
from sparkfs.stages.params import convert_value

# The top-level keys that apply to every step, and the Params that they set.
SHARED_PARAMS = {
    "label": params.HasLabelCol.labelCol,
    "features": params.HasInputCols.inputCols,
    "exclude": params.HasExcludeCols.excludeCols,
    "categorical": params.HasCategoricalCols.categoricalCols,
    "forced": params.HasForcedCols.forcedCols,
    "weight": params.HasWeightCol.weightCol,
    "task": params.HasTask.task,
    "positive": params.HasPositiveLabel.positiveLabel,
    "seed": params.HasSeed.seed,
}
ROLE_PARAMS = ("labelCol", "weightCol", "foldCol", "groupCol", "timeCol")
_INPUT_CONVERTERS = {
    "path": NONEMPTY_STRING,
    "format": require_one_of(*FORMATS),
    "options": require_instance(dict, "a mapping of option names to values"),
}
_OUTPUT_CONVERTERS = {
    "path": NONEMPTY_STRING,
    "overwrite": BOOLEAN,
    "reduced": require_one_of(*REDUCED_FORMATS),
}


@dataclass(frozen=True)
class InputConfig:
    path: str
    format: str | None = None
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class OutputConfig:
    path: str | None = None
    overwrite: bool = False
    reduced: str | None = None  # the format in which to write the transformed input

    def apply_overrides(self, arguments: Namespace) -> "OutputConfig":
        """Return a copy in which --out, --overwrite and --reduced take precedence."""
        output = OutputConfig(
            self.path if arguments.out is None else arguments.out,
            arguments.overwrite or self.overwrite,
            getattr(arguments, "reduced", None) or self.reduced,
        )
        if output.reduced and output.path is None:
            raise SparkfsError(f"--reduced {output.reduced} needs an output directory. Add --out DIR.")
        return output


@dataclass(frozen=True)
class Config:
    """A run's input, steps and output. `shared` holds the keys of `SHARED_PARAMS` that were set."""

    input: InputConfig
    shared: dict[str, Any]
    steps: list[StepConfig] = field(default_factory=list)
    output: OutputConfig = OutputConfig()

    @property
    def role_columns(self) -> set[str]:
        """The label, weight, fold, group and time columns of all the selectors."""
        names = [self.shared["label"], self.shared.get("weight")]
        for step in self.steps:
            if step.is_selector:
                names += [step.settings.get(role) for role in ROLE_PARAMS]
        return {name for name in names if name}

    def list_columns(self, key: str) -> list[str]:
        """List the columns under a key of `SHARED_PARAMS`, and under its Param in any step."""
        names = list(self.shared.get(key, ()))
        for step in self.steps:
            names += step.settings.get(SHARED_PARAMS[key].name) or ()
        return names


def load_config(path: str) -> Config:
    """Read and validate a YAML config."""
    try:
        with open(path, "rb") as file:
            document = parse_yaml(file.read(MAX_BYTES + 1), path)
    except OSError as error:
        similar_path = None if os.path.exists(path) else find_similar_path(os.path.abspath(path))
        hint = f" Did you mean {os.path.relpath(similar_path)!r}?" if similar_path else ""
        raise SparkfsError(f"Cannot read the config {path}: {error.strerror}.{hint}") from error
    try:
        return _parse_config(document)
    except SparkfsError as error:
        raise SparkfsError(f"{path}: {error}") from error


def _parse_config(document: Any) -> Config:
    valid_keys = ["input", *SHARED_PARAMS, "steps", "output"]
    _validate_keys(document, "The config", valid_keys, required_keys=["input", "label"])
    source = InputConfig(**_parse_section(document, "input", _INPUT_CONVERTERS))
    shared = _convert_shared_values(document)
    output = OutputConfig()
    if "output" in document:
        output = OutputConfig(**_parse_section(document, "output", _OUTPUT_CONVERTERS))
    descriptions = document.get("steps", ["auto"])
    if not isinstance(descriptions, list):
        raise SparkfsError(f"steps must be a list, each line starting with '- '. Got {descriptions!r:.80}.")
    steps = [parse_step(description) for description in descriptions]
    if not any(step.is_selector for step in steps):
        raise SparkfsError("No step selects features. Add a selector to steps, such as '- auto'.")
    return Config(source, shared, steps, output)


def _validate_keys(section: Any, subject: str, valid_keys: Collection[str], required_keys: list[str]) -> None:
    if not isinstance(section, dict):
        raise SparkfsError(f"{subject} must be a mapping, with keys such as '{required_keys[0]}: ...'.")
    for key in section:
        if key not in valid_keys:
            raise build_unknown_name_error("key", key, valid_keys)
    for key in required_keys:
        if section.get(key) is None:
            raise SparkfsError(f"{subject} needs a value for {key!r}.")


def _parse_section(document: dict[str, Any], name: str, converters: dict[str, Converter]) -> dict[str, Any]:
    """Validate and convert the section `name`. A plain string stands for its `path`."""
    section = {"path": document[name]} if isinstance(document[name], str) else document[name]
    _validate_keys(section, name, converters, required_keys=["path"])
    return {
        key: convert_value(f"{name}.{key}", converters[key], value)
        for key, value in section.items()
        if value is not None
    }


def _convert_shared_values(values: dict[str, Any]) -> dict[str, Any]:
    """Convert each key of `SHARED_PARAMS` that is set in `values`, with its Param's converter."""
    shared = {}
    for key, param in SHARED_PARAMS.items():
        value = values.get(key)
        if value is None:
            continue
        if param.rule is COLUMN_NAME:
            value = _coerce_column_name(value)
        elif param.rule is COLUMN_NAMES:
            items = value if isinstance(value, list) else [value]
            value = [_coerce_column_name(item) for item in items]
        shared[key] = convert_value(key, param.rule, value)
    return shared


def _coerce_column_name(value: Any) -> Any:
    """Convert an integer to a string, since a column may be named 2024."""
    return str(value) if type(value) is int else value


def build_config_from_arguments(arguments: Namespace) -> Config:
    """Build the config that is equivalent to a score, select or interactions command."""
    options: dict[str, Any] = dict(arguments.option)
    if "missing" in options:
        options["missing"] = [value for name, value in arguments.option if name == "missing"]
    if arguments.input_format not in (None, *FORMATS):
        raise build_unknown_name_error("input format", arguments.input_format, FORMATS)
    values = {key: getattr(arguments, key, None) for key in SHARED_PARAMS}
    if arguments.positive is not None:
        positive = _parse_argument_value(arguments.positive)
        if isinstance(positive, bool | int | float):
            values["positive"] = positive
    shared = _convert_shared_values(values)
    output = OutputConfig().apply_overrides(arguments)
    steps = []
    if arguments.command == "select":
        steps.append(parse_step({arguments.method: parse_settings(arguments)}))
    return Config(InputConfig(arguments.data, arguments.input_format, options), shared, steps, output)


def parse_settings(arguments: Namespace) -> dict[str, Any]:
    """Parse --set, -k and --bins. ``estimator.maxIter=5`` sets a Param of ``estimator=Name``."""
    assignments = []
    for name in ("k", "bins"):
        value = getattr(arguments, name, None)
        if value is not None:
            assignments.append((name, str(value)))
    assignments += arguments.set
    settings = {name: _parse_argument_value(text) for name, text in assignments if "." not in name}
    for name, text in assignments:
        if "." in name:
            _assign_nested_setting(settings, name, text)
    return settings


def _assign_nested_setting(settings: dict[str, Any], dotted_name: str, text: str) -> None:
    """Store the value of ``outer.inner`` in ``settings[outer]``, as ``{class_name: {inner: value}}``."""
    outer, _, inner = dotted_name.partition(".")
    if isinstance(settings.get(outer), str):
        settings[outer] = {settings[outer]: {}}
    nested = list(settings[outer].values()) if isinstance(settings.get(outer), dict) else []
    if len(nested) != 1 or not isinstance(nested[0], dict):
        raise SparkfsError(f"--set {dotted_name} needs the class too, as in --set {outer}=GBTClassifier.")
    nested[0][inner] = _parse_argument_value(text)


def _parse_argument_value(text: str) -> Any:
    """Parse `text` as YAML. Invalid YAML is a string, unless it starts like a list or a mapping."""
    try:
        return parse_yaml(os.fsencode(text), repr(text))
    except SparkfsError:
        if text.startswith(("[", "{")):
            raise
        return text
