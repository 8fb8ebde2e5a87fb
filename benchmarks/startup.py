"""What a command costs before and after its work.

    python -m benchmarks.startup [--against PYTHON] [--repeats 7] [--first-use] [DATA...]

`--against` names the interpreter of another installation, whose runs alternate with this one's.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from manyclass_core.data.synthetic import demo_rows


def timed(python: str, arguments: list[str], cold: bool = False) -> tuple[float, float]:
    """The seconds of the whole command, and those of them outside its run, if it has one."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | ({"NUMBA_CACHE_DIR": cache} if cold else {})
        began = time.perf_counter()
        command = [python, "-m", "manyclass", *arguments]
        output = subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL)
        seconds = time.perf_counter() - began
    return seconds, seconds - (json.loads(output)["seconds"] if "--json" in arguments else 0)


def write_files(folder: Path) -> None:
    for name, classes, count in (("many", 1000, 5000), ("dense", 50, 1000)):
        rows, _ = demo_rows(classes=classes, rows=count, width=64, test_rows=1)
        labels = rows.labels.codes.values
        np.savez(folder / f"{name}.npz", X=rows.features, y=labels)
    np.save(folder / "row.npy", rows.features[:1])
    random = np.random.default_rng(0)
    with (folder / "text.txt").open("w") as file:
        for label in labels:
            words = (f"word{word}" for word in 3 * label + random.integers(20, size=8))
            print(f"__label__{label}", *words, file=file)


def commands(python: str, folder: Path, more: list[Path]) -> dict[str, list[str]]:
    """Each installation predicts with a model that it has trained."""
    write_files(folder)
    model, out = str(folder / "many"), ["--out", str(folder / "model"), "--json"]
    timed(python, ["train", str(folder / "many.npz"), "--out", model])
    return {
        "`--help`": ["--help"],
        "`predict`, one row, 1,000 classes": ["predict", model, str(folder / "row.npy")],
        "`train`, 1,000 dense rows": ["train", str(folder / "dense.npz"), *out],
        "`train`, 1,000 texts": ["train", str(folder / "text.txt"), *out],
        **{f"`train`, {data.parent.name}": ["train", str(data), *out] for data in more},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", type=Path)
    parser.add_argument("--against", metavar="PYTHON")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--first-use", action="store_true", help="with no compiled kernels")
    flags = parser.parse_args()
    pythons = [sys.executable, *filter(None, [flags.against])]
    print(
        f"| Seconds (outside the run) | {' | '.join(pythons)} |\n| --- |{' ---: |' * len(pythons)}"
    )
    with tempfile.TemporaryDirectory() as folder:
        each = [commands(one, Path(tempfile.mkdtemp(dir=folder)), flags.data) for one in pythons]
        for name in each[0]:
            runs = [(one, own[name]) for one, own in zip(pythons, each, strict=True)]
            seconds = [[timed(*run, flags.first_use) for run in runs] for _ in range(flags.repeats)]
            medians = ("{:.2f} ({:.2f})".format(*own) for own in np.median(seconds, axis=0))
            print(f"| {name} | {' | '.join(medians)} |", flush=True)


if __name__ == "__main__":
    main()
