"""What a second worker and dual recovery each bring, on tokens.

python -m benchmarks.phases [--data DIR]
"""

import argparse
from pathlib import Path
from statistics import mean, median

import numpy as np

from benchmarks.make_data import DATA
from manyclass import Client, LocalCluster, Model
from manyclass_core.data.read import read_rows
from manyclass_core.engine.in_process import deal, run_in_process
from manyclass_core.engine.plan import State
from manyclass_core.settings import Settings

SEEDS = range(3)


def staged(folder: Path, workers: int, seed: int) -> tuple[float, Model]:
    """The seconds of a run's stages, their merging and validation included, and its model."""
    with LocalCluster(workers, threads=1) as cluster, Client(cluster) as client:
        run = client.train(folder / "train.npz", shards=2, seed=seed)
        model, rounds = run.result(), run.rounds()
    lengths = np.diff([0, *(record.seconds for record in rounds)])
    return lengths[[record.phase == "projected" for record in rounds]].sum(), model


def compare_workers(folder: Path) -> None:
    ratios = []
    for seed in SEEDS:
        (one, first), (two, second) = (staged(folder, workers, seed) for workers in (1, 2))
        same = np.array_equal(first.weights, second.weights) and np.array_equal(
            first.bias, second.bias
        )
        print(f"seed {seed}: {one:.2f} s with one worker, {two:.2f} s with two; same model: {same}")
        ratios.append(one / two)
    print(f"Two workers are {median(ratios):.2f}× as fast in the stages")


def measure_recovery(folder: Path) -> None:
    train, test = read_rows([folder / "train.npz"]), np.load(folder / "test.npz")
    X, y, models = test["X"], test["y"], {}

    def keep(state: State) -> None:
        models[state.progress.kept, state.settings.seed] = state.best

    for seed in SEEDS:
        run_in_process(State(Settings(seed=seed, projected_width=128), 2), deal(train, 2), keep)
    for name in ("projected stages", "recovery"):
        top1 = mean(np.mean(models[name, seed].top_k(X, 1)[0][:, 0] == y) for seed in SEEDS)
        print(f"m = 128, after {name}: top-1 {top1:.2%} on the test rows")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    tokens = parser.parse_args().data / "tokens"
    compare_workers(tokens)
    measure_recovery(tokens)
