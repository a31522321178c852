import pytest

from sparkfs.cli.yaml_parser import parse_yaml
from sparkfs.errors import SparkfsError


@pytest.mark.parametrize("header", [b"", b"%YAML 1.1\n---\n"])
def test_scalars_follow_yaml_1_2(header):
    content = header + b"[no, on, 1e-3, -.5e3, 1:30, TRUE, -2, 0, ~]"
    assert parse_yaml(content, "") == ["no", "on", 0.001, -500.0, "1:30", True, -2, 0, None]


@pytest.mark.parametrize(
    "name", ["010", "0x1F", "2024_01", "1_0.5", "2024-01-01", "2024-01-01 10:00:00", "="]
)
def test_names_that_resemble_numbers_or_dates_keep_their_spelling(name):
    assert parse_yaml(f"label: {name}".encode(), "") == {"label": name}


def test_merge_key_allows_overrides_but_not_duplicates():
    assert parse_yaml(b"[&a {k: 1, seed: 2}, {<<: *a, k: 3}]", "")[1] == {"k": 3, "seed": 2}
    with pytest.raises(SparkfsError, match="sets 'k' again"):
        parse_yaml(b"[&a {seed: 2}, {<<: *a, k: 3, k: 4}]", "")


@pytest.mark.parametrize("content", [b"\xff\x00\x80", b"%YAML 1.3\n---\na", b"!!int x"])
def test_invalid_content_raises_a_sparkfs_error(content):
    with pytest.raises(SparkfsError, match=r"config\.yaml is not YAML 1\.2 text"):
        parse_yaml(content, "config.yaml")
