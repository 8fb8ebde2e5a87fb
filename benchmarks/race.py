"""manyclass and its peers side by side. Rewrites the tables and plots of docs/benchmarks/races.md.

    python -m benchmarks.race [NAME ...] [--seeds N] [--tune] [--data DIR] [--text-python PATH]

Entrants take turns, each with every core. A time is that of the whole command, start-up and
loading included and test scoring left out. Prediction is timed apart, in milliseconds a row.
`--tune` first doubles or halves each peer's learning
rate or cost for as long as that helps on rows cut from the training file.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import mean, median

import numpy as np

from benchmarks.entrants import RACES, Entrant, Race
from benchmarks.make_data import DATA
from manyclass_core.data.read import read_rows
from manyclass_core.io.tensor_file import save_tensors

DOCS = Path(__file__).parents[1] / "docs"

# Seconds after which an entrant is stopped.
PATIENCE = 300

Figures = dict[str, float]


def python(*arguments: object, interpreter: str | None = None) -> Figures:
    """Run a module, and read the JSON that it prints."""
    command = [interpreter or sys.executable, "-m", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    if done.returncode:
        raise ChildProcessError(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout)


def run(entrant: Entrant, folder: Path, seed: int, test_rows: int) -> Figures:
    arguments = entrant.arguments.split()
    if entrant.peer:
        tuned = [f"--{name}={value}" for name, value in entrant.tuned.items()]
        common = folder, "--seed", seed, "--test-rows", test_rows
        try:
            return python(
                f"benchmarks.{entrant.peer}",
                *arguments,
                *common,
                *tuned,
                interpreter=entrant.python,
            )
        except subprocess.TimeoutExpired:
            return {"seconds": PATIENCE}
    [train] = folder.glob("train.*")
    with tempfile.TemporaryDirectory() as scratch:
        model, started = Path(scratch, "model.safetensors"), time.perf_counter()
        done = python(
            "manyclass", "train", train, "--out", model, "--seed", seed, "--json", *arguments
        )
        seconds = time.perf_counter() - started
        test = Path(scratch, "test.safetensors")
        save_tensors(test, read_rows([train.with_stem("test")])[:test_rows].to_arrays())
        scores = python("manyclass", "evaluate", model, test, "--json")
        scores |= python("benchmarks.prediction", model, train.with_stem("test"))
    return scores | {"seconds": seconds, "rounds": done["round"]}


def carve(folder: Path, into: Path) -> None:
    """Make the last twentieth of the training rows the test rows of another folder."""
    [train] = folder.glob("train.*")
    if train.suffix == ".txt":
        lines = train.read_bytes().splitlines(keepends=True)
        (into / "train.txt").write_bytes(b"".join(lines[: -len(lines) // 20]))
        (into / "test.txt").write_bytes(b"".join(lines[-len(lines) // 20 :]))
        return
    X, y = (np.load(train)[name] for name in "Xy")
    cut = len(y) - len(y) // 20
    known = cut + np.flatnonzero(np.isin(y[cut:], y[:cut]))
    np.savez(into / "train.npz", X=X[:cut], y=y[:cut])
    np.savez(into / "test.npz", X=X[known], y=y[known])


def tune(entrant: Entrant, carved: Path, test_rows: int) -> Entrant:
    @cache
    def top1(**tuned: float) -> float:
        try:
            found = run(replace(entrant, tuned=tuned), carved, 0, test_rows).get("top1", 0)
        except ChildProcessError as error:  # fastText stops when it diverges.
            print(error, file=sys.stderr)
            found = 0
        print(f"tuning {entrant.name}: {tuned} gives {found:.2%}", file=sys.stderr)
        return found

    best = entrant.tuned
    for name in entrant.tuned:
        for factor in (2, 0.5):
            while top1(**(trial := best | {name: best[name] * factor})) > top1(**best):
                best = trial
    return replace(entrant, tuned=best)


def hold(race: Race, folder: Path, seeds: int) -> dict[str, list[Figures]]:
    results: dict[str, list[Figures]] = {entrant.name: [] for entrant in race.entrants}
    # Off the clock: fills Numba's cache, and the system's with the file.
    run(race.entrants[0], folder, seeds, 1)
    for seed in range(seeds):
        for entrant in race.entrants:
            if not (seed and entrant.slow):
                results[entrant.name].append(found := run(entrant, folder, seed, race.test_rows))
                shown = {key: found.get(key) for key in ("top1", "log_loss", "seconds", "rounds")}
                print(folder.name, entrant.name, seed, shown, file=sys.stderr)
    return results


def table(results: dict[str, list[Figures]]) -> str:
    """Mean scores and median times."""
    heading = "| | Top-1 | Log-loss | Seconds | Time ratio | One row, ms | In a batch, ms | Runs |"
    lines = [heading, "| --- |" + " ---: |" * 7]
    ours = median(run["seconds"] for run in next(iter(results.values())))
    for name, runs in results.items():
        top1, loss = (
            format(mean(run[key] for run in runs), style) if key in runs[0] else ""
            for key, style in (("top1", ".2%"), ("log_loss", ".3f"))
        )
        seconds = median(run["seconds"] for run in runs)
        name += " (stopped unfinished)" * (seconds == PATIENCE)
        predicting = (
            f"{median(run[key] for run in runs):.3g}" if key in runs[0] else ""
            for key in ("one_row_ms", "batch_ms")
        )
        training = f"{seconds:,.1f}", f"{seconds / ours:.1f}×"
        cells = name, top1, loss, *training, *predicting, str(len(runs))
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def plot(name: str, results: dict[str, list[Figures]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7.5, 3), layout="constrained")
    axes = figure.subplots()
    for label, runs in results.items():
        if "top1" in runs[0]:
            points = [run["seconds"] for run in runs], [100 * run["top1"] for run in runs]
            axes.scatter(
                *points, marker="o" if "manyclass" in label else "x", label=label.replace("`", "")
            )
    axes.set(title=name, xscale="log", xlabel="seconds, whole command", ylabel="top-1, %")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(which="both", alpha=0.2)
    figure.legend(loc="outside right center", fontsize="small", frameon=False)
    figure.savefig(path, dpi=100)


def publish(name: str, content: str) -> None:
    """Replace what stands between the page's two marks of this name."""
    mark = f"<!-- {name} -->"
    page = next(page for page in DOCS.glob("benchmarks/*.md") if mark in page.read_text())
    section = re.compile(f"{mark}.*?{mark}", re.DOTALL)
    page.write_text(section.sub(lambda _: f"{mark}\n{content}\n{mark}", page.read_text()))
    print(content, end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(RACES), help=", ".join(RACES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--text-python", help="the interpreter that has the text peers")
    options = parser.parse_args()
    for name in options.names:
        race, folder = RACES[name], options.data / name
        entrants = [
            replace(own, python=options.text_python) if own.peer == "text_peers" else own
            for own in race.entrants
        ]
        race = replace(race, entrants=entrants)
        if options.tune:
            with tempfile.TemporaryDirectory() as scratch:
                carve(folder, Path(scratch))
                tuned = [tune(entrant, Path(scratch), race.test_rows) for entrant in race.entrants]
            race = replace(race, entrants=tuned)
        results, image = hold(race, folder, options.seeds), f"../images/race-{name}.png"
        plot(name, results, DOCS / "benchmarks" / image)
        publish(name, f"{table(results)}\n\n![Top-1 against time on {name}]({image})")


if __name__ == "__main__":
    main()
