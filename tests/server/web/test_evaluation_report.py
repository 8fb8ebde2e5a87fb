"""The page of `evaluate --report`, in the dashboard's browser."""

import pytest
from playwright.sync_api import expect

import manyclass
from tests.core.fitting import fit
from tests.server.web.browser import fits

HOSTILE = "</script><img src=x onerror=alert(1)>$data" + "w" * 80


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Half of each class's rows are another's, and the report has room for 40 errors."""
    names = [HOSTILE, *(f"class {n}" for n in range(29, 0, -1))]
    texts = [f"{name} thing{n}" for n, name in enumerate(names)]
    model = fit(texts * 3, names * 3).best
    path = tmp_path_factory.mktemp("report") / "report.html"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("manyclass_core.scoring.report.page.MOST_ROWS", 40)
        manyclass.evaluate(model, (texts + texts[1:] + texts[:1]) * 2, names * 4, report=path)
    return path.as_uri()


def test_it_fits_a_phone_fetches_nothing_and_shows_text_as_text(page, report):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(report)
    expect(page.locator("dd").first).to_have_text("50.0%")
    expect(page.get_by_role("img")).to_have_count(2)
    expect(page.locator("#errors p")).to_have_text("20 of 40. This report holds 40 of all 60.")
    page.get_by_label("Find a class").fill("<IMG")
    expect(page.locator("#classes tbody td").first).to_have_text(HOSTILE)
    expect(page.locator("#confusions tbody tr")).to_have_count(2)
    expect(page.locator("#errors tbody")).to_contain_text(f"{HOSTILE} thing0")
    assert fits(page)
    assert asked == [report]


def test_the_keyboard_reaches_the_numbers_the_search_and_further_rows(page, report):
    page.goto(report)
    rows = page.locator("#classes tbody tr")
    expect(rows).to_have_count(20)
    for key in ("Tab", "Tab", "Enter", "Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("details[open] tr").last).to_contain_text("100.0%50.0%")
    expect(rows).to_have_count(30)
    page.keyboard.press("Shift+Tab")
    page.keyboard.type("class 2")
    expect(rows).to_have_count(11)
    expect(rows.first.locator("td")).to_have_text(["class 2", "3", "4", "2", "50.0%", "4", "50.0%"])
