"""One training step of the last layer alone: forward, backward and update.

    python -m benchmarks.torch_head [--device cuda] [--classes N...] [--batches N...] [--only ...]

A cell is the mean step in milliseconds, in float32 and under autocast to bfloat16. Each head runs
in a process of its own. Memory is the peak over the line's cells: above what the imports took, or
on a GPU the allocator's. `nn.Linear` needs over 9 GB at a million classes and a batch of 256.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context

import psutil
import torch

from benchmarks.torch_peers import HEADS, optimizers_for
from manyclass.torch import ProjectedSoftmax

WIDTH = 512
TYPES = ("float32", "bfloat16")


def stepper(head, batch, dtype):
    """A function that takes so many steps, and waits for the device after the last."""
    device, optimizers = head.weight.device, optimizers_for(head, 1e-3)
    features = torch.randn(batch, WIDTH, device=device)

    def take(steps):
        for labels in torch.randint(len(head.weight), (steps, batch), device=device):
            for optimizer in optimizers:
                optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, dtype == "bfloat16"):
                loss = head(features.detach().requires_grad_(), labels)
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
        loss.item()

    return take


def seconds_a_step(head, batch, dtype, seconds):
    take = stepper(head, batch, dtype)

    def timed(steps):
        started = time.perf_counter()
        take(steps)
        return (time.perf_counter() - started) / steps

    take(1)
    if isinstance(head, ProjectedSoftmax):  # as late in a run, when every class has its rivals
        head.sampler.rivals.random_(head.n_classes)
    guess = timed(1)
    if guess < seconds / 10:  # A step this short is still warming up.
        guess = timed(8)
    return timed(max(2, round(seconds / guess)))


def measure(name, classes, flags):
    """The line's cells."""
    before, cells = psutil.Process().memory_info().rss, []
    head = HEADS[name][1](WIDTH, classes, device=flags.device)
    for dtype, batch in product(flags.types, flags.batches):
        try:
            cells.append(f"{1000 * seconds_a_step(head, batch, dtype, flags.seconds):,.2f}")
        except torch.OutOfMemoryError:
            cells.append("no room")
        head.zero_grad()
    if head.weight.is_cuda:
        memory = torch.cuda.max_memory_allocated()
    else:
        memory = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return [*cells, "" if "no room" in cells else f"{memory / 1e9:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--classes", nargs="+", type=int, default=[10**5, 10**6, 10**7])
    parser.add_argument("--batches", nargs="+", type=int, default=[256, 1024, 4096])
    parser.add_argument("--types", nargs="+", choices=TYPES, default=TYPES)
    parser.add_argument("--only", nargs="+", choices=HEADS, default=HEADS)
    parser.add_argument("--seconds", type=float, default=2, help="to time each cell for")
    parser.add_argument("--device", default="cpu")
    flags = parser.parse_args()
    columns = [f"{dtype}, {batch:,}" for dtype, batch in product(flags.types, flags.batches)]
    print("| Classes | Head |", " | ".join(columns), "| GB |")
    print("| --: | --- |" + " --: |" * (len(columns) + 1))
    context = get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.torch_peers"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for classes, name in product(flags.classes, flags.only):
            cells = pool.submit(measure, name, classes, flags).result()
            print(f"| {classes:,} | {HEADS[name][0]} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
