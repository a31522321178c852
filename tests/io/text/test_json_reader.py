import json
from datetime import date

import pytest

from sparkfs.errors import SparkfsError
from sparkfs.io.reading import read_frame

RECORDS = [
    {"z": 1.5, "n": "7", "zip": "02134", "day": "2024-01-31", "ok": True},
    {"z": "n/a", "n": 8, "zip": "10001", "day": None, "ok": False, "late": 1e-7},
]
ROWS = [(1.5, 7, "02134", date(2024, 1, 31), True, None), (None, 8, "10001", None, False, 1e-7)]
LINES = "\n\n".join(map(json.dumps, RECORDS))


# A single small file is counted on the driver, and a directory in Spark.
@pytest.mark.parametrize(
    ("text", "target"),
    [(LINES, "t.json"), pytest.param(LINES, "", marks=pytest.mark.core), (json.dumps(RECORDS, indent=1), "")],
    ids=["lines", "directory of lines", "directory of arrays"],
)
@pytest.mark.slow
def test_types_are_inferred_from_values(spark, tmp_path, text, target):
    (tmp_path / "t.json").write_text(text)
    frame = read_frame(spark, tmp_path / target)
    assert frame.columns == list(RECORDS[1])
    assert frame.collect() == ROWS


@pytest.mark.parametrize("target", ["t.json", ""])
def test_missing_key_and_infinity_agree_on_the_driver_and_in_spark(spark, tmp_path, target):
    (tmp_path / "t.json").write_text('{"b": 1, "a": -Infinity}\n{"c": 3, "b": 2, "a": 0.5}')
    frame = read_frame(spark, tmp_path / target)
    assert frame.columns == ["c", "b", "a"]
    assert frame.collect() == [(None, 1, float("-inf")), (3, 2, 0.5)]


def test_nested_values_keep_their_structure(spark, tmp_path):
    (tmp_path / "t.json").write_text('[\n{"signal": [1.5, 2], "note": "[deleted]"}]')
    assert read_frame(spark, tmp_path / "t.json").collect() == [([1.5, 2.0], "[deleted]")]


@pytest.mark.parametrize(
    ("text", "target", "message"),
    [
        ('{"x": 1}\n{"x": 2,}\n', "t.jsonl", "Line 2 .* is not a record"),
        ('{"x": 1}\n{"x": 2}{"x": 3}\n', "", '{"x": 3}.* is not a record'),
        ('{"x": 1}\n{"x": "two"}\n', "t.jsonl", "'x' holds numbers, but also 'two'"),
        ('{"x": 1}\n{"X": 2}\n', "t.jsonl", "'X' and 'x'"),
        ('{"x": {"0": 1, "1": 2}, "y": {"0": 0, "1": 1}}', "t.jsonl", "orient='records'"),
        ("[]", "t.jsonl", "no records"),
    ],
)
def test_malformed_or_ambiguous_records_are_rejected(spark, tmp_path, text, target, message):
    (tmp_path / "t.jsonl").write_text(text)
    with pytest.raises(SparkfsError, match=message):
        read_frame(spark, tmp_path / target)
