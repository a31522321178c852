import pytest

from sparkfs.errors import SparkfsError
from sparkfs.io.text.csv_dialect import Dialect
from sparkfs.io.text.csv_layout import detect_layout
from sparkfs.io.text.options import TextOptions

TEXT_ROWS = "red,small,yes\nblue,large,no\nred,large,yes\nblue,small,no\n" * 5


def parse_layout(text, **options):
    return detect_layout(text, TextOptions.parse(options), "t.csv")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a;b\n1,5;2,5\n3,5;4,5\n", Dialect(";", '"', '"')),
        ("Sales, 2024\na;b\n1,5;2\n3,5;4\n", Dialect(";", '"', '"')),
        ("y\ttext\nham\tok, then, go\nspam\twin, now, a\n", Dialect("\t", '"', '"')),
        ("id,genres\n1,a|b|c\n2,a|d|e\n", Dialect(",", '"', '"')),
        ("sep=:\na:b\n1:2\n", Dialect(":", '"', '"')),
        ("a,b\n'x, y',1\n'z',2\n", Dialect(",", "'", "'")),
        ("a,b\n'tis,1\nboys',2\nit's,3\n", Dialect(",", '"', '"')),
        ("a,b\n'012,1\n'013,2\n'014,3\n", Dialect(",", '"', '"')),
        ('a,b\n"C:\\dir\\",1\n"D:\\",2\n', Dialect(",", '"', '"')),
        ("a,b\n" + "x,1\n" * 500 + '"say \\"hi\\", then",2\n', Dialect(",", '"', "\\")),
        ("Sales report\norder date,y\n2024-01-01 10:00,1\n2024-01-02 11:00,0\n", Dialect(",", '"', '"')),
        ("city\nNew York\nSan Jose\n", Dialect(",", '"', '"')),
        ("a b\n1 x\n2 y,z\n", Dialect(" ", '"', '"')),
        ("a  b\n1  2\n3  4\n", Dialect(" ", '"', '"', is_aligned=True)),
    ],
    ids=lambda value: repr(value[:20]) if isinstance(value, str) else "",
)
def test_dialect_is_detected(text, expected):
    assert parse_layout(text).dialect == expected


@pytest.mark.parametrize(
    ("text", "title_count", "names"),
    [
        ("color,size,label\n" + TEXT_ROWS, 0, ["color", "size", "label"]),
        ("color,size,yes\n" + TEXT_ROWS, 0, ["color", "size", "yes"]),
        ("Report,,\n,,\ncolor,size,label\n" + TEXT_ROWS, 2, ["color", "size", "label"]),
        ("Exported:,today\ncolor,size,label\n" + TEXT_ROWS, 1, ["color", "size", "label"]),
        ("color,,\n" + TEXT_ROWS, 0, ["color", "_c1", "_c2"]),
        ("Report,,,\nid,,,y\n1,2.5,3,1\n2,1.5,4,0\n", 1, ["id", "_c1", "_c2", "y"]),
        ("id,,,y\nk1,,,yes\nk2,red,big,no\nk3,red,big,no\n", 0, ["id", "_c1", "_c2", "y"]),
        ("Details,,,Values\na,b,c,y\n1,2,3,0\n", 1, ["a", "b", "c", "y"]),
        (",y\n0,5\n1,7\n", 0, ["_c0", "y"]),
        ("Population\ncountry,2020\nPeru,33\nChad,16\n", 1, ["country", "2020"]),
        ('"a","y"\n"r1","u","no"\n"r2","v","yes"\n"r3","v","yes"\n', 0, ["_c0", "a", "y"]),
        ("a\ty\nr1\t5\t0\nr2\t7\t1\n", 0, ["_c0", "a", "y"]),
        ('"y"\n"1" 5\n"2" 7\n"3" 1\n', 0, ["_c0", "y"]),
        ("a,y\n1,0,\n2,1,\n", 0, ["a", "y"]),
    ],
    ids=lambda value: repr(value[:20]) if isinstance(value, str) else "",
)
def test_header_is_detected(text, title_count, names):
    layout = parse_layout(text)
    assert (len(layout.titles), layout.names) == (title_count, names)


@pytest.mark.parametrize(
    "text",
    [
        "red,small,3,yes\nblue,large,1,no\nred,large,2,yes\n",
        "red,small,3,yes\nblue,large,1,no\n",
        TEXT_ROWS,
        "Report\n" + TEXT_ROWS,
        "ann,2024-01-31\nbob,2024-02-01\n",
        "ann,$5\nbob,$7\n",
        "?,1,5\n4,0,9\n3,2,2\n",
    ],
    ids=lambda text: repr(text[:20]),
)
def test_missing_header_is_an_error_that_the_option_resolves(text):
    with pytest.raises(SparkfsError, match=r"no header.*header=false"):
        parse_layout(text)
    assert parse_layout(text, header="false").names[0] == "_c0"
    assert parse_layout(text, header="true").header


def test_all_text_header_gives_no_warning(caplog):
    parse_layout("color,size,label\n" + TEXT_ROWS)
    assert not caplog.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ann,Oslo\nbob,Rome\n", "'ann,Oslo' of t.csv is read as the header, but could be data"),
        ("Sales,north,Q1\ncolor,size,label\n" + TEXT_ROWS, "'color,size,label' of t.csv is read as data"),
        ("a,y\nr1,5,0\nr2,7,1\n", "first column is read as row names"),
    ],
    ids=["header or data", "title or header", "row names"],
)
def test_ambiguous_first_row_gives_a_warning(caplog, text, expected):
    parse_layout(text)
    assert expected in caplog.text


def test_two_possible_separators_are_an_error_that_the_option_resolves():
    text = "size, cm;mass, kg\n1,5;2,5\n3,5;4,5\n"
    with pytest.raises(SparkfsError, match=r"Both ',' and ';' split.*option sep"):
        parse_layout(text)
    assert parse_layout(text, sep=";").names == ["size, cm", "mass, kg"]


@pytest.mark.parametrize("prefix", ["", "% A comment, with a comma\r\n%\r\n\r\n"])
def test_arff_is_detected_and_rejected(prefix):
    text = "@RELATION weather\n@attribute a numeric\n@attribute y {yes,no}\n@data\n1,yes\n2,no\n"
    with pytest.raises(SparkfsError, match="ARFF format"):
        parse_layout(prefix + text)
