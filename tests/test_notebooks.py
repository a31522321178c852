import runpy
from pathlib import Path

import pytest

NOTEBOOK = Path(__file__).parents[1] / "notebooks" / "quickstart.py"


@pytest.mark.core
def test_the_databricks_notebook_runs(spark):
    assert NOTEBOOK.read_text().startswith("# Databricks notebook source\n")
    names = runpy.run_path(str(NOTEBOOK))
    assert sorted(names["model"].selectedFeatures) == ["plan", "tenure"]
    assert "<table" in names["profile"]._repr_html_()
    assert "<table" in names["model"]._repr_html_()
