"""Choosing among runs and comparing two, in a real browser."""

import re
from dataclasses import asdict

import pytest
from playwright.sync_api import expect

from manyclass_core.settings import Settings
from tests.rig import toy
from tests.server.web.browser import fits, plotted
from tests.server.web.long_run import record_long_run

PHONE = {"width": 360, "height": 700}
MARKUP = "<img src=x onerror=alert(1)>" + "long" * 40


@pytest.fixture
def two(rig):
    rig.server()
    for id, rounds, settings in ("a", 40, Settings()), ("b", 60, Settings(seed=7, time_limit=90)):
        facts = {"settings": asdict(settings), "has_model": True, "kept": "last", "name": MARKUP}
        record_long_run(rig.store, rounds, id=id, **facts)
    return rig.client()


def test_a_run_chosen_by_keyboard_keeps_the_focus_and_is_a_skip_away(two, page):
    page.goto(two.link(two.run("a")))
    link = page.locator("#runs a[href$='=b']")
    link.press("Enter")
    expect(link).to_have_attribute("aria-current", "page")
    expect(link).to_be_focused()
    for key in ("Tab", "Enter", "Tab"):
        page.keyboard.press(key)
    expect(page.locator("#download")).to_be_focused()


def test_a_long_queue_fits_a_phone_with_the_run_under_way_first(rig, page):
    rig.server()
    client = rig.client()
    first, *_ = [toy.train(client, shards=1) for _ in range(22)]
    page.set_viewport_size(PHONE)
    page.goto(client.link())
    expect(page.locator("#connection")).to_contain_text("21 queued")
    expect(page.locator("#runs a").first).to_have_attribute("href", f"#run={first.id}")
    expect(page.locator("#sign-out")).to_be_in_viewport(ratio=1)
    assert fits(page)


def test_runs_of_one_name_show_their_settings_and_time_on_a_phone_too(two, page):
    page.set_viewport_size(PHONE)
    page.goto(two.link())
    listed = ["1 shard, seed 7, time limit 90", "1 shard, default settings"]
    expect(page.locator("#runs .note:visible")).to_have_text(listed)
    expect(page.locator("#runs time:visible")).to_have_text([re.compile(r"\d:\d\d:\d\d")] * 2)
    expect(page.locator(".facts")).to_contain_text("seed 7, time limit 90")


def test_two_runs_are_laid_side_by_side_by_keyboard_on_a_phone(rig, two, page):
    def line(table, name):
        return page.locator(f"#pair-{table} tr", has_text=name).locator("td")

    page.set_viewport_size(PHONE)
    page.goto(two.link(two.run("a")))
    page.locator("#other:visible").press("ArrowDown")
    expect(page.locator("#pair-runs a")).to_have_text([MARKUP] * 2)
    expect(page.locator("#other")).to_be_focused()
    page.reload()
    expect(line("results", "top-1")).to_have_text(
        ["Validation top-1", "22.3%", "27.4%", "+5.1 points"]
    )
    expect(page.locator("#pair-results .better")).to_have_text(["+5.1 points", "−0.177"])
    expect(page.locator("#pair-results .worse")).to_have_text(["+6.7 s"])
    expect(page.locator("#pair-settings mark")).to_have_text(["0", "7", "default", "90"])
    expect(line("traffic", "Moved")).to_have_text(["Moved", "83.9 MB", "126 MB", "+41.9 MB"])
    for series, id in enumerate("ab"):
        losses = [record.train_loss for record in rig.store.rounds(id)]
        assert plotted(page, "pair-train", series)[1] == losses
    page.locator("#pair-top1").press("ArrowDown")
    expect(page.locator("#pair-top1 .readout")).to_contain_text("B: 22.3% round 40")
    assert fits(page)
    page.locator("#other").press("ArrowUp")
    expect(page.locator("#loss .series").first).to_be_visible()
    page.goto(f"{rig.url}/#run=a&with=gone")
    expect(page.locator("#empty")).to_contain_text("no run gone")
