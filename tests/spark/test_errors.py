import pytest

from sparkfs.spark.errors import extract_cause

JAVA_TRACE = """An error occurred while calling o9.load.
: org.apache.spark.SparkException: [FAILED_READ_FILE.NO_HINT] Could not read file:/t/a.orc. SQLSTATE: KD001
\tat org.apache.spark.Somewhere(Somewhere.scala:1)
Caused by: java.io.EOFException: Unexpected end of input
\t... 3 more"""
WORKER_TRACE = (
    'Traceback (most recent call last):\n  File "x"\nsparkfs.errors.SparkfsError: A weight is negative.\n'
)


@pytest.mark.parametrize(
    ("trace", "expected"),
    [
        (
            JAVA_TRACE,
            "[FAILED_READ_FILE.NO_HINT] Could not read file:/t/a.orc. EOFException: Unexpected end of input",
        ),
        (WORKER_TRACE, "A weight is negative"),
        ("calling o9.load.\n: java.lang.IndexOutOfBoundsException\n\tat x", "IndexOutOfBoundsException"),
        (
            "(a.b.OddException) No such scheme\n\nJVM stacktrace:\na.b.OddException\n\tat x",
            "OddException: No such scheme",
        ),
        ("plain\nand more", "RuntimeError: plain"),
    ],
)
def test_the_cause_is_one_line(trace, expected):
    assert extract_cause(RuntimeError(trace)) == expected
