import pyarrow as pa
import pytest

import sparkfs
from sparkfs.profiling.diagnostics.text_columns import infer_text_content

NUMBERS = [str(number * 1.5) for number in range(30)]


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([*NUMBERS, "NA", "-7"], "numbers"),
        ([f" {number}" for number in NUMBERS], "numbers"),
        ([f"2024-01-{day} 10:30:00" for day in range(1, 31)], "dates"),
        ([f"{day} days 10:30:00" for day in range(30)], "durations"),
        ([f"Mon, {day} Jan 2024 10:30:00 GMT" for day in range(1, 31)], "dates"),
        ([f"March {day}th, 2024" for day in range(1, 31)], "dates"),
        ([f"202401{day:02}T103000Z" for day in range(1, 31)], "dates"),
        ([f"9:{minute:02} PM" for minute in range(30)], "times of day"),
        ([f"{number} Main Street" for number in range(30)], None),
        (NUMBERS[:20], None),
        ([*NUMBERS, *"abcdef"], None),
        ([*map(str, range(10_000, 10_030)), "02134"], None),
    ],
)
def test_text_content_is_inferred_from_levels(levels, expected):
    assert infer_text_content(pa.array(levels)) == expected


def test_numeric_text_causes_a_warning_unless_declared(spark, caplog):
    table = spark.range(0, 90, 1, 1).selectExpr(
        "string(id % 30) AS y", "string(id % 45 / 2) AS price", "string(id % 25) AS store"
    )
    model = sparkfs.AutoSelector(labelCol="y", categoricalCols=["store"], k=1).fit(table)
    label_warning, feature_warning, *_ = model.warnings
    assert "'y' is text that holds numbers, so it was treated as 30 classes" in label_warning
    assert "as categories: 'price'. Cast" in feature_warning
    assert caplog.text.count("scored as categories") == 1
    profile = sparkfs.profile(table, "y", task="classification", exclude=["price"], categorical=["store"])
    assert profile.input_warnings == []


def test_text_with_only_pooled_levels_causes_a_warning(spark):
    columns = (
        "id % 2 AS y",
        "string(id / 7) AS price",
        "string(timestamp_seconds(id)) AS at",
        "md5(string(id)) AS key",
    )
    number_warning, date_warning = sparkfs.profile(
        spark.range(30_000).selectExpr(*columns), "y"
    ).input_warnings
    assert "holds numbers was scored as categories: 'price'." in number_warning
    assert "holds dates was scored as categories: 'at'." in date_warning


@pytest.mark.parametrize("row_count", [600, 30_000])
def test_text_ids_get_no_cast_advice_and_a_path_gets_no_path_advice(spark, tmp_path, row_count):
    columns = (
        "id % 2 AS y",
        "IF(id % 9 = 0, NULL, string(id * 7)) AS account",
        "string(id % 50) AS store_id",
        "string(id % 50) AS paid",
    )
    spark.range(0, row_count, 1, 1).selectExpr(*columns).write.parquet(str(tmp_path / "table"))
    assert sparkfs.profile(tmp_path / "table", "y").input_warnings == [
        "Text that holds numbers was scored as categories: 'paid'. "
        "Cast such columns to numbers, or declare them categorical."
    ]
