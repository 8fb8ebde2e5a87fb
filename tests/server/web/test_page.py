"""The live page and the report, in a real browser."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from manyclass import Model
from manyclass_core.status import RunStatus, from_json
from manyclass_server.web.page import report
from tests.rig import toy
from tests.rig.rig import TOKEN, until
from tests.server.web.browser import fits, plotted
from tests.server.web.long_run import SPIKE, record_long_run

HOSTILE = "<script>alert(1)</script><!--<script> $head <img src=x onerror=alert(2)>"


def test_a_run_is_watched_from_waiting_to_its_end(rig, page):
    server = rig.server()
    client, requested = rig.client(), []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(client.link())
    expect(page.locator("#empty")).to_contain_text("No runs yet")
    assert page.url == f"{rig.url}/"

    run = toy.train(client, first_move=toy.begin_endless, name=HOSTILE)
    expect(page.locator("#notices")).to_contain_text("Waiting for a worker to join")
    expect(page.locator("#heading h1")).to_have_text(HOSTILE)

    rig.worker("<b>stays</b>")
    doomed = rig.worker_process("doomed")
    seen = len(plotted(page, "loss")[0])
    until(lambda: len(plotted(page, "loss")[0]) > seen)
    expect(page.locator("#workers tr", has_text="doomed")).to_contain_text(re.compile("work|idle"))
    until(lambda: "doomed" in run.rounds()[-1].workers)
    doomed.kill()
    expect(page.locator("#notices")).to_contain_text(re.compile("doomed was lost.*has carried on"))
    expect(page.locator("#workers tr", has_text="doomed")).to_contain_text("lost")
    expect(page.locator("#workers tr", has_text="<b>stays</b>")).to_contain_text("0–2")

    queued = toy.train(client)
    page.click(f"#runs a[href$='{queued.id}']")
    expect(page.locator("#notices")).to_contain_text("Queued behind 1 other run")
    run.cancel()
    expect(page.locator("#heading .badge")).to_have_text("succeeded")
    rounds = queued.rounds()
    assert plotted(page, "loss") == [[r.round for r in rounds], [r.train_loss for r in rounds]]
    assert plotted(page, "schedule") == [[1, 2, 3, 4], [4, 5, 6, 7]]
    page.click("#download")
    page.fill("#own-token", TOKEN)
    with page.expect_download() as download:
        page.press("#own-token", "Enter")
    assert np.array_equal(Model.load(download.value.path()).weights, toy.undisturbed(3))

    queued.delete()
    expect(page.locator("#empty")).to_contain_text("No such run")
    page.click("#runs a")
    expect(page.locator("#notices")).to_contain_text("The best model so far was kept")

    server.close()
    expect(page.locator("#offline")).to_contain_text("The server is not answering")
    rig.server(http=rig.url.removeprefix("http://"))
    expect(page.locator("#connection")).to_contain_text("Live")
    assert plotted(page, "loss")[0] == [record.round for record in run.rounds()]
    assert all(url.startswith(rig.url) and "token=" not in url for url in requested)


def test_a_long_run_is_drawn_whole_with_its_spike_and_fits_a_phone(rig, page):
    rig.server()
    record_long_run(rig.store, 2100)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(rig.client().link())
    rounds, losses = plotted(page, "loss")
    assert (rounds[0], rounds[-1], max(losses)) == (1, 2100, SPIKE) and len(rounds) <= 1002
    assert plotted(page, "top1")[0] == [1, *range(10, 2101, 10)]
    expect(page.locator("#workers tbody td")).to_have_text(
        ["worker-0", "0", "6,000", "5 min 50 s", "3 min 53 s", "1 min 57 s", ""]
    )
    assert fits(page)
    expect(page.locator("#loss .left")).to_have_text(["2", "5", "10", "20", "50", "100"])


def test_a_point_lies_where_its_axes_say_and_is_read_by_pointer_or_keys(rig, page):
    def middle(locator):
        while not (box := locator.bounding_box()):  # A redrawn chart replaces its elements.
            pass
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    rig.server()
    record_long_run(rig.store, 100)
    page.goto(rig.client().link())
    chart, readout = page.locator("#top1"), page.locator("#top1 .readout")
    x, _ = middle(chart.locator(".below", has_text=re.compile("^60$")))
    low, high = (middle(chart.locator(".left", has_text=tick))[1] for tick in ("20%", "30%"))
    y = low + (high - low) * (60 / 219 - 0.2) / 0.1
    assert middle(chart.locator("circle").nth(6)) == pytest.approx((x, y), abs=1.5)
    page.mouse.move(x + 3, y - 3)
    expect(readout).to_have_text("top-1 27.4% round 60, stage 2, 20.0 s")
    page.mouse.move(0, 0)
    expect(readout).to_be_empty()
    page.focus("#loss")
    for key, words in [
        ("Home", "training 6.000 round 1,"),
        ("ArrowRight", "training 5.636 round 2,"),
        ("ArrowDown", "validation 6.333 round 1,"),
        ("End", "validation 3.275 round 100,"),
    ]:
        page.keyboard.press(key)
        expect(page.locator("#loss .readout")).to_contain_text(words)


def test_a_restart_has_one_round_number_and_is_no_fault_of_a_run_that_had_not_begun(rig, page):
    rig.server()
    worker, client = rig.worker("only"), rig.client()
    begun, queued = toy.train(client, first_move=toy.begin_endless), toy.train(client)
    until(lambda: begun.status().round > 4)
    worker.stop()
    rig.running.close()
    rig.server()
    (restart,) = until(lambda: [e for e in rig.store.events(begun.id) if "restarted" in e.text])
    page.goto(rig.client().link())
    notice = page.locator("#notices .fault")
    expect(notice).to_contain_text(re.compile(rf"^\D*restarted\D*In round {restart.round + 1}\b"))
    rig.client().run(begun.id).cancel()
    expect(page.locator("h1:visible")).to_contain_text(queued.id)
    until(lambda: rig.store.run(queued.id).phase == "projected")
    expect(page.locator("#notices p")).to_have_text([re.compile("Waiting for a worker")])
    assert rig.events(queued) == ""


def test_a_run_that_ends_with_no_model_says_so(rig, page):
    rig.server()
    run = toy.train(rig.client())
    run.cancel()
    page.goto(rig.client().link(run))
    expect(page.locator("#notices")).to_contain_text(re.compile("Cancelled.*No model was kept."))


def test_an_embedded_run_prints_its_link_and_leaves_a_report(rig, page, tmp_path):
    data, saved = tmp_path / "rows.npz", tmp_path / "report.html"
    np.savez(data, X=toy.ROWS.features, y=toy.ROWS.labels.codes.values % 20)
    flags = "--out", tmp_path / "model", "--report", saved, "--name", HOSTILE, "--json"
    training = rig.process("train", data, *flags, stderr=subprocess.PIPE)
    said = training.communicate()
    assert training.returncode == 0, said
    run = from_json(RunStatus, said[0])
    assert re.search(rf"Dashboard: http://127.0.0.1:\d+/#run={run.id}&token=\w+", said[1])

    page.context.set_offline(True)
    page.goto(saved.as_uri())
    expect(page.locator("#heading h1")).to_have_text(HOSTILE)
    kept = next(milestone.score for milestone in run.milestones if milestone.name == run.kept)
    expect(page.locator(".figure").nth(1)).to_have_text(f"{kept.log_loss:.3f}")
    assert kept.log_loss in plotted(page, "loss", 1)[1]
    expect(page.locator("#traffic dd").nth(2)).to_have_text(str(run.communication.pushes))
    assert re.search(r"token=(\w+)", said[1])[1] not in saved.read_text()


def test_a_report_of_a_run_under_way_compares_its_traffic_and_loses_no_worker(rig, page, tmp_path):
    rig.server()
    run = record_long_run(rig.store, 100, workers=2, model_bytes=5_000_000)
    status = replace(rig.store.run(run), state="running")
    (tmp_path / "report.html").write_text(report(status, rig.store.rounds(run), []), "utf-8")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("#workers .named")).to_have_text(["worker-0", "worker-1"])
    # 2 × 100 MiB moved, against 2 × 2 shards × 2,000 steps × 5 MB.
    expect(page.locator(".amount b")).to_have_text(["210 MB", "40 GB"])
    expect(page.locator(".amount .tag")).to_have_text(["measured", "computed"])
    expect(page.locator("#figures")).to_contain_text("191× less")
