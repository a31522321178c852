import csv
import io
import json
import math

import pandas as pd

from sparkfs.cli.formatting import format_table

TABLE = pd.DataFrame(
    {
        "feature": ["=1+1", "a;@b", "\x1b[2J", "年齢"],
        "score": [-0.123456, math.nan, math.inf, 12345.6],
        "rank": pd.array([1, None, 2, 3], "Int64"),
    }
)


def test_csv_escapes_formulas_and_keeps_negative_numbers():
    text = format_table(TABLE, "csv")
    assert list(csv.reader(io.StringIO(text)))[1] == ["'=1+1", "-0.123456", "1"]
    assert '"a;@b"' in text


def test_json_has_null_for_missing_and_non_finite_values():
    rows = json.loads(format_table(TABLE, "json", max_rows=3))
    assert [(row["score"], row["rank"]) for row in rows] == [(-0.123456, 1), (None, None), (None, 2)]


def test_text_table_is_aligned_and_counts_omitted_rows():
    assert format_table(TABLE, "table").splitlines() == [
        "feature    score  rank",
        "-------  -------  ----",
        "=1+1     -0.1235     1",
        "a;@b",
        r"\x1b[2J      inf     2",
        "年齢      12,346     3",
    ]
    assert "and 3 more" in format_table(TABLE, "table", max_rows=1)
