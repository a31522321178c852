import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import pytest

from sparkfs.cli import commands
from sparkfs.cli.main import main
from sparkfs.cli.session import open_spark_session, validate_java
from sparkfs.errors import SparkfsError
from tests.platforms import QUICK_JVM


def install_fake_java(java_home, version):
    (java_home / "bin").mkdir()
    (java_home / "bin" / "java").write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
    (java_home / "bin" / "java").chmod(0o755)


@pytest.mark.parametrize(
    ("spark_version", "java", "message"),
    [
        ("3.5.1", "21.0.2", "does not run on Java 21.*Install Java 17"),
        ("3.5.8", "25.0.3", "does not run on Java 25.*Install Java 17"),
        ("4.0.1", "1.8.0_392", "does not run on Java 8.*Install Java 21"),
        ("4.1.1", "25", "does not run on Java 25.*Install Java 21"),
        ("4.3.0", "11.0.2", "does not run on Java 11.*Install Java 25"),
        ("4.3.0", "", "no working installation.*Install Java 25"),
        ("4.3.0", None, "holds no Java.*Install Java 25"),
    ],
)
def test_missing_or_unsupported_java_error_names_the_version_to_install(
    tmp_path, monkeypatch, spark_version, java, message
):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    if java is not None:
        install_fake_java(tmp_path, java)
    with pytest.raises(SparkfsError, match=message):
        validate_java(spark_version)


@pytest.mark.parametrize(
    ("spark_version", "java"),
    [("3.5.8", "1.8.0_392"), ("3.5.8", "17.0.9"), ("4.2.0", "25"), ("4.3.0", "17.0.9"), ("4.3.0", "25.0.3")],
)
def test_a_supported_java_is_accepted(tmp_path, monkeypatch, spark_version, java):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    install_fake_java(tmp_path, java)
    validate_java(spark_version)


@pytest.mark.parametrize("options", [[], ["--verbose"]])
def test_the_command_hides_future_warnings_and_restores_the_filters(monkeypatch, recwarn, options):
    monkeypatch.setitem(
        commands.HANDLERS, "demo", lambda _: warnings.warn("deprecated", FutureWarning, stacklevel=1)
    )
    filters = list(warnings.filters)
    assert main(["demo", *options]) == 0
    assert not recwarn.list
    assert warnings.filters == filters


def test_importing_sparkfs_changes_no_warning_filter():
    program = """
import numpy, scipy.stats, warnings  # these add filters for their own warnings
filters = list(warnings.filters)
import sparkfs.cli.commands, sparkfs.cli.main
from sparkfs import *
assert warnings.filters == filters, warnings.filters
"""
    subprocess.run([sys.executable, "-c", program], check=True)


EMBEDDED_COMMAND = """
import sys, warnings
from sparkfs.cli import commands
from sparkfs.cli.main import main

def warn_in_worker(batches):
    warnings.warn("deprecated", FutureWarning)
    yield from batches

def run_demo(spark, *_):
    spark.createDataFrame(spark.range(1).mapInArrow(warn_in_worker, "id long").toPandas())

commands.run_demo = run_demo
sys.exit(main(["demo", "--master", "local[1]", *sys.argv[1:]]))
"""


@pytest.mark.parametrize("options", [[], ["--verbose"]])
@pytest.mark.slow
def test_embedded_spark_prints_no_future_warning_and_logs_only_if_verbose(tmp_path, options):
    environment = {name: value for name, value in os.environ.items() if "SPARK" not in name}
    environment |= {"JAVA_TOOL_OPTIONS": QUICK_JVM, "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-c", EMBEDDED_COMMAND, *options]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    output = result.stdout + result.stderr
    assert result.returncode == 0, output
    assert "FutureWarning" not in output
    assert bool(output) == bool(options), output


def test_ctrl_c_cancels_the_jobs_and_leaves_a_shared_session_running(spark, platform):
    if platform == "connect":
        pytest.skip("Connect does not list running jobs")
    get_active_jobs = spark.sparkContext.statusTracker().getActiveJobsIds

    def wait_until(condition):
        deadline = time.monotonic() + 60
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.05)

    def send_sigint():
        wait_until(get_active_jobs)
        os.kill(os.getpid(), signal.SIGINT)

    handler = signal.getsignal(signal.SIGINT)
    threading.Thread(target=send_sigint).start()
    with pytest.raises(KeyboardInterrupt), open_spark_session(None, {}, verbose=False) as session:
        session.range(10**13).selectExpr("max(hash(id))").collect()
    wait_until(lambda: not get_active_jobs())
    remaining_jobs = get_active_jobs()
    spark.sparkContext.cancelAllJobs()  # otherwise a failure here would block every later test
    assert not remaining_jobs
    assert signal.getsignal(signal.SIGINT) is handler
    assert len(spark.range(2).collect()) == 2
