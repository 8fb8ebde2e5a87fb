"""The bytes that eight shards move on tokens: the default against FedAvg and per-step averaging.

    python -m benchmarks.traffic default [--seeds N]
    python -m benchmarks.traffic fedavg ROUNDS [--interval PASSES] [--step-size SIZE] [--tune]

FedAvg trains the full-width model on standardised columns, takes the plain mean of the shards'
models, and moves the whole float32 model each way in each round. All that costs it no bytes is in
its favour: the product's own Adagrad step, a log-prior start, and a step size that falls in line
with the rounds left. `--tune` sees validation rows alone.
"""

import argparse
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice

import numpy as np

from benchmarks.metered import END, run, scores, tokens, tuned
from manyclass_core.data.rows import Rows
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array
from manyclass_core.recipes.dense.schedule import DRAWS
from manyclass_core.recipes.dense.state import Iterate
from manyclass_core.recipes.dense.steps import step
from manyclass_core.settings import Settings
from manyclass_core.training.softmax import ClassSampler

SHARDS = 8
BATCH = 256
VALID_ROWS = 4000


def default(train: Rows, test: Rows, seeds: int) -> None:
    for seed in range(seeds):
        result = run(train, SHARDS, Settings(seed=seed))[END]
        report(f"seed {seed}", result.model, test, result.bytes.total())
        print(
            "  " + ", ".join(f"{phase} {size / 1e6:,.0f}" for phase, size in result.bytes.items())
        )
        steps = result.progress.steps
        every_step = 2 * SHARDS * steps * result.progress.model_bytes
        print(f"  averaging at each of its {steps} steps would move {every_step / 1e6:,.0f} MB")


class FedAvg:
    def __init__(self, rows: Rows) -> None:
        order = np.random.default_rng(0).permutation(len(rows))
        self.valid, train = rows[np.sort(order[:VALID_ROWS])], order[VALID_ROWS:]
        self._classes, self._codes = rows.labels.names, rows.labels.codes.values
        self._counts = np.bincount(self._codes[train], minlength=len(self._classes))
        self._shards = np.array_split(train, SHARDS)
        centre, spread = rows.features.mean(axis=0, dtype=float), rows.features.std(axis=0)
        self._encoder = DenseEncoder(centre, np.diag(1 / spread))
        self._vectors = (rows.features - centre.astype(np.float32)) / spread

    def fit(self, rounds: int, interval: float, step_size: float) -> Model:
        """`interval` is the passes that a shard makes between two averagings."""
        random, counts = np.random.default_rng(0), self._counts.astype(np.float32)
        weights = np.zeros((len(counts), self._vectors.shape[1]), np.float32)
        bias = np.log(np.maximum(counts, 0.5))
        steps = max(1, round(interval * len(self._shards[0]) / BATCH))
        shards = [
            (_batches(own, random), self._sampler(own), np.ones_like(bias)) for own in self._shards
        ]
        row_weights = np.ones(BATCH, np.float32)
        for left in range(rounds, 0, -1):
            total_weights, total_bias = np.zeros_like(weights), np.zeros_like(bias)
            for batches, sampler, accumulators in shards:
                own = weights.copy(), bias.copy()
                for rows in islice(batches, steps):
                    batch = self._vectors[rows], row_weights
                    candidates = sampler.candidates(self._codes[rows], random)
                    step(*batch, candidates, Iterate(*own, accumulators), step_size * left / rounds)
                total_weights += own[0]
                total_bias += own[1]
            weights, bias = total_weights / SHARDS, total_bias / SHARDS
        return Model(self._classes, self._encoder, weights, bias, counts)

    def tune(self, rounds: int, interval: float, step_size: float) -> tuple[float, float]:
        """The step size is tuned anew for each interval."""

        @cache
        def error(interval: float, step_size: float) -> float:
            top1, loss = scores(self.fit(rounds, interval, step_size), self.valid)
            print(
                f"  interval {interval:g}, step {step_size:g}: {top1:.2f}%, {loss:.3f}", flush=True
            )
            return -top1

        def best_step(interval: float) -> float:
            return tuned(step_size, partial(error, interval))

        interval = tuned(interval, lambda own: error(own, best_step(own)))
        return interval, best_step(interval)

    def _sampler(self, rows: Array) -> ClassSampler:
        own_counts = np.bincount(self._codes[rows], minlength=len(self._counts))
        return ClassSampler(self._counts, own_counts, DRAWS, BATCH)


def _batches(rows: Array, random: np.random.Generator) -> Iterator[Array]:
    while True:
        yield from random.permutation(rows)[: len(rows) // BATCH * BATCH].reshape(-1, BATCH)


def report(name: str, model: Model, test: Rows, size: int) -> None:
    top1, loss = scores(model, test)
    print(f"{name}: top-1 {top1:.2f}%, log-loss {loss:.3f}, {size / 1e6:,.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=("default", "fedavg"))
    parser.add_argument("rounds", type=int, nargs="?", default=4)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--interval", type=float, default=2)
    parser.add_argument("--step-size", type=float, default=0.04)
    parser.add_argument("--tune", action="store_true")
    arguments, (train, test) = parser.parse_args(), tokens()
    if arguments.method == "default":
        default(train, test, arguments.seeds)
        return
    fedavg, rounds, knobs = (
        FedAvg(train),
        arguments.rounds,
        (arguments.interval, arguments.step_size),
    )
    if arguments.tune:
        knobs = fedavg.tune(rounds, *knobs)
    model = fedavg.fit(rounds, *knobs)
    size = 2 * SHARDS * rounds * (model.weights.nbytes + model.bias.nbytes)
    report(f"{rounds} rounds, interval {knobs[0]:g}, step {knobs[1]:g}", model, test, size)


if __name__ == "__main__":
    main()
