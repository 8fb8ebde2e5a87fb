"""State folders as the first release left them. Never make them anew: every release must open them.

`dense` holds a finished run, one under way on uploaded rows, and a queued one that continues the
first's model. `continuing` holds such a run under way, and `network` a PyTorch run in the middle of
a stage. `runs.json` says what that release's server knew of each when it stopped.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from manyclass import Model
from manyclass_server.runs.checkpoint import Checkpoint

FOLDER = Path(__file__).with_name("format_1")
RUNS = json.loads((FOLDER / "runs.json").read_text())


def rows(classes):
    """New rows from the distribution that the dense runs train on."""
    centres, shapes = 1.5 * np.random.default_rng(0).normal(size=(40, 2, 8)).transpose(1, 0, 2)
    random = np.random.default_rng(7)
    y = random.choice(classes, 1000)
    noise = random.exponential(size=(1000, 8)) ** 1.5
    return centres[y] / 2 + 0.6 * noise * np.exp(shapes[y] / 2) * np.sign(shapes[y]), y


def top1(model, classes):
    X, y = rows(classes)
    return np.mean(model.top_k(X, 1)[0][:, 0] == y)


def opened(rig, folder):
    shutil.copytree(FOLDER / folder, rig.state)
    rig.server()
    return rig.client(patience=10)


@pytest.mark.parametrize("folder", RUNS)
def test_an_old_folder_has_all_its_records(rig, folder):
    client = opened(rig, folder)
    assert [status.name for status in client.runs()] == list(RUNS[folder])[::-1]
    for name, then in RUNS[folder].items():
        run = client.run(then["id"])
        assert run.status().ended == (name == "finished")
        assert [record.task for record in run.rounds()] == then["rounds"]
        assert [event.text for event in run.events()][: len(then["events"])] == then["events"]


def test_a_finished_run_still_gives_its_model(rig):
    then = RUNS["dense"]["finished"]
    run = opened(rig, "dense").run(then["id"])
    status, model = run.status(), run.result()
    assert (status.state, status.round, status.rows) == ("succeeded", then["round"], 1200)
    assert [reached.name for reached in status.milestones] == ["closed form", "projected stages"]
    stored = Model.load(FOLDER / "dense/runs" / run.id / "model.safetensors")
    assert np.array_equal(model.weights, stored.weights) and top1(model, 6) > 0.9


@pytest.mark.parametrize(
    ("folder", "name", "seed", "classes", "least"),
    [
        ("dense", "under way", 3, 10, 0.88),
        ("dense", "queued", 0, 9, 0.75),  # Only the model that it continues knows classes 0 to 2.
        ("continuing", "continuing", 0, 8, 0.88),
    ],
)
def test_an_unfinished_run_finishes(rig, folder, name, seed, classes, least):
    run = opened(rig, folder).run(RUNS[folder][name]["id"])
    rig.worker("only")
    model = run.result()
    assert (run.status().state, run.status().settings["seed"]) == ("succeeded", seed)
    then, restarted = RUNS[folder][name], "starting it again" in rig.events(run.status())
    assert restarted == (name != "queued")
    assert [record.task for record in run.rounds()][: then["round"]] == then["rounds"][
        : then["round"]
    ]
    assert sorted(model.classes) == list(range(classes)) and top1(model, classes) > least


def test_a_pytorch_run_resumes_where_it_was(rig):
    pytest.importorskip("torch", reason="the torch extra is not installed")
    from tests.server.format_1 import script

    client, then, steps = opened(rig, "network"), RUNS["network"]["network"], []
    status = script.train(client, lambda: steps.append(None))
    assert (status.id, status.state) == (then["id"], "succeeded")
    restarts = [event for event in rig.store.events(status.id) if "restarted" in event.text]
    assert [event.round for event in restarts] == [then["round"]]
    assert len(steps) < 0.9 * script.SHARDS * script.PASSES * script.BATCHES
    now = client.run(status.id).result().to_arrays()
    # What the first release made of this folder, and of the same run when nothing stopped it. Its
    # head drew other classes, which moves a weight by 0.02 and may change which stage is the best.
    for name in ("resumed", "undisturbed"):
        for key, array in Model.load(FOLDER / f"{name}.safetensors").to_arrays().items():
            if key.endswith(("weights", "weight", "bias")):
                assert now[key] == pytest.approx(array, abs=0.04), (name, key)


def test_a_pytorch_checkpoint_keeps_every_array_and_its_place_in_the_stage():
    run = RUNS["network"]["network"]["id"]
    folder = FOLDER / "network/runs" / run / "checkpoint"
    text, files = json.loads(load_file(folder / "manifest.safetensors")["json"].tobytes())
    notes, state = json.loads(text)["notes"], Checkpoint(folder, run).read().next.state
    assert (state.stages.done, state.stages.rounds_left) == (notes["passes"], notes["rounds_left"])
    for name in state.description.shapes:
        file = files[f"board.{name}"]
        assert np.array_equal(state.arrays[name], load_file(folder / file)[file])
