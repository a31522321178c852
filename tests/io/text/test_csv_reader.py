import csv
import io
import math
from datetime import UTC, date, datetime, timedelta

import pandas as pd
import pytest

from sparkfs.errors import SparkfsError
from sparkfs.io.reading import read_frame
from sparkfs.io.text import csv_reader
from sparkfs.io.text.conversion import choose_conversions
from sparkfs.io.text.options import TextOptions
from sparkfs.io.text.type_counts import count_types_on_driver

# A column's cells as written, and as they should be read.
COLUMNS = {
    "integer": (["1", "-2", "+3"], [1, -2, 3]),
    "missing": (["?", "NA", "1e3"], [None, None, 1000.0]),
    "placeholders": ([".", "#DIV/0!", "7"], [None, None, 7]),
    "padded": ([" 1.5 ", "n/a", "-inf"], [1.5, None, -math.inf]),
    "thousands": (["1,200", "1,234,567.5", "3"], [1200.0, 1234567.5, 3.0]),
    "comma": (["1,5", "1.234,5", "1.200"], [1.5, 1234.5, 1200.0]),
    "money": (["$1 200", "($5)", "\u22123"], [1200, -5, -3]),
    "pasted": (["\u200e\u20a92\u2009500", "\u20131.5e3\u200b", "\u30004"], [2500.0, -1500.0, 4.0]),
    "percent": (["5%", "7.5 %", "2.5%"], [5.0, 7.5, 2.5]),
    "zip": (["02134", "10001", ""], ["02134", "10001", None]),
    "declared": (["1", "2", "4+"], ["1", "2", "4+"]),
    "ticket": (["113803", "PC 17599", "A/5 2117"], ["113803", "PC 17599", "A/5 2117"]),
    "region": (["NA", "EU", "?"], ["NA", "EU", None]),
    "a.b `c`": (["NA", "None", 'say "x",\nthen y'], [None, "None", 'say "x",\nthen y']),
    "answer": (["NA", "YES", "NO"], [None, "YES", "NO"]),
    "size": (["big", "\uff42ig", "small"], ["big", "\uff42ig", "small"]),
    "plan": (["basic", "BASIC", "pro"], ["basic", "BASIC", "pro"]),
    "waited": (
        ["28 days 06:04:06.250000999", "-2 days +23:00:00", "NaT"],
        [timedelta(28, 21846.25), timedelta(hours=-25), None],
    ),
    "lasted": (
        ["1 day, 6:00:00", "INTERVAL '-1 01:00:00' DAY TO SECOND", "6:00:00"],
        [timedelta(1.25), timedelta(hours=-25), timedelta(0.25)],
    ),
    "opens": (["6:00:00", "09:30:00", ""], ["6:00:00", "09:30:00", None]),
    "flag": (["TRUE", "false", ""], [True, False, None]),
    "day_first": (["31/01/2024", "01/02/24", "n/a"], [date(2024, 1, 31), date(2024, 2, 1), None]),
    "month_name": (
        ["5 Sept 1999", "May 3, 2024", "2.3.2024"],
        [date(1999, 9, 5), date(2024, 5, 3), date(2024, 3, 2)],
    ),
    "seen": (
        ["1/31/2024 12:30 AM", "1/2/2024 1:05:09 pm", "2024-01-02T03:04+02:00"],
        [datetime(2024, 1, 31, 0, 30), datetime(2024, 1, 2, 13, 5, 9), datetime(2024, 1, 2, 1, 4)],
    ),
}


def write_file(tmp_path, text, name="t.csv"):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def convert_to_utc(value):
    return value.astimezone(UTC).replace(tzinfo=None) if isinstance(value, datetime) else value


