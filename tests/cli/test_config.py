import subprocess
import sys
from pathlib import Path

import pytest

from sparkfs.cli.arguments import parse_arguments
from sparkfs.cli.config import build_config_from_arguments, load_config
from sparkfs.cli.main import main
from sparkfs.cli.registry import STAGES
from sparkfs.cli.steps import parse_step
from sparkfs.cli.yaml_parser import MAX_BYTES
from sparkfs.errors import SparkfsError
from sparkfs.search.information import CRITERIA

MINIMAL_CONFIG = "input: t.csv\nlabel: y\n"
ALIAS_BOMB = "a0: &a0 [x, x, x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL_CONFIG + "lable: z", "Did you mean 'label'"),
        (MINIMAL_CONFIG + "label: z", "sets 'label' again at line 3"),
        ("input: t.csv", "needs a value for 'label'"),
        ("", "must be a mapping"),
        (MINIMAL_CONFIG + "output: {path: o, overwrite: maybe}", "output.overwrite must be True or False"),
        (MINIMAL_CONFIG + "task: classify", "task must be one of"),
        (MINIMAL_CONFIG + "steps: [filtre]", "Did you mean 'filter'"),
        (MINIMAL_CONFIG + "steps: [{filter: {treshold: 1}}]", "Did you mean 'threshold'"),
        (MINIMAL_CONFIG + "steps: [{filter: {k: 0}}]", "In filter, k must be an integer"),
        (MINIMAL_CONFIG + "steps:\n- filter:\n  k: 3", "settings indented under it"),
        (MINIMAL_CONFIG + "steps: [Tokenizer]", "No step selects"),
        (
            MINIMAL_CONFIG + "steps: [{forward: {estimator: os.system}}]",
            "Unknown MLlib estimator 'os.system'",
        ),
        (
            MINIMAL_CONFIG + "steps: [{forward: {estimator: {LinearSVC: {maxiter: 1}}}}]",
            "Did you mean 'maxIter'",
        ),
        (
            MINIMAL_CONFIG + "steps: [{forward: {estimator: {LinearSVC: {maxIter: a}}}}]",
            "maxIter cannot be 'a'",
        ),
        (MINIMAL_CONFIG + "seed: !!python/name:os.getpid ''", "not valid YAML at line 3"),
        (MINIMAL_CONFIG + "steps:\n\t- auto", "not valid YAML at line 4"),
        (MINIMAL_CONFIG + "seed:\u00a07", "no-break space at line 3"),
        pytest.param(ALIAS_BOMB, "expands to more than", id="aliases"),
        ("a: &a [*a]", "expands to more than"),
        pytest.param("- " * 5000, "nested too deeply", id="depth"),
        pytest.param("#" * (MAX_BYTES + 1), "larger than the limit", id="size"),
    ],
)
def test_invalid_config_is_rejected_without_spark(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text, "utf-8")
    with pytest.raises(SparkfsError, match=message):
        load_config(str(tmp_path / "c.yaml"))


@pytest.mark.parametrize(
    "file", sorted((Path(__file__).parents[2] / "conf").glob("*.yaml")), ids=lambda file: file.name
)
def test_example_configs_are_valid(file):
    assert load_config(str(file)).steps[-1].is_selector


@pytest.mark.parametrize("name", STAGES)
def test_every_registered_name_builds_its_stage(name):
    assert type(parse_step(name).build_stage()).__name__ == STAGES[name][0]


def test_every_criterion_is_a_method():
    assert {presets.get("criterion") for _, presets in STAGES.values()} == {None, *CRITERIA}


def test_set_option_assigns_nested_params():
    command_line = (
        "select t --label y --method forward -k 2 --set estimator.maxIter=5 --set estimator=GBTClassifier"
    )
    options = ["--exclude", 'a,"b,c"', "--exclude", "d", "--option", "missing=x", "--option", "missing=-9"]
    config = build_config_from_arguments(parse_arguments([*command_line.split(), *options]))
    [step] = config.steps
    estimator = step.settings["estimator"]
    assert (step.settings["k"], estimator.name, estimator.settings) == (2, "GBTClassifier", {"maxIter": 5})
    assert config.shared == {"label": "y", "exclude": ["a", "b,c", "d"]}
    assert config.input.options == {"missing": ["x", "-9"]}


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("scor", "Did you mean 'score'?"),
        ("score t --lable y", "Did you mean '--label'?"),
        ("score t", "required: --label"),
        ("select t --label y --method mrrm", "Did you mean 'mrmr'?"),
        ("select t --label y --exclude a b", "'b'. Join columns with commas"),
        ("select t --label y -k 0", "an integer of at least 1"),
        ("select t --label y --set k", "NAME=VALUE"),
    ],
)
def test_usage_error_is_printed_as_one_line(capsys, command_line, message):
    assert main(command_line.split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_help_does_not_import_spark_pandas_or_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "sparkfs", "select", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--method" in result.stdout
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"pyspark", "pandas", "numpy"}
