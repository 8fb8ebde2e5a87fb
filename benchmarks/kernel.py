"""The training step on one core, against sgemm's rate and the same step in PyTorch.

    python -m benchmarks.kernel

Both sides score a batch against the same sampled classes of a larger table and take a sparse
Adagrad step. Choosing the classes is left out of both.
"""

import time
from collections.abc import Callable
from statistics import geometric_mean

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.nn import functional

from manyclass_core.recipes.dense.state import Iterate
from manyclass_core.recipes.dense.steps import step
from manyclass_core.training.softmax import ClassSampler

# batch, width, classes drawn, classes
SHAPES = [
    (256, 64, 300, 20_000),
    (256, 128, 300, 20_000),
    (256, 256, 300, 20_000),
    (256, 768, 300, 20_000),
    (256, 64, 1000, 20_000),
    (256, 128, 1000, 20_000),
    (32, 64, 100, 100),
    (1024, 128, 4000, 1_000_000),
]


def seconds(job: Callable[[], object]) -> float:
    """The mean over the best of five bursts."""
    job()
    bursts = []
    for _ in range(5):
        start, count = time.perf_counter(), 0
        while (spent := time.perf_counter() - start) < 0.1:
            job()
            count += 1
        bursts.append(spent / count)
    return min(bursts)


def race(batch: int, width: int, draws: int, classes: int) -> tuple[int, float, float]:
    """The number of candidates, and the seconds of our step and of PyTorch's."""
    random = np.random.default_rng(0)
    vectors = random.standard_normal((batch, width), np.float32)
    counts = np.ones(classes)
    sampler = ClassSampler(counts, counts, draws, batch)
    chosen = sampler.candidates(random.integers(classes, size=batch), random)
    model = np.zeros((classes, width), np.float32), *np.ones((2, classes), np.float32)
    row_weights = np.ones(batch, np.float32)

    table = torch.zeros(classes, width, requires_grad=True)
    optimiser = torch.optim.Adagrad([table], lr=1e-3)
    x, ids, targets, chances = map(
        torch.tensor, (vectors, chosen.classes, chosen.targets, chosen.log_chances)
    )

    def peer() -> None:
        optimiser.zero_grad()
        logits = functional.linear(x, functional.embedding(ids, table, sparse=True), -chances)
        functional.cross_entropy(logits, targets).backward()
        optimiser.step()

    return (
        len(ids),
        seconds(lambda: step(vectors, row_weights, chosen, Iterate(*model), 1e-3)),
        seconds(peer),
    )


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    threadpool_limits(1)
    square = np.ones((1024, 1024), np.float32)
    peak = 2 * 1024**3 / seconds(lambda: square @ square)
    print(f"sgemm: {peak / 1e9:.0f} GFLOP/s\n")
    print("| Batch | Width | Candidates | Step, µs | Of sgemm's rate | Against PyTorch |")
    print("| ---: " * 6 + "|")
    ratios = []
    for batch, width, draws, classes in SHAPES:
        candidates, ours, theirs = race(batch, width, draws, classes)
        ratios.append(theirs / ours)
        share = 4 * batch * width * candidates / ours / peak
        print(
            f"| {batch} | {width} | {candidates} | {ours * 1e6:,.0f} "
            f"| {share:.0%} | {ratios[-1]:.1f}× |"
        )
    print(f"\nGeometric mean against PyTorch: {geometric_mean(ratios):.1f}×")


if __name__ == "__main__":
    main()
