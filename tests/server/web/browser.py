"""Headless Chromium, which may reach nothing but loopback and files."""

import shutil
from contextlib import contextmanager

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS) as browser,
    ):
        yield browser


def plotted(page, chart, series=0):
    """The x and y values of one of a chart's series, once it is drawn."""
    page.locator(f"#{chart} .series").nth(series).wait_for(state="attached")
    script = "(c, n) => [...'xy'].map(axis => c.figure.series[n].points.map(p => p[axis]))"
    return page.locator(f"#{chart}").evaluate(script, series)


def fits(page):
    """Whether nothing makes the page scroll sideways."""
    return page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
