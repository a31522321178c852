"""Parse a config's step, and validate its settings against the Params of its stage class."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from pyspark.ml import Estimator, Model, Transformer
from pyspark.ml.evaluation import Evaluator
from pyspark.ml.param import Param, Params

import sparkfs
from sparkfs.cli.registry import SELECTORS, STAGES
from sparkfs.errors import SparkfsError, build_unknown_name_error

# The Params whose values are MLlib objects, and the only modules of pyspark.ml in which each is looked up.
_NESTED_PARAM_MODULES = {
    "estimator": ("classification", "regression"),
    "classifier": ("classification", "regression"),  # of OneVsRest
    "evaluator": ("evaluation",),
}


@dataclass(frozen=True)
class StepConfig:
    """A stage that is validated but not instantiated, since MLlib's stages need a running Spark."""

    name: str
    stage_class: type[Params]
    settings: dict[str, Any]

    @property
    def is_selector(self) -> bool:
        return self.name in SELECTORS

    @property
    def is_mllib(self) -> bool:
        return self.name not in STAGES

    def has_param(self, name: str) -> bool:
        return isinstance(getattr(self.stage_class, name, None), Param)

    def build_stage(self, defaults: dict[str, Any] | None = None) -> Any:
        """Instantiate the stage from `settings`, and from the `defaults` that are among its other Params."""
        applicable = {name: value for name, value in (defaults or {}).items() if self.has_param(name)}
        arguments = {}
        for name, value in (applicable | self.settings).items():
            if value is not None:
                arguments[name] = value.build_stage() if isinstance(value, StepConfig) else value
        return self.stage_class(**arguments)


def parse_step(description: Any) -> StepConfig:
    """Parse and validate a step that is given as a name or as ``{name: settings}``."""
    name, settings = _split_name_and_settings(description, "A step")
    if name in STAGES:
        class_name, presets = STAGES[name]
        return _build_step_config(name, getattr(sparkfs, class_name), presets | settings)
    mllib_classes = _find_mllib_classes(("feature",))
    if name not in mllib_classes:
        raise build_unknown_name_error("step", name, [*STAGES, *mllib_classes])
    return _build_step_config(name, mllib_classes[name], settings)


def _split_name_and_settings(description: Any, subject: str) -> tuple[str, dict[str, Any]]:
    if isinstance(description, str):
        return description, {}
    if isinstance(description, dict) and len(description) == 1:
        [(name, settings)] = description.items()
        if isinstance(settings, dict | None):
            return str(name), settings or {}
    raise SparkfsError(
        f"{subject} must be a name, or a name with its settings indented under it, as in "
        f"'filter: {{k: 10}}'. Got {description!r:.80}."
    )


def _find_mllib_classes(module_names: tuple[str, ...]) -> dict[str, type[Params]]:
    """Find the estimators, unfitted transformers and evaluators that modules of pyspark.ml export."""
    classes = {}
    for module_name in module_names:
        module = import_module(f"pyspark.ml.{module_name}")
        for name in module.__all__:
            member = getattr(module, name)
            is_stage = issubclass(member, Estimator | Transformer | Evaluator)
            if is_stage and not issubclass(member, Model) and member is not Evaluator:
                classes[name] = member
    return classes


def _build_step_config(name: str, stage_class: type[Params], settings: dict[str, Any]) -> StepConfig:
    attributes = {key: getattr(stage_class, key) for key in dir(stage_class)}
    params = {key: attribute for key, attribute in attributes.items() if isinstance(attribute, Param)}
    converted_settings: dict[str, Any] = {}
    for key, value in settings.items():
        if key not in params:
            raise build_unknown_name_error(f"{name} setting", key, params)
        if value is None:
            converted_settings[key] = None
        elif key in _NESTED_PARAM_MODULES:
            converted_settings[key] = _parse_nested_step(key, value)
        else:
            converted_settings[key] = _convert_setting(name, params[key], value)
    return StepConfig(name, stage_class, converted_settings)


def _parse_nested_step(param_name: str, description: Any) -> StepConfig:
    class_name, settings = _split_name_and_settings(description, f"The {param_name}")
    classes = _find_mllib_classes(_NESTED_PARAM_MODULES[param_name])
    if class_name not in classes:
        raise build_unknown_name_error(f"MLlib {param_name}", class_name, classes)
    return _build_step_config(class_name, classes[class_name], settings)


def _convert_setting(step_name: str, param: Param, value: Any) -> Any:
    try:
        return param.typeConverter(value)
    except SparkfsError as error:
        raise SparkfsError(f"In {step_name}, {error}") from error
    except TypeError as error:
        raise SparkfsError(f"In {step_name}, {param.name} cannot be {value!r:.80}. {error}.") from error
