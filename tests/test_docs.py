"""Run the Python examples of every page, in order, and check its commands, configs and links."""

import re
import shlex
from pathlib import Path

import pytest

import sparkfs
from sparkfs.cli.arguments import parse_arguments
from sparkfs.cli.config import build_config_from_arguments, load_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_examples(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if find_examples(page)], ids=lambda page: page.name)
@pytest.mark.slow
def test_examples_run(page, spark, customers, shared_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"spark": spark, "sparkfs": sparkfs, "df": customers, "data": shared_data}
    for example in find_examples(page):
        exec(compile(example, page.name, "exec"), names)


def test_commands_and_configs_are_valid(tmp_path):
    text = "\n".join(page.read_text() for page in PAGES).replace("\\\n", "")
    lines = re.findall(r"^sparkfs ((?:score|select|interactions) (?! *DATA).*)", text, re.MULTILINE)
    configs = [config for page in PAGES for config in find_examples(page, "yaml")]
    assert lines
    assert configs
    for line in lines:
        build_config_from_arguments(parse_arguments(shlex.split(line, comments=True)))
    for config in configs:
        (tmp_path / "c.yaml").write_text(config)
        load_config(str(tmp_path / "c.yaml"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
