from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

from sparkfs import SelectorModel
from sparkfs.selectors.selection import Selection
from tests.report.browser import launch_chromium
from tests.report.example import make_example_selection

HOSTILE_NAMES = [
    "</script><script>document.title='ran'</script>",
    '"><img src=x>',
    "$\\frac{$",
    "年齢\x01",
    "=1+1",
]


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as instance:
        yield instance


@contextmanager
def open_report(browser, selection, path):
    """Open a selection's report, and assert on exit that it made no request and logged no error."""
    SelectorModel(selection).report(path)
    page = browser.new_page(offline=True)
    requests = []
    errors = []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(path.as_uri())
    page.locator(".data:not(.ready)").first.wait_for(state="detached")
    yield page
    assert ([url for url in requests if not url.startswith("data:")], errors) == ([path.as_uri()], [])
    page.close()


def get_row_names(table):
    return table.locator("tbody td:first-child").all_text_contents()


def test_page_sorts_filters_and_escapes_names(browser, tmp_path):
    with open_report(browser, make_example_selection(HOSTILE_NAMES), tmp_path / "report.html") as page:
        assert page.locator("h2").all_text_contents() == [
            *("Warnings", "Kept 5", "Dropped 35", "Ranking", "How many features"),
            *("Redundancy", "Interactions", "Bins", "Drift", "Steps", "Repeat this run"),
        ]
        ranking = page.locator("#section-1 .data")
        assert set(HOSTILE_NAMES) <= set(get_row_names(ranking))
        assert (page.title(), page.locator("script").count()) == ("Feature selection for churned", 1)
        assert page.locator("img").evaluate_all("images => images.map(i => i.naturalWidth > 0)") == [True] * 5
        assert "0.012345678" in page.inner_text("#run")

        ranking.get_by_role("button", name="score").click()
        assert get_row_names(ranking)[:2] == ["sensor_24", "sensor_23"]
        ranking.get_by_role("button", name="score").click()
        assert get_row_names(ranking)[0] == "tenure"
        for _ in range(2):
            ranking.get_by_role("button", name="Next").click()
        assert sorted(get_row_names(ranking)[-2:]) == ["country", "customer_id"]
        ranking.get_by_label("Filter rows").fill("REDUNDANT")
        assert get_row_names(ranking) == ["tenure_months", "plan_price", "salary"]


def test_100_000_features_fit_the_size_limit_and_are_searchable(browser, tmp_path):
    rank = np.arange(1, 100_001)
    scores = np.random.default_rng(0).random(100_000)
    summary = pd.DataFrame(
        {
            "selected": rank <= 5000,
            "rank": rank,
            "score": scores,
            "reason": [f"irrelevant: p = {p:.2f}" for p in scores],
        },
        index=pd.Index([f"word {n}" for n in rank], name="feature"),
    )
    with open_report(browser, Selection([], summary=summary), tmp_path / "report.html") as page:
        assert (tmp_path / "report.html").stat().st_size < 5_000_000
        assert page.locator("tr").count() < 100
        page.locator("#section-1 input").fill("word 100000")
        assert get_row_names(page.locator("#section-1")) == ["word 100000"]
