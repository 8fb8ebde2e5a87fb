"""Time and memory of `manyclass train` as rows and classes grow. Linux only.

    python -m benchmarks.large_data                  # on synthetic rows; needs 7 GB in TMPDIR
    python -m benchmarks.large_data 10000000         # on so many classes of 3 rows; needs 14 GB
    python -m benchmarks.large_data FILE [FLAG ...]  # on this file

Memory is each process's anonymous and shared resident set, sampled 20 times a second. Pages of
mapped files are left out, since the system takes them back when it needs to.
"""

import re
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from manyclass import Model
from manyclass_core.numerics.arrays import blocks

WIDTH, ROWS, CLASSES = 256, 600_000, 2_000


def write_rows(folder: Path, rows: int, classes: int, width: int = WIDTH) -> list[object]:
    """Classes that differ in spread, so that stages pay. Returns the arguments that read them."""
    random = np.random.default_rng(0)
    centres, lines = random.standard_normal((2, classes, width), np.float32) / (0.875 * width**0.5)
    labels = random.integers(classes, size=rows)
    features = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float32, (rows, width))
    for block in blocks(rows, 4096):
        own = labels[block]
        reach = random.standard_exponential((len(own), 1), np.float32)
        features[block] = (
            1.5 * random.random((len(own), width), np.float32) + centres[own] + reach * lines[own]
        )
    features.flush()
    np.save(folder / "y.npy", labels)
    return [folder / "X.npy", "--labels", folder / "y.npy"]


def write_identities(folder: Path, classes: int, width: int = 128, each: int = 3) -> list[object]:
    """In float16. A class's rows lie far apart in the file, and not all in one shard."""
    random, shape = np.random.default_rng(0), (each * classes, width)
    features = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float16, shape)
    labels = np.empty(len(features), np.int64)
    for block in blocks(classes, 8192):
        centres = random.standard_normal((block.stop - block.start, width), np.float32)
        for first in range(0, len(features), classes):
            order, rows = (
                random.permutation(len(centres)),
                slice(first + block.start, first + block.stop),
            )
            features[rows] = centres[order] + 4 * (random.random(centres.shape, np.float32) - 0.5)
            labels[rows] = block.start + order
    features.flush()
    np.save(folder / "y.npy", labels)
    return [folder / "X.npy", "--labels", folder / "y.npy"]


def resident(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status)))


def train(name: str, arguments: list[object], out: Path, cap: int = resource.RLIM_INFINITY) -> None:
    """`cap` limits each process's private memory, whether it is resident or not."""
    started, peaks = time.perf_counter(), np.zeros(3)
    command = psutil.Popen(
        [sys.executable, "-m", "manyclass", "train", *map(str, arguments), "--out", out],
        stdout=sys.stderr,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)),
    )
    while command.poll() is None:
        with suppress(psutil.Error, OSError):  # A process has just ended.
            family = sorted(command.children(recursive=True), key=lambda child: child.pid)
            sizes = [resident(process) for process in (command, *family)]
            # In the order of their start: the command, the keeper, the server and the workers.
            now = max(sizes[2:3], default=0), max(sizes[3:], default=0), sum(sizes)
            peaks = np.maximum(peaks, now)
        time.sleep(0.05)
    if command.returncode:
        sys.exit(f"{name}: the run failed")
    sizes = Path(str(arguments[0])).stat().st_size, out.stat().st_size, *peaks
    cells = name, f"{time.perf_counter() - started:.1f}", *(f"{size / 1e9:.2f}" for size in sizes)
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    print("| | Seconds | Data, GB | Model | Server | A worker | All processes |")
    print("| --- |" + " ---: |" * 6)
    with tempfile.TemporaryDirectory() as scratch:
        folder, out = Path(scratch), Path(scratch, "model.safetensors")
        if sys.argv[1:] and sys.argv[1].isdecimal():
            train(f"{int(sys.argv[1]):,} classes", write_identities(folder, int(sys.argv[1])), out)
            rows, labels = (np.load(folder / name, "r")[:1000] for name in ("X.npy", "y.npy"))
            right = Model.load(out, mapped=True).top_k(rows, 1)[0][:, 0] == labels
            print(f"The model is right on {right.mean():.1%} of its first 1,000 rows.")
            return
        if len(sys.argv) > 1:
            train(Path(sys.argv[1]).parent.name, list(sys.argv[1:]), out)
            return
        for rows, classes in ((ROWS, CLASSES), (ROWS, 10 * CLASSES), (10 * ROWS, CLASSES)):
            arguments, name = (
                write_rows(folder, rows, classes),
                f"{rows:,} rows, {classes:,} classes",
            )
            if rows == ROWS:
                train(name, arguments, out)
            else:
                cap = 4 * rows * WIDTH // 6
                train(f"{name}, each process capped at {cap / 1e9:.1f} GB", arguments, out, cap)


if __name__ == "__main__":
    main()
