import httpx
import pytest
from playwright.sync_api import expect

from tests.rig.rig import TOKEN, Rig
from tests.server.web.browser import CHROMIUM, chromium

expect.set_options(timeout=60_000)


@pytest.fixture
def rig(tmp_path):
    """Without the usual count of child processes, since Chromium's come and go by themselves."""
    with Rig(tmp_path) as rig:
        yield rig


@pytest.fixture
def http(rig):
    """A started server, and a client of its REST API that holds the token."""
    rig.server()
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with httpx.Client(base_url=rig.url, headers=headers, trust_env=False, timeout=30) as http:
        yield http


# Playwright runs an event loop in this thread, so it must not outlive the tests that use it.
@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("there is no chromium on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page that must not raise, open a dialog or break its content security policy."""
    complaints = []
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda note: "Policy" in note.text and complaints.append(note.text))
        yield page
    assert complaints == []
