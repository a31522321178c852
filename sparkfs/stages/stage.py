"""The base of every sparkfs Estimator and Transformer."""

import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pyspark.ml.param import Param, Params

from sparkfs.errors import SparkfsError, build_unknown_name_error, format_type_name, suggest_conversion
from sparkfs.stages.docstrings import add_parameters_section, build_signature
from sparkfs.stages.params import Setting
from sparkfs.stages.persistence import PersistentStage

_PARAM_SYNONYMS = {
    "featuresCol": "inputCols",
    **dict.fromkeys(("numTopFeatures", "n_features_to_select", "max_features"), "k"),
}


class Stage(PersistentStage):
    """Validated Params with getters and setters. `stages.params` shows a subclass."""

    __signature__: ClassVar[inspect.Signature]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__init__" in vars(cls):
            cls.__signature__ = build_signature(cls)  # or help() would show that of `__new__`
            cls.__doc__ = add_parameters_section(cls)

    def __new__(cls, *_: Any, **keywords: Any) -> Self:
        # Python's own error for a mistyped keyword offers no nearest name before 3.13.
        parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
        names = [parameter.name for parameter in parameters]
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            for name in keywords.keys() - names:
                raise _make_unknown_parameter_error(cls, name, names)
        return super().__new__(cls)

    def __init__(self, arguments: Mapping[str, Any] | None = None) -> None:
        """`arguments` is the `locals()` of a subclass's constructor."""
        super().__init__()
        for param in self.params:
            if isinstance(param, Setting) and param.default is not None:
                self._setDefault(**{param.name: param.default})
        self._set(
            **{name: value for name, value in (arguments or {}).items() if name not in ("self", "__class__")}
        )

    def get_setting(self, name: str) -> Any:
        """Return a Param's value, else its default, else None."""
        param = self.getParam(name)
        return self._paramMap.get(param, self._defaultParamMap.get(param))

    def setParams(self, **settings: Any) -> Self:
        """Set Params by name. None unsets one."""
        return self._set(**settings)

    def getParam(self, paramName: str) -> Param:
        param = vars(self).get(paramName)
        if not isinstance(param, Param):
            raise _make_unknown_parameter_error(type(self), paramName, [p.name for p in self.params])
        return param

    def hasParam(self, paramName: str) -> bool:
        return isinstance(vars(self).get(paramName), Param)

    def set(self, param: Param, value: Any) -> None:
        self._set(**{self._resolveParam(param).name: value})

    def _set(self, **kwargs: Any) -> Self:
        # Convert all the values before storing any, so that an error changes nothing.
        converted = {
            self.getParam(name): self.getParam(name).typeConverter(value) for name, value in kwargs.items()
        }
        for param, value in converted.items():
            if value is None:
                self._paramMap.pop(param, None)
            else:
                self._paramMap[param] = value
        return self

    def copy(self, extra: Any = None) -> Self:
        """Copy the stage. `extra` also reaches the Params of a nested estimator or evaluator."""
        copied = super().copy(extra)
        for param, value in copied._paramMap.items():
            if isinstance(value, Params):
                copied._paramMap[param] = value.copy(extra)
        return copied

    def __getattr__(self, name: str) -> Any:
        param = name[3:4].lower() + name[4:]
        if name[3:4].isupper() and self.hasParam(param):
            if name.startswith("get"):
                return lambda: self.get_setting(param)
            if name.startswith("set"):
                return lambda value: self._set(**{param: value})
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}", name=name, obj=self)

    def __dir__(self) -> list[str]:
        names = [name[0].upper() + name[1:] for name in vars(self) if self.hasParam(name)]
        return [*super().__dir__(), *(verb + name for verb in ("get", "set") for name in names)]


def validate_dataframe(stage: Stage, data: object) -> None:
    if not hasattr(data, "mapInArrow"):
        raise SparkfsError(
            f"{type(stage).__name__} takes a Spark DataFrame, not {format_type_name(data)}. "
            + suggest_conversion(data)
        )


def _make_unknown_parameter_error(stage: type, name: str, valid_names: list[str]) -> SparkfsError:
    return build_unknown_name_error(
        f"{stage.__name__} parameter", name, valid_names, _PARAM_SYNONYMS.get(name)
    )