# A single small file is counted on the driver, and a directory in Spark.
@pytest.mark.parametrize("route", ["file", pytest.param("directory", marks=pytest.mark.core)])
def test_types_are_inferred_in_an_export_with_titles(spark, tmp_path, caplog, route):
    text = io.StringIO()
    first, *rest = zip(*(cells for cells, _ in COLUMNS.values()), strict=True)
    rows = [["Sales report"], [], ["Exported:", "today"], COLUMNS, first, [""] * len(COLUMNS), COLUMNS, *rest]
    csv.writer(text, delimiter=";").writerows(rows)
    file = write_file(tmp_path, "\ufeff" + text.getvalue())
    frame = read_frame(spark, file if route == "file" else tmp_path, text_columns=["declared"])
    actual = zip(*([convert_to_utc(value) for value in row] for row in frame.collect()), strict=True)
    assert {name: repr(list(values)) for name, values in zip(frame.columns, actual, strict=True)} == {
        name: repr(expected) for name, (_, expected) in COLUMNS.items()
    }
    assert "1 empty, 2 title, 1 repeated header" in caplog.text
    for name in ("plan", "size"):
        assert f"{name!r} has values that differ only in case" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,0\n2,1\nabout 3,0\n", "'x' holds numbers, but also 'about 3'.*missing='about 3'"),
        ('x,y\n1.5,0\n"2,5",1\n', "'x' holds numbers with a decimal point, but also '2,5'"),
        ('x,y\n"1,200",0\n7,1\n', "'x' holds '1,200'.*decimal="),
        ("x;y\n1.200;0\n7;1\n", "'x' holds '1.200'.*decimal="),
        ("x,y\n5%,0\n0.07,1\n", "'x' holds numbers in one unit, but also '5%'"),
        ("x,y\n01/02/2024,0\n", "'x' holds '01/02/2024'.*dates=dmy"),
        ("x,y\n1,0\n2,5,1\n3,1\n", "1 of its rows, such as '2,5,1', are too long.*ragged=skip"),
        ("x,y,z\n1,0,1\n2,1\n3,1,0\n", "such as '2,1', are too short.*ragged=pad"),
        ("x,y\na,1\nb,2\nTotal,3\n", "row of totals.*comment='Total'"),
        ("x,y\na,1\nb,2\nTOTAL,3\n", "row of totals.*comment='TOTAL'"),
        ("n,x,y\n1,a,1\n2,b,2\n,Sum,3\n", "row of totals.*comment=',Sum'"),
        ("a,b,y\n1,5,2,0\n1,7,3,1\n", "more cells than the header has names"),
        ("x,y\n0,0\n1,0\n2,0\n3,0\n4,0\n5,0\n<6,0\n<7,0\n<8,0\n<9,0\n", "4 cells such as '<6'"),
        ('x,y,z\n1,"open,a\n2,b,c\n3,"shut",d\n', "quote is not closed in the row '1,\"open,a'"),
        ("5,1,0\n4,2,1\n", "header=false"),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", "header=false"),
        ("x y\n1\n2\n3\n", "one column, 'x y'.*sep"),
        ("a  b  y\n1  2  0\n3  4  1\n5  6 \n7  8  0\n", "such as '5 6', are too short"),
        ("x,y\n", "no rows"),
        ("", "is empty"),
        ("x,y\né,1\n".encode("latin-1"), "encoding=windows-1252"),
    ],
)
def test_ambiguous_input_is_rejected_with_a_remedy(spark, tmp_path, text, message):
    with pytest.raises(SparkfsError, match=message):
        read_frame(spark, write_file(tmp_path, text))


def infer_dtype(template):
    cells = [template.format(number) for number in range(101, 131)]
    type_counts = count_types_on_driver(["x"] * len(cells), cells, ())
    return choose_conversions(type_counts, TextOptions())["x"].dtype


@pytest.mark.parametrize(
    "template",
    [
        "{}.5 kg",
        "{}kg",
        "{} minutes",
        "{}°",
        "${}K",
        "${}.5M",
        "USD {}",
        "{} zł",
        "<{}",
        "'{}.5",
        "{}.5*",
        "\uff11{}",
    ],
)
def test_measurements_are_rejected_instead_of_becoming_categories(template):
    with pytest.raises(SparkfsError, match="'x' holds numbers with a unit or other characters"):
        infer_dtype(template)


@pytest.mark.parametrize(
    "template",
    [
        "C{}",
        "{}A",
        "{}th",
        "E{}.9",
        "SKU {}",
        "#{}",
        "10.0.{}.1",
        "1.{}.3",
        "{} Baker Street",
        "{}.jpg",
        "555-{}",
        "(10,{}]",
        "1.{}.x",
        "1.{}-beta",
    ],
)
def test_labels_with_digits_are_text(template):
    assert infer_dtype(template) == "string"


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        (
            'x,y\n"1,200",-999\n2,5,1\nmany,1\n',
            {"decimal": ",", "missing": ["many", -999], "ragged": "skip"},
            [(1.2, None), (None, 1)],
        ),
        (
            "x,y,z\n01/02/2024,007,a\n01/03/2024,1\nTotal,8,\n",
            {"dates": "mdy", "zeros": "number", "ragged": "pad", "comment": "Total"},
            [(date(2024, 1, 2), 7, "a"), (date(2024, 1, 3), 1, None)],
        ),
        ("5 1\n4 2\n", {"header": "false", "delimiter": " "}, [(5, 1), (4, 2)]),
        ("x\ty\r\né\t1\r\n".encode("utf-16"), {"encoding": "utf-16"}, [("é", 1)]),
        ("x,y\né,1\n,Total\n\x1a".encode("latin-1"), {"encoding": "latin1", "comment": ",Total"}, [("é", 1)]),
        ("0,1\n0,1\n,\n2,3,\n", {}, [(0, 1), (2, 3)]),
        ('x,y\n"a \\"b\\", c",1\n', {}, [('a "b", c', 1)]),
    ],
)
def test_options_and_dialects(spark, tmp_path, text, options, rows):
    assert read_frame(spark, write_file(tmp_path, text), options=options).collect() == rows


