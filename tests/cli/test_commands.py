import io
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pandas as pd
import pyarrow.parquet as pq
import pytest
from pyspark.ml import PipelineModel

import sparkfs
from sparkfs.cli.demo import generate_customers
from sparkfs.cli.main import main
from tests.platforms import QUICK_JVM

PROJECT_ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def data_path(tmp_path_factory):
    file = tmp_path_factory.mktemp("data") / "customers.parquet"
    columns = ["tenure_estimate", "tenure", "plan", "noise_1", "region", "churned"]
    pq.write_table(generate_customers(3000, seed=0).select(columns), file)
    return file


@pytest.fixture
def run_command(spark, capsys):
    def run_and_capture(*arguments, status=0):
        """Return stdout, or the last line of stderr if a failure `status` is expected."""
        actual_status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert actual_status == status, err
        return err.splitlines()[-1] if status else out

    return run_and_capture


def test_score_prints_the_profile_scores_and_reads_parquet_by_path(run_command, data_path, tmp_path):
    with mock.patch("sparkfs.cli.chain.read_frame", side_effect=AssertionError):
        out = run_command("score", data_path, "--label", "churned", "--format", "csv", "--out", tmp_path)
    saved = sparkfs.Profile.load(tmp_path / "profile").scores()
    printed = pd.read_csv(io.StringIO(out), index_col="feature")
    pd.testing.assert_frame_equal(printed, saved, check_dtype=False, check_index_type=False)
    assert (tmp_path / "scores.csv").read_text() == out
    assert "tenure" in (tmp_path / "report.html").read_text()


def test_parse_errors_in_an_excluded_csv_column_are_ignored(run_command, tmp_path):
    (tmp_path / "t.csv").write_text("ref,x,y\n1,1,a\n2,2,a\nlost,8,b\n4,9,b\n")
    arguments = ("score", tmp_path / "t.csv", "--label", "y")
    assert "'ref' holds numbers, but also 'lost'" in run_command(*arguments, status=1)
    [row] = json.loads(run_command(*arguments, "--exclude", "ref", "--format", "json"))
    assert (row["feature"], row["mean"], row["f"]) == ("x", 5, pytest.approx(98))


def test_numbered_label_levels_are_classes_with_task_classification(run_command, tmp_path):
    file = tmp_path / "t.csv"
    file.write_text("x,y\n" + "".join(f"{row % 7},{10 + row % 25}.1 Farming\n" for row in range(100)))
    assert len(sparkfs.profile(file, "y", task="classification").target.classes) == 25
    [row] = json.loads(
        run_command("score", file, "--label", "y", "--task", "classification", "--format", "json")
    )
    assert row["feature"] == "x"


def test_score_warns_of_a_likely_leak(spark, capsys, tmp_path):
    (tmp_path / "t.csv").write_text("refund,y\n" + "0,a\n9,b\n" * 30)
    assert main(["score", str(tmp_path / "t.csv"), "--label", "y"]) == 0
    assert "warning: Likely leak: 'refund'" in capsys.readouterr().err


@pytest.mark.core
def test_chain_gives_every_candidate_a_reason_and_saves_a_pipeline(run_command, spark, data_path, tmp_path):
    (tmp_path / "c.yaml").write_text(
        f"input: {data_path}\nlabel: churned\noutput: {{path: {tmp_path}/out, reduced: parquet}}\n"
        "steps:\n- filter: {k: 3}\n- Binarizer: {inputCol: tenure, outputCol: loyal, threshold: 1e9}\n"
        "- filter: {score: mutual_info, k: 1}"
    )
    printed = run_command("run", tmp_path / "c.yaml")
    assert "Selected 1 of 6 features" in printed
    assert "The score in step 3 filter is mutual_info." in printed
    assert f"Open {tmp_path}/out/report.html" in printed
    run_command("run", tmp_path / "c.yaml", "--overwrite")
    out = tmp_path / "out"
    summary = pd.read_csv(out / "summary.csv", index_col="feature")
    assert summary["step"].to_dict() == {
        **dict.fromkeys(["tenure", "tenure_estimate", "plan", "loyal"], "3 filter"),
        **dict.fromkeys(["noise_1", "region"], "1 filter"),
    }
    assert summary["reason"].notna().all()
    assert json.loads((out / "selection.json").read_text())["selected"] == ["tenure"]
    transformed = PipelineModel.load(str(out / "model")).transform(spark.read.parquet(str(data_path)))
    assert transformed.columns == pq.read_table(out / "data").column_names == ["tenure", "churned"]


def test_vectorizer_vocabulary_names_the_slots_throughout_a_chain(run_command, tmp_path):
    (tmp_path / "t.csv").write_text(
        "text,y\n" + "win a prize,1\nwin now,1\nsee a film,0\nsee you now,0\nbye,0\n" * 8
    )
    (tmp_path / "c.yaml").write_text(
        f"input: {tmp_path}/t.csv\nlabel: y\nexclude: text\nsteps:\n"
        "- Tokenizer: {inputCol: text, outputCol: w}\n"
        "- CountVectorizer: {inputCol: w, outputCol: terms}\n- filter: {k: 3}\n- filter: {k: 1}"
    )
    rows = json.loads(run_command("run", tmp_path / "c.yaml", "--format", "json"))
    assert [row["feature"] for row in rows if row["selected"]] == ["win"]
    assert {row["feature"] for row in rows} >= {"a", "prize", "now", "see", "film", "you", "bye"}


