import numpy as np
import pandas as pd
import pytest

from sparkfs.report.content import ReportContent, group_dropped_features
from sparkfs.report.page import render_page
from sparkfs.report.sections import build_sections
from sparkfs.report.tables import format_cell
from sparkfs.report.templating import render_notebook_table
from tests.report.example import make_example_selection


def test_dropped_features_are_grouped_by_reason_prefix():
    groups = group_dropped_features(make_example_selection().summary)
    assert {group.reason: group.feature_count for group in groups} == {
        "irrelevant": 30,
        "redundant": 3,
        "constant": 1,
        "ID": 1,
    }


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.123456, "0.1235"),
        (1234567.8, "1,234,568"),
        (np.nan, ""),
        (pd.NA, ""),
        (np.True_, "yes"),
        (-np.inf, "-inf"),
        (["a", 2], "a, 2"),
    ],
)
def test_format_cell(value, text):
    assert format_cell(value) == text


def test_a_section_appears_only_with_its_table():
    selection = make_example_selection()
    profile = ReportContent(
        "Profile", tables={"scores": selection.summary.rename(columns={"score": "adjusted_mutual_info"})}
    )
    assert [(section.title, len(section.images)) for section in build_sections(profile)] == [("Ranking", 1)]


@pytest.mark.parametrize("rows", [0, 2])
def test_headline_of_an_empty_selection(rows):
    summary = make_example_selection().summary.tail(rows)
    assert f"Kept none of {rows} features" in render_page(ReportContent("Noise", summary))


def test_large_profile_is_truncated_and_states_its_row_count():
    scores = pd.DataFrame(np.random.default_rng(0).random((100_000, 24))).add_prefix("score ")
    page = render_page(
        ReportContent("Words", tables={"scores": scores.rename(index=lambda row: f"word {row}")})
    )
    assert len(page.encode()) < 5_000_000
    assert "of 100,000 rows" in page


def test_notebook_table_escapes_html():
    html = render_notebook_table("<b>", pd.DataFrame({"<i>": ["<script>"]}, ["<img>"]), ["<u>"])
    assert all(
        f"<{tag}>" not in html and f"&lt;{tag}&gt;" in html for tag in ("b", "i", "script", "img", "u")
    )


def test_dropped_group_keeps_the_explanation_that_its_reasons_share():
    reasons = ["irrelevant: not significant (p = 0.4)", "irrelevant: not significant (p = 0.7)"]
    (group,) = group_dropped_features(pd.DataFrame({"selected": False, "reason": reasons}, ["a", "b"]))
    assert (group.reason, group.details) == ("irrelevant", ": not significant")
