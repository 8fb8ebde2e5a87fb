"""The commands on a full disk, under SIGTERM, on a terminal, and without POSIX."""

import json
import os
import pty
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest

from manyclass import ManyClassError, Model
from manyclass.cli.outputs import warn_of_little_room
from manyclass_core.data.synthetic import demo_rows
from tests.core.known_answers import model_of
from tests.rig.rig import TOKEN, until

COMMAND = [sys.executable, "-m", "manyclass"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setenv("MANYCLASS_TOKEN", TOKEN)
    model_of("ab").save("model")
    write_rows(classes=50, rows=500, width=32)
    np.save("row.npy", [[1.0, 0.0]])


def write_rows(**sizes):
    rows, _ = demo_rows(**sizes, test_rows=1)
    np.savez("rows.npz", X=rows.features, y=rows.labels.codes.values)


def files():
    return sorted(path.name for path in Path().iterdir())


def run(*arguments, **options):
    return subprocess.run([*COMMAND, *arguments], **PIPES | options)


def started(rig, *arguments, command=COMMAND, **options):
    process = rig.enter_context(subprocess.Popen([*command, *arguments], **PIPES | options))
    rig.callback(process.kill)
    return process


def with_room_for(size):
    """As on a full disk, writing fails past this size."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_a_full_disk_is_named_before_training():
    ended = run("train", "rows.npz", "--out", "new", preexec_fn=with_room_for(0))
    assert (ended.returncode, ended.stderr) == (2, "manyclass: cannot write new: File too large\n")


def test_a_disk_too_small_for_the_model_is_named_as_soon_as_its_size_is_known(capsys):
    warn_of_little_room(1000, [Path.cwd()])
    assert capsys.readouterr().err == ""
    warn_of_little_room(2 * shutil.disk_usage(".").total, [Path.cwd()])
    assert f"{Path.cwd()} has only" in capsys.readouterr().err


def test_a_local_model_that_finds_no_room_is_kept(rig):
    training = started(rig, "train", "rows.npz", "--out", "new")
    client = psutil.Process(training.pid)
    until(client.children)  # which keep their room
    client.rlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    *_, kept, error = training.communicate()[1].splitlines()
    assert (training.returncode, error) == (1, "manyclass: cannot write new: File too large")
    assert len(Model.load(kept.removeprefix("The model is kept as ")).classes) == 50
    assert files() == ["model", "row.npy", "rows.npz"]


def test_a_remote_model_that_finds_no_room_can_be_downloaded(rig):
    rig.server()
    rig.worker("only")
    arguments = "train", "rows.npz", "--out", "new", "--server", rig.address
    ended = run(*arguments, preexec_fn=with_room_for(2000))
    (status,) = rig.client().runs()
    assert f"manyclass download {status.id} --out" in ended.stderr and status.has_model


def test_predictions_that_find_no_room_name_their_file_and_leave_none():
    np.save("row.npy", np.ones((500, 2)))
    ended = run("predict", "model", "row.npy", "--out", "new", preexec_fn=with_room_for(2000))
    assert (ended.returncode, ended.stderr) == (1, "manyclass: cannot write new: File too large\n")
    assert files() == ["model", "row.npy", "rows.npz"]


def test_sigterm_to_every_process_of_a_job_keeps_the_best_model_so_far(rig):
    write_rows(classes=5000, rows=50_000, width=64)
    training = started(rig, "train", "rows.npz", "--out", "new", "--workers", "1", "--json")
    next(line for line in training.stderr if "top-1" in line)
    client = psutil.Process(training.pid)
    children = client.children(recursive=True)
    for process in (client, *children):
        process.terminate()
    next(line for line in training.stderr if "Stopping" in line)
    training.terminate()  # as `timeout` does
    output, _ = training.communicate()
    assert (training.returncode, json.loads(output)["state"]) == (130, "cancelled")
    assert len(Model.load("new").classes) == 5000
    assert not any(child.is_running() for child in children)
    assert not any(Path(os.environ["TMPDIR"]).iterdir())


def test_sigterm_to_predict_leaves_no_draft(rig):
    predicting = started(rig, "predict", "model", "--out", "new", stdin=subprocess.PIPE)
    until(lambda: len(files()) > 3)
    predicting.send_signal(signal.SIGTERM)
    assert predicting.wait(30) == 130
    assert files() == ["model", "row.npy", "rows.npz"]


def test_a_model_that_is_copied_over_answers_as_before(rig):
    predicting = started(rig, "predict", "model", "--out", "new", stdin=subprocess.PIPE)
    until(lambda: len(files()) > 3)  # The model has been loaded.
    replace(model := model_of("ab"), weights=-model.weights).save("other")
    shutil.copyfile("other", "model")
    predicting.communicate("[1, 0]\n")
    assert json.loads(Path("new").read_text())["labels"] == ["a", "b"]


def test_a_damaged_model_is_refused_with_status_2():
    content = bytearray(Path("model").read_bytes())
    content[content.index(Model.load("model").weights.tobytes())] ^= 1
    Path("model").write_bytes(content)
    ended = run("predict", "model", "row.npy")
    assert (ended.returncode, ended.stdout) == (2, "") and "model: damaged" in ended.stderr


def on_a_terminal(*arguments):
    screen, terminal = pty.openpty()
    run(*arguments, stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as file, suppress(OSError):
        while more := file.read(4096):
            shown += more
    return shown.decode().replace("\r\n", "\n")


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("predict model row.npy --out-format csv", r"é\x1b[2J\x07\x9b,"),
        ("predict model row.npy", r"\u001b[2J\u0007\u009b"),
        ("predict model row.npy --out-format parquet", "not for a terminal"),
        ("inspect model", r"é\x1b[2J\x07\x9b"),
        ("predict model absent\x1b[2J", r"absent\x1b[2J"),
    ],
)
def test_a_terminal_is_sent_no_control_codes(arguments, shown):
    model_of(["é\x1b[2J\x07\x9b", "b"]).save("model")
    text = on_a_terminal(*arguments.split())
    assert shown in text and text.replace("\n", "").isprintable()


def test_a_file_gets_labels_as_they_are():
    model_of(["\x1b[2J\x07", "b"]).save("model")
    assert "\n\x1b[2J\x07," in run("predict", "model", "row.npy", "--out-format", "csv").stdout


# Other people's modules choose by the platform's name, so they keep what Linux has.
WITHOUT_POSIX = """
import builtins, importlib, types

LACKING = {
    "os": "fork killpg sched_getaffinity getuid O_DIRECTORY pread pwrite posix_fallocate sysconf",
    "signal": "SIGKILL SIGBUS SIGHUP SIGUSR1 SIGPIPE SIGALRM pthread_sigmask",
    "mmap": "MAP_SHARED MAP_PRIVATE PROT_READ MADV_DONTNEED",
    "socket": "AF_UNIX SO_REUSEPORT",
}
poorer, usual = {}, builtins.__import__
for name, lacking in LACKING.items():
    poorer[name] = types.ModuleType(name)
    members = vars(importlib.import_module(name))
    vars(poorer[name]).update({key: members[key] for key in members.keys() - lacking.split()})

def importing(name, globals=None, *rest, **named):
    if (globals or {}).get("__name__", "").startswith("manyclass"):
        if name in ("fcntl", "resource", "pwd", "grp", "termios", "pty"):
            raise ModuleNotFoundError(name)
        if name in poorer:
            return poorer[name]
    return usual(name, globals, *rest, **named)

builtins.__import__ = importing
from manyclass import Client, Model
from manyclass.cli.main import main
main()
"""


def test_the_remote_client_and_a_model_need_nothing_of_posix(rig):
    def without_posix(*arguments):
        return started(rig, *arguments, command=[sys.executable, "-c", WITHOUT_POSIX])

    rig.server()
    rig.worker("only")
    serving = without_posix("serve", "model", "--http", "127.0.0.1:0")
    local = without_posix("train", "rows.npz", "--out", "new")
    assert "use a server" in local.communicate()[1] and local.returncode == 2
    for arguments in (
        ("train", "rows.npz", "--out", "new", "--report", "report", "--server", rig.address),
        ("predict", "new", "rows.npz", "--out", "predictions"),
    ):
        process = without_posix(*arguments)
        errors = process.communicate()[1]
        assert process.returncode == 0, errors
    assert len(Path("predictions").read_text().splitlines()) == 500
    url, headers = serving.stdout.readline().split()[1], {"Authorization": f"Bearer {TOKEN}"}
    answer = httpx.post(url, json={"rows": [[1, 0]]}, headers=headers, trust_env=False)
    assert answer.json()["predictions"][0]["labels"] == ["a", "b"]


def test_a_damaged_upload_fails_its_run(rig):
    rig.server()
    run = rig.client().train("rows.npz", shards=1)
    (upload,) = (rig.state / "runs" / run.id / "uploads").iterdir()
    content = bytearray(upload.read_bytes())
    content[len(content) // 2] ^= 1
    upload.write_bytes(content)
    rig.worker("only")
    with pytest.raises(ManyClassError, match=f"{upload.name}: damaged"):
        run.wait()