def test_output_is_replaced_only_with_overwrite_and_only_on_success(run_command, data_path, tmp_path):
    out = tmp_path / "out"
    arguments = ("select", data_path, "--method", "filter", "--out", out)
    run_command(*arguments, "--label", "churned", "-k", 2)
    assert "--overwrite" in run_command(*arguments, "--label", "churned", status=1)
    assert "Did you mean 'churned'" in run_command(*arguments, "--label", "churnd", "--overwrite", status=1)
    assert len(sparkfs.SelectorModel.load(out / "model").selectedFeatures) == 2
    run_command(*arguments, "--label", "churned", "-k", 1, "--overwrite")
    assert sparkfs.SelectorModel.load(out / "model").selectedFeatures == ["tenure"]
    assert os.listdir(tmp_path) == ["out"]
    (out / "notes.txt").touch()
    assert "notes.txt" in run_command(*arguments, "--label", "churned", "--overwrite", status=1)


def test_invalid_output_path_fails_before_the_data_is_read(run_command, data_path, tmp_path):
    (tmp_path / "thesis.txt").touch()
    expected_errors = {
        tmp_path: "not a sparkfs output",
        tmp_path / "thesis.txt": "not a sparkfs output",
        tmp_path / "thesis.txt" / "out": "Cannot write",
        data_path.parent: "holds the input",
    }
    with mock.patch("sparkfs.cli.commands.open_input", side_effect=AssertionError):
        for out, message in expected_errors.items():
            assert message in run_command(
                "score", data_path, "--label", "churned", "--overwrite", "--out", out, status=1
            )
    assert os.listdir(tmp_path) == ["thesis.txt"]


def test_a_header_in_another_letter_case_gives_the_same_scores(run_command, tmp_path):
    rows = "".join(f"0{row % 3},{row},{row % 2}\n" for row in range(12))
    outputs = []
    for header in ("zip,id,y", "ZIP,Id,Y"):
        file = tmp_path / f"{len(outputs)}.csv"
        file.write_text(f"{header}\n{rows}")
        arguments = ("--label", "y", "--exclude", "id", "--categorical", "zip", "--format", "csv")
        outputs.append(run_command("score", file, *arguments))
    assert outputs[0] == outputs[1]
    assert outputs[0].splitlines()[1].startswith("zip,categorical")


def test_invalid_sort_score_fails_before_the_data_is_read(run_command):
    assert "Did you mean 'auc'" in run_command(
        "score", "absent.csv", "--label", "y", "--sort", "aucc", status=1
    )


def test_spark_error_is_printed_as_one_line(spark, capsys, tmp_path):
    (tmp_path / "cut.orc").write_bytes(b"ORC and then nothing")
    assert main(["score", str(tmp_path / "cut.orc"), "--label", "y"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "cut.orc" in line


def test_interactions_finds_a_pair(run_command, tmp_path):
    rows = "".join(f"{n % 2},{n // 2 % 2},{n % 5},{n % 2 ^ n // 2 % 2}\n" for n in range(200))
    (tmp_path / "t.csv").write_text("a,b,c,y\n" + rows)
    out = run_command("interactions", tmp_path / "t.csv", "--label", "y", "--format", "csv", "--top", 1)
    assert out.splitlines()[1].startswith("a,b,")


@pytest.mark.slow
def test_demo_recovers_the_ground_truth(spark, capsys):
    assert main(["demo", "--rows", "30000"]) == 0
    out, err = capsys.readouterr()
    assert "warning" not in err
    assert "Found 5 of 5 relevant columns. Dropped 2 of 2 redundant, 11 of 11 noise, 1 of 1 ID." in out


@pytest.mark.slow
def test_job_runs_under_spark_submit_and_saves_a_loadable_model(spark, shared_data, tmp_path):
    (tmp_path / "c.yaml").write_text(
        f"input: {shared_data}/iris.csv\nlabel: iristype\noutput: out\nsteps:\n- filter: {{k: 3}}\n"
        "- filter: {score: f, k: 1}"
    )
    bin_directory = Path(sys.executable).parent
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SPARK_CONNECT")}
    environment.pop("SPARK_REMOTE", None)
    environment["PATH"] = f"{bin_directory}{os.pathsep}{os.environ['PATH']}"
    job = ["spark-submit", "--master", "local[1]", "--conf", "spark.ui.enabled=false"]
    job += ["--driver-java-options", QUICK_JVM, PROJECT_ROOT / "jobs" / "select_features.py", "c.yaml"]
    result = subprocess.run(job, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Selected 1 of 4 features" in result.stdout
    assert "FutureWarning" not in result.stdout + result.stderr
    iris = spark.read.csv(str(shared_data / "iris.csv"), header=True, inferSchema=True)
    model = PipelineModel.load(str(tmp_path / "out" / "model"))
    assert model.transform(iris).columns == ["petallength", "iristype"]
