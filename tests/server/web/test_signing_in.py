"""Tokens in a real browser: what is stored, and what is not."""

from playwright.sync_api import expect

from manyclass_server.web.link import read_token
from tests.rig import toy
from tests.rig.rig import TOKEN
from tests.server.web.long_run import record_long_run


def stored(page):
    return page.evaluate("[localStorage, sessionStorage].flatMap(Object.values)")


def test_a_token_or_a_whole_link_is_pasted_and_only_the_read_token_is_kept(rig, page):
    rig.server()
    older = rig.client().run(record_long_run(rig.store, 1, id="older"))
    record_long_run(rig.store, 1, id="newer")
    page.goto(f"{rig.url}/#token=stale")
    expect(page.locator("#refusal")).to_contain_text("does not accept")
    page.fill("#token", "wrong")
    page.press("#token", "Enter")
    expect(page.locator("#refusal")).to_contain_text("not this server's token")
    for typed, run in (TOKEN, "newer"), (f"Dashboard: {rig.client().link(older)}", "older"):
        page.fill("#token", typed)
        page.press("#token", "Enter")
        expect(page.locator(".facts")).to_contain_text(run)
        assert stored(page) == [read_token(TOKEN)]
        page.reload()
        page.click("#sign-out")
        expect(page.locator("#sign-in")).to_be_visible()
        assert stored(page) == []


def test_the_servers_own_token_is_not_kept_from_a_link_or_an_earlier_page(rig, page):
    rig.server()
    page.goto(f"{rig.url}/#token={TOKEN}")
    for _ in range(2):
        expect(page.get_by_text("No runs yet")).to_be_visible()
        assert stored(page) == [read_token(TOKEN)]
        page.evaluate("token => localStorage.setItem('manyclass token', token)", TOKEN)
        page.reload()


def test_a_link_with_a_wrong_token_signs_nobody_out(rig, page):
    rig.server()
    page.goto(rig.client().link())
    expect(page.locator("#connection")).to_contain_text("Live")
    other = page.context.new_page()
    other.goto(f"{rig.url}/#token=wrong")
    expect(other.get_by_text("does not accept the token in that link")).to_be_visible()
    record_long_run(rig.store, 1)
    for tab in (page, other):
        expect(tab.locator("#heading h1")).to_have_text("made up")
    assert (stored(page), other.url) == ([read_token(TOKEN)], f"{rig.url}/")


def test_with_the_server_gone_the_title_says_so_and_signing_out_works(rig, page):
    rig.server()
    page.goto(rig.client().link(toy.train(rig.client(), name="mine")))
    expect(page).to_have_title("waiting · mine · manyclass")
    rig.running.close()
    expect(page).to_have_title("Disconnected · mine · manyclass")
    page.click("#sign-out")
    expect(page.locator("#sign-in")).to_be_visible()
    assert stored(page) == []


def test_downloading_asks_for_the_servers_token_each_time(rig, page):
    rig.server()
    rig.worker("only")
    toy.train(rig.client()).wait()
    page.goto(rig.client().link())
    page.click("#download")
    for token, refusal in ("wrong", "not this server's token"), (read_token(TOKEN), "only watches"):
        page.fill("#own-token", token)
        page.press("#own-token", "Enter")
        expect(page.locator("#download-fault")).to_contain_text(refusal)
    page.fill("#own-token", TOKEN)
    with page.expect_download():
        page.press("#own-token", "Enter")
    expect(page.locator("#download")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#own-token")).to_be_focused()
    expect(page.locator("#own-token")).to_have_value("")
    assert stored(page) == [read_token(TOKEN)]
