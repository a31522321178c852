"""Generate the signature and the numpydoc `Parameters` section of a stage from its Params."""

import inspect
import re
import textwrap

from sparkfs.stages.params import Setting

_LINE_WIDTH = 100
_EXAMPLES_HEADING = "Examples\n--------"


def build_signature(stage_class: type) -> inspect.Signature:
    """Return the constructor's signature, with each Param's default in place of None."""
    _, *parameters = inspect.signature(vars(stage_class)["__init__"]).parameters.values()
    for index, parameter in enumerate(parameters):
        setting = getattr(stage_class, parameter.name, None)
        if isinstance(setting, Setting):
            parameters[index] = parameter.replace(default=setting.default)
    return inspect.Signature(parameters)


def add_parameters_section(stage_class: type) -> str:
    """Return the class's docstring, with an entry for each constructor argument that is a Param."""
    docstring = inspect.cleandoc(stage_class.__doc__ or "")
    entries = []
    for parameter in inspect.signature(stage_class).parameters.values():
        setting = getattr(stage_class, parameter.name, None)
        if isinstance(setting, Setting):
            entries.append(_format_entry(setting, parameter.annotation))
    if not entries:
        return docstring
    section = "\n".join(["Parameters", "----------", *entries])
    description, heading, examples = docstring.partition(_EXAMPLES_HEADING)
    return f"{description.rstrip()}\n\n{section}\n\n{heading}{examples}".rstrip()


def _format_entry(setting: Setting, annotation: object) -> str:
    annotation_text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    type_name = re.sub(r"\w+\.", "", annotation_text).removesuffix(" | None").replace(" | ", " or ")
    default = "optional" if setting.default is None else f"default {setting.default!r}"
    description = f"{setting.doc} Must be {setting.rule.allowed}."
    indent = " " * 4
    wrapped = textwrap.fill(description, _LINE_WIDTH, initial_indent=indent, subsequent_indent=indent)
    return f"{setting.name} : {type_name}, {default}\n{wrapped}"