@pytest.mark.parametrize(
    ("second_file", "message"),
    [
        ("x,y\n3,0\noops,1\n", "'x' holds numbers, but also 'oops'"),
        ("x,y\n3,0,,9\n", "'3,0,,9', are too long"),
        ('x,y\n3,"two\nlines"\n', "multiline=true"),
        ("y,x\n0,3\n", "b.csv does not have the header"),
    ],
)
def test_error_in_a_later_file_is_detected(spark, tmp_path, second_file, message):
    write_file(tmp_path, "x,y\n1,0\n2,1\n", "a.csv")
    write_file(tmp_path, second_file, "b.csv")
    with pytest.raises(SparkfsError, match=message):
        read_frame(spark, tmp_path)


@pytest.mark.parametrize("route", ["file", pytest.param("directory", marks=pytest.mark.core)])
def test_row_kinds_agree_on_the_driver_and_in_spark(spark, tmp_path, caplog, route):
    lines = ["Report", "x,y", "1,a", '2,"b,c", ,', ",", "x,y", "#3,d,e", "4", "5,f,g", "6,h", "7,i"]
    file = write_file(tmp_path, "\n".join(lines))
    options = {"comment": "#", "ragged": "skip"}
    frame = read_frame(spark, file if route == "file" else tmp_path, options=options)
    assert frame.collect() == [(1, "a"), (2, "b,c"), (6, "h"), (7, "i")]
    assert "1 empty, 1 title, 1 comment, 1 short, 1 long, 1 repeated header" in caplog.text


@pytest.mark.parametrize("name", ["t.csv", "{t,u}.csv"])
def test_file_modified_during_type_inference_is_rejected(spark, tmp_path, monkeypatch, name):
    file = write_file(tmp_path, "x,y\n1,0\n")

    def modify_file_and_choose(*arguments):
        file.write_text("x,y\n1,0\n2.5,1\n")
        return choose_conversions(*arguments)

    monkeypatch.setattr(csv_reader, "choose_conversions", modify_file_and_choose)
    with pytest.raises(SparkfsError, match=r"changed between two reads: \S+t.csv"):
        read_frame(spark, tmp_path / name)


def test_partitioned_directory_keeps_its_partition_column_and_widest_type(spark, tmp_path):
    write_file(tmp_path, "x,y\n1,NA\n", "day=1/a.csv")
    write_file(tmp_path, "x,y\n2.5,1\n", "day=2/a.csv")
    assert sorted(read_frame(spark, tmp_path).collect()) == [(1.0, None, 1), (2.5, 1, 2)]


@pytest.mark.core
def test_an_unnamed_index_is_read(spark, tmp_path):
    [row] = read_frame(spark, write_file(tmp_path, ",a.b\n7,NA\n")).collect()
    assert row.asDict() == {"_c0": 7, "a.b": None}


def test_column_names_are_made_unique(spark, tmp_path):
    frame = read_frame(spark, write_file(tmp_path, ",a ,a,A,a_2,\n1,2,3,4,5,\n"))
    assert frame.columns == ["_c0", "a", "a_3", "A_4", "a_2"]


@pytest.mark.parametrize("numbers", [range(2020, 2023), range(4000, 3900, -4)])
def test_monotonic_numbers_are_column_names(spark, tmp_path, numbers):
    names = ["y", *map(str, numbers)]
    text = ",".join(names) + "\n" + ",".join("1" * len(names))
    assert read_frame(spark, write_file(tmp_path, text)).columns == names


def test_a_cell_may_hold_a_long_document(spark, tmp_path):
    document = "word, " * 30_000
    assert read_frame(spark, write_file(tmp_path, f'text,y\n"{document}.",1\n')).collect() == [
        (f"{document}.", 1)
    ]


