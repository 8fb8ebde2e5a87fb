"""What a command costs before and after its work: `python -m benchmarks.startup [DATA...]`."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from manyclass_core.data.synthetic import demo_rows

REPEATS = 3


def timed(*arguments: object, **environment: str) -> tuple[float, str]:
    command = [sys.executable, "-m", "manyclass", *map(str, arguments)]
    began = time.perf_counter()
    output = subprocess.check_output(
        command, env=os.environ | environment, stderr=subprocess.DEVNULL, text=True
    )
    return time.perf_counter() - began, output


def train(data: Path, out: Path, **environment: str) -> tuple[float, float]:
    """The seconds of the whole command, and those of them outside the run."""
    seconds, output = timed("train", data, "--out", out, "--json", **environment)
    return seconds, seconds - json.loads(output)["seconds"]


def small_files(folder: Path) -> list[Path]:
    rows, _ = demo_rows(classes=50, rows=1000, width=64, test_rows=1)
    assert rows.labels is not None
    labels, random = rows.labels.codes.values, np.random.default_rng(0)
    np.savez(folder / "dense.npz", X=rows.features, y=labels)
    with (folder / "text.txt").open("w") as file:
        for label in labels:
            words = (f"word{word}" for word in 3 * label + random.integers(20, size=8))
            print(f"__label__{label}", *words, file=file)
    return [folder / "dense.npz", folder / "text.txt"]


def show(name: str, *seconds: float) -> None:
    print(f"| {name} | {' | '.join(f'{value:.2f}' for value in seconds)} |", flush=True)


def main() -> None:
    print("| Command | Seconds | Outside the run |\n| --- | --- | --- |")
    show("`--help`", statistics.median(timed("--help")[0] for _ in range(REPEATS)))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        out = folder / "model"
        for data in small_files(folder):
            cache = {"NUMBA_CACHE_DIR": str(folder / f"{data.stem}-cache")}
            show(f"`train`, 1,000 {data.stem} rows, first use", *train(data, out, **cache))
            repeats = [train(data, out, **cache) for _ in range(REPEATS)]
            show(f"`train`, 1,000 {data.stem} rows", *np.median(repeats, axis=0))
        for data in map(Path, sys.argv[1:]):
            repeats = [train(data, out) for _ in range(REPEATS)]
            show(f"`train`, {data.parent.name}", *np.median(repeats, axis=0))


if __name__ == "__main__":
    main()
