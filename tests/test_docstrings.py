"""Run the examples in docstrings, and check that the public API documents its parameters."""

import doctest
import inspect
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sparkfs

PACKAGE_DIRECTORY = Path(sparkfs.__file__).parent
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts)
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    if ">>> " in path.read_text()
]


@pytest.mark.slow
@pytest.mark.parametrize("module_name", MODULES_WITH_EXAMPLES)
def test_examples_give_their_output(module_name, spark, customers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(
        import_module(module_name),
        extraglobs={"sparkfs": sparkfs, "spark": spark, "np": np, "pd": pd, "df": customers},
        optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS,
    )
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("name", sparkfs.__all__)
def test_public_name_documents_its_parameters_and_has_an_example(name):
    public = getattr(sparkfs, name)
    docstring = inspect.getdoc(public)
    assert "Examples\n--------\n" in docstring
    # Models, profiles and errors come from sparkfs, not from their constructors.
    if name.endswith(("Model", "Error")) or name == "Profile":
        return
    documented = {
        parameter
        for line in docstring.splitlines()
        if " : " in line
        for parameter in line.split(" : ")[0].split(", ")
    }
    assert documented >= set(inspect.signature(public).parameters)


def test_parameters_section_has_the_type_default_and_range_of_each_param():
    docstring = inspect.getdoc(sparkfs.AutoSelector)
    assert "\nfdr : float, default 0.05\n" in docstring
    assert inspect.signature(sparkfs.AutoSelector).parameters["fdr"].default == 0.05
    assert "\nk : int, optional\n" in docstring
    assert "Must be a number that is above 0 and at most 1." in " ".join(docstring.split())