def test_invalid_date_is_an_error(spark, tmp_path):
    with pytest.raises(Exception, match="'x' holds an invalid date: 2023-02-30"):
        read_frame(spark, write_file(tmp_path, "x,y\n2023-02-30,1\n")).collect()


def test_unknown_option_gets_a_suggestion(spark, tmp_path):
    with pytest.raises(SparkfsError, match="Did you mean 'decimal'"):
        read_frame(spark, write_file(tmp_path, "x\n1\n"), options={"decimals": ","})


@pytest.mark.parametrize(
    ("name", "sep"),
    [
        ("bank.csv", ";"),
        ("hitters.csv", ","),
        ("saheart.csv", ","),
        ("adult.csv.gz", ","),
        ("sms.csv.gz", ","),
        ("cars.csv", ","),
    ],
)
def test_public_files_match_pandas(spark, shared_data, name, sep):
    expected = pd.read_csv(shared_data / name, sep=sep, skipinitialspace=True, na_values="?")
    actual = read_frame(spark, shared_data / name).toPandas()
    for column in expected.select_dtypes(exclude="number"):
        expected[column] = expected[column].str.strip().where(expected[column].notna(), None)
    pd.testing.assert_frame_equal(actual, expected.rename(columns={"Unnamed: 0": "_c0"}))


@pytest.mark.parametrize("route", ["file", pytest.param("directory", marks=pytest.mark.core)])
@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        (
            "id,,,label\nk1,red,big,yes\nk2,blue,small,no\n",
            ["id", "_c1", "_c2", "label"],
            [("k1", "red", "big", "yes"), ("k2", "blue", "small", "no")],
        ),
        (
            '"a" "y"\n"1" 5 "u, v"\n"2" NA "say \\"w\\""\n',
            ["_c0", "a", "y"],
            [(1, 5, "u, v"), (2, None, 'say "w"')],
        ),
        ('"y"\n"1",5\n"2",7\n"3",1\n', ["_c0", "y"], [(1, 5), (2, 7), (3, 1)]),
        (
            '  a.b    b  y \r\n  1.5   20  "u  ""v"""\r\n   \r\n12.25    3  it\'s \r\n',
            ["a.b", "b", "y"],
            [(1.5, 20, 'u  "v"'), (12.25, 3, "it's")],
        ),
        ("     a  y\n0  1.5  1\n1  2.5  0\n", ["_c0", "a", "y"], [(0, 1.5, 1), (1, 2.5, 0)]),
        ("a b y\n1  0\n2 5 1\n3 6 0\n", ["a", "b", "y"], [(1, None, 0), (2, 5, 1), (3, 6, 0)]),
    ],
    ids=["unnamed columns", "write.table", "one name", "aligned", "aligned with index", "empty cell"],
)
def test_layout_keeps_every_row_and_column(spark, tmp_path, route, text, names, rows):
    file = write_file(tmp_path, text)
    frame = read_frame(spark, file if route == "file" else tmp_path)
    assert frame.columns == names
    assert frame.collect() == rows


def test_aligned_files_keep_partition_columns(spark, tmp_path):
    write_file(tmp_path, "x   y\n1   0\n", "day=1/a.txt")
    write_file(tmp_path, "x   y\n22  1\n", "day=2/a.txt")
    assert sorted(read_frame(spark, tmp_path).collect()) == [(1, 0, 1), (22, 1, 2)]


def test_two_digit_years_warn_unless_max_year_is_set(spark, tmp_path, caplog):
    file = write_file(tmp_path, "born,seen\n31/01/55,31 Jan 2024\n31/01/24,31/01/2024\n")
    frame = read_frame(spark, file, options={"max_year": 2024})
    assert [row.born.year for row in frame.collect()] == [1955, 2024]
    assert "two-digit" not in caplog.text
    assert [row.born.year for row in read_frame(spark, file).collect()] == [2055, 2024]
    assert "'born' has two-digit years" in caplog.text
    assert "'seen'" not in caplog.text


@pytest.mark.parametrize(("template", "expected"), [("{}.1 Farming", "string"), ("{}", "bigint")])
def test_class_column_is_not_rejected_as_measurements(template, expected):
    cells = [template.format(number) for number in range(10, 40)]
    type_counts = count_types_on_driver(["y"] * len(cells), cells, ())
    assert choose_conversions(type_counts, TextOptions(class_columns={"y"}))["y"].dtype == expected
