"""Run the driver's code in a Python worker, beside any other copy of sparkfs.

A worker is reused, so other jobs may import its installed copy, or ship another one. The driver's modules
are therefore in `sys.modules` only while one of its functions runs. This module is executed before any of
them can be imported, so it may import only the standard library.
"""

import pickle
import sys
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class SourceImporter:
    """An import finder and loader for `sources`, which maps paths such as "sparkfs/errors.py" to code."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self._sources = sources
        self._modules: dict[str, ModuleType] = {}

    def call_function(self, pickled_function: bytes, arguments: tuple[Any, ...]) -> Any:
        with self._activate_modules():
            result = pickle.loads(pickled_function)(*arguments)
        return self._iter_results(result) if isinstance(result, Generator) else result

    def _iter_results(self, results: Generator) -> Iterator[Any]:
        """Activate the modules for each step, since the worker may run other code between two results."""
        try:
            while True:
                with self._activate_modules():
                    try:
                        result = next(results)
                    except StopIteration:
                        return
                yield result
                del result  # before the next one is computed
        finally:
            with self._activate_modules():
                results.close()

    @contextmanager
    def _activate_modules(self) -> Iterator[None]:
        other_modules = _swap_modules(self._modules)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._modules = _swap_modules(other_modules)

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not _is_sparkfs_module(fullname):
            return None
        source_path = self._get_source_path(fullname)
        if source_path not in self._sources:  # returning None would let an installed copy supply it
            raise ModuleNotFoundError(f"{fullname} is not shipped to executors", name=fullname)
        return ModuleSpec(fullname, self, is_package=source_path.endswith("/__init__.py"))  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        source_path = self._get_source_path(module.__name__)
        exec(compile(self._sources[source_path], source_path, "exec", dont_inherit=True), vars(module))

    def get_source(self, fullname: str) -> str:
        """Return the module's code, from which tracebacks read their lines."""
        return self._sources[self._get_source_path(fullname)]

    def _get_source_path(self, module_name: str) -> str:
        stem = module_name.replace(".", "/")
        return f"{stem}/__init__.py" if f"{stem}/__init__.py" in self._sources else f"{stem}.py"


def _is_sparkfs_module(name: str) -> bool:
    return name == "sparkfs" or name.startswith("sparkfs.")


def _swap_modules(modules: Mapping[str, ModuleType]) -> dict[str, ModuleType]:
    """Replace sparkfs's entries in `sys.modules` with `modules`, and return the removed entries."""
    removed = {name: sys.modules.pop(name) for name in list(sys.modules) if _is_sparkfs_module(name)}
    sys.modules.update(modules)
    return removed
