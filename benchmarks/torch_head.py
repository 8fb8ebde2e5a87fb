"""One training step of the last layer alone: forward, backward and update.

    python -m benchmarks.torch_head [--classes N] [--optimizer sgd] [--device cuda]

Each head runs in a process of its own, under the same optimiser. Memory is the peak above what the
imports took, or on a GPU the allocator's peak. The default size needs over 9 GB.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import psutil
import torch
from torch import nn
from torch.nn import functional as F

from manyclass.torch import ProjectedSoftmax
from manyclass.torch.row_steps import take_rows

WIDTH = 512
BATCH = 256
OPTIMIZERS = {
    "adamw": partial(torch.optim.AdamW, lr=1e-3, fused=True),
    "sgd": partial(torch.optim.SGD, lr=0.1),
}


class FullSoftmax(nn.Linear):
    def logits(self, x):
        return super().forward(x)

    def forward(self, x, y):
        return F.cross_entropy(self.logits(x), y)


class TenthOfClasses(nn.Linear):
    """The batch's labels and a random tenth of the classes. It too steps only their rows."""

    def forward(self, x, y):
        chosen = torch.rand(self.out_features, device=y.device) < 0.1
        chosen[y] = True
        classes = chosen.nonzero()[:, 0]
        logits = F.linear(x, take_rows(self.weight, classes), take_rows(self.bias, classes))
        return F.cross_entropy(logits, torch.searchsorted(classes, y))


HEADS = {
    "ProjectedSoftmax": ProjectedSoftmax,
    "10% of classes": TenthOfClasses,
    "nn.Linear and cross-entropy": FullSoftmax,
}


def measure(name, flags):
    """The mean seconds of a step, and the bytes."""
    device, before = torch.device(flags.device), psutil.Process().memory_info().rss
    head = HEADS[name](WIDTH, flags.classes, device=device)
    if isinstance(head, ProjectedSoftmax):  # as late in a run, when every class has its rivals
        rivals = torch.from_numpy(head.sampler._rivals)
        rivals.random_(flags.classes)
    optimizer = OPTIMIZERS[flags.optimizer](head.parameters())
    features = torch.randn(BATCH, WIDTH, device=device)

    def step():
        labels = torch.randint(flags.classes, (BATCH,), device=device)
        optimizer.zero_grad()
        loss = head(features.detach().requires_grad_(), labels)
        loss.backward()
        optimizer.step()
        loss.item()  # which waits for the device

    for _ in range(2):
        step()
    started, steps = time.perf_counter(), 0
    while steps < 3 or time.perf_counter() - started < 4:
        step()
        steps += 1
    seconds = (time.perf_counter() - started) / steps
    if device.type == "cuda":
        return seconds, torch.cuda.max_memory_allocated()
    return seconds, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--classes", type=int, default=1_000_000)
    parser.add_argument("--optimizer", choices=OPTIMIZERS, default="adamw")
    parser.add_argument("--device", default="cpu")
    flags = parser.parse_args()
    print(f"| {flags.classes:,} × {WIDTH}, {flags.optimizer} | Step, ms | × | Memory, GB | × |")
    print("| --- | --: | --: | --: | --: |")
    ours = None
    for name in HEADS:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            seconds, memory = pool.submit(measure, name, flags).result()
        ours = ours or (seconds, memory)
        print(
            f"| {name} | {1000 * seconds:,.1f} | {seconds / ours[0]:.1f} "
            f"| {memory / 1e9:.2f} | {memory / ours[1]:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
