"""Parse a YAML 1.2 document of bounded size."""

import re
import warnings
from typing import Any

from sparkfs.errors import SparkfsError

with warnings.catch_warnings():  # importing ruamel.yaml adds global warning filters
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError, YAMLError
    from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
    from ruamel.yaml.resolver import VersionedResolver

MAX_BYTES = 1 << 20
MAX_VALUES = 200_000
_NO_BREAK_SPACE = re.compile(rb"^[ -]*(?:\w+:)?\xc2\xa0", re.MULTILINE)
# Plausible column names and class labels that would lose their spelling: 010, 0x1F, 2024_01, 2024-01-01, =.
_VERBATIM_SCALAR = re.compile(r"[-+]?0(\d+|[box].*)|.*_.*|\d{4}-.*|=")


class _VerbatimResolver(VersionedResolver):
    """Resolves the scalars that match `_VERBATIM_SCALAR` as strings, and the rest by YAML 1.2."""

    @property
    def processing_version(self) -> tuple[int, int]:
        return (1, 2)  # even after a %YAML 1.1 directive

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is ScalarNode:
            if _VERBATIM_SCALAR.fullmatch(value):
                return self.DEFAULT_SCALAR_TAG
            value = re.sub(r"^[-+]?\.(?=\d)", "0.", value)  # ruamel.yaml's float pattern misses .5e3
        return super().resolve(kind, value, implicit)


def parse_yaml(content: bytes, source: str) -> Any:
    """Parse one document into plain Python values. `source` names it in error messages."""
    if len(content) > MAX_BYTES:
        raise SparkfsError(f"{source} is larger than the limit of {MAX_BYTES >> 20} MB for a config.")
    no_break_space = _NO_BREAK_SPACE.search(content)  # YAML would treat it as part of a scalar
    if no_break_space:
        line = content.count(b"\n", 0, no_break_space.end()) + 1
        raise SparkfsError(f"{source} has a no-break space at line {line}. Replace it with a plain space.")
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver = _VerbatimResolver
    try:
        root = yaml.compose(content)
        if root is None:
            return None
        _validate_nodes(root, source)
        return yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        location = f"line {error.problem_mark.line + 1}" if error.problem_mark else "its end"
        raise SparkfsError(f"{source} is not valid YAML at {location}: {error.problem}.") from error
    except (YAMLError, AssertionError, ValueError) as error:  # the last two: %YAML 1.3, !!int x
        raise SparkfsError(f"{source} is not YAML 1.2 text: {str(error).splitlines()[0]}.") from error
    except RecursionError as error:
        raise SparkfsError(f"{source} is nested too deeply.") from error


def _validate_nodes(root: Node, source: str) -> None:
    """Raise for a duplicate key, or if aliases expand the document beyond `MAX_VALUES` nodes."""
    stack = [root]
    node_count = 0
    while stack:
        node = stack.pop()
        children = []
        if isinstance(node, SequenceNode):
            children = node.value
        elif isinstance(node, MappingNode):
            _validate_unique_keys(node, source)
            children = [child for pair in node.value for child in pair]
        node_count += len(children)
        if node_count > MAX_VALUES:
            raise SparkfsError(f"{source} expands to more than the limit of {MAX_VALUES:,} values.")
        stack += children


def _validate_unique_keys(mapping: MappingNode, source: str) -> None:
    """Raise for a duplicate key. ruamel.yaml skips its own check in a mapping that has a merge key."""
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, ScalarNode):
            if key.value in seen:
                line = key.start_mark.line + 1
                raise SparkfsError(f"{source} sets {key.value!r} again at line {line}. Remove one of them.")
            seen.add(key.value)
