"""The glyph network of examples/, against other heads and DistributedDataParallel.

    python examples/glyph_images.py glyphs.npz
    python -m benchmarks.torch_example glyphs.npz [--only full projected] [--autocast]

`projected` and its peers are a plain training loop under each head. `one` and `two` join a run with
that many processes, which share the threads. `ddp` trains the projected network in two processes
over gloo. Every line has the same backbone, and 256 rows a step in all. The test rows are of unseen
fonts, and seconds leave out imports and testing.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import chain, repeat
from multiprocessing import get_context
from statistics import mean, median

import psutil
import torch
from torch import distributed, nn

from benchmarks.torch_peers import HEADS, descend, optimizers_for
from examples.glyph_network import (
    CLASSES,
    FEATURES,
    LEARNING_RATE,
    PASSES,
    Network,
    accuracy,
    features_of,
    loader,
    read,
)
from manyclass import Client, LocalCluster
from manyclass.torch import ProjectedSoftmax, join

FULL_LEARNING_RATE = 1e-3


def prepare(flags, seed, head, rate, shard=0, shards=1):
    torch.set_num_threads(max(1, flags.threads // shards))
    torch.manual_seed(2 * seed + shard)
    network = Network(head(FEATURES, CLASSES)).to(flags.device)
    network.forward = torch.autocast(flags.device, torch.bfloat16, flags.autocast)(network.forward)
    train, valid, test = read(flags.images)
    optimizers = optimizers_for(network, flags.rate or rate)
    return network, optimizers, loader(train, shard, shards, training=True), (train, valid, test)


def train_for_passes(flags, module, optimizers, batches):
    endless = chain.from_iterable(repeat(batches))
    losses = (module(*(part.to(flags.device) for part in batch)) for batch in endless)
    return descend(optimizers, losses, round(flags.passes * len(batches)))


def scores(network, rows):
    train, valid, test = rows
    top1 = partial(accuracy, network.eval(), network.head.logits)
    found = {"valid": top1(valid), "test": top1(test)}
    if isinstance(network.head, ProjectedSoftmax):
        linear = network.head.recover(features_of(network, loader(train)))
        found["recovered"] = accuracy(network, linear, test)
    return found


def alone(head, rate, flags, seed):
    network, optimizers, batches, rows = prepare(flags, seed, head, rate)
    seconds = train_for_passes(flags, network, optimizers, batches)
    return {"seconds": seconds} | scores(network, rows)


def worker(flags, seed, endpoint, shards, shard):
    share = {"shard": shard, "shards": shards}
    network, (optimizer,), batches, rows = prepare(
        flags, seed, ProjectedSoftmax, LEARNING_RATE, **share
    )
    options = {"name": "glyphs", "passes": flags.passes, "valid": loader(rows[1], **share)}
    with Client(*endpoint) as client:
        run = join(network, optimizer, batches, client=client, **share, **options)
    moved = run.communication.bytes_down + run.communication.bytes_up
    return {"seconds": run.seconds, "bytes": moved} | ({} if shard else scores(network, rows))


def workers(shards, flags, seed):
    with LocalCluster(workers=1) as cluster:  # whose own worker stays idle
        endpoint = cluster.address, cluster.token
        return in_processes(partial(worker, flags, seed, endpoint, shards), shards)[0]


def ddp_rank(flags, seed, folder, rank):
    distributed.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
    head = partial(ProjectedSoftmax, sparse=False)
    network, optimizers, batches, rows = prepare(flags, seed, head, FULL_LEARNING_RATE, rank, 2)
    before = psutil.Process().io_counters().write_chars  # which counts what sockets are given
    wrapped = nn.parallel.DistributedDataParallel(network)
    seconds = train_for_passes(flags, wrapped, optimizers, batches)
    sent = psutil.Process().io_counters().write_chars - before
    distributed.destroy_process_group()
    return {"seconds": seconds, "bytes": sent} | ({} if rank else scores(network, rows))


def ddp(flags, seed):
    with tempfile.TemporaryDirectory() as folder:
        first, second = in_processes(partial(ddp_rank, flags, seed, folder), 2)
    return first | {"bytes": first["bytes"] + second["bytes"]}


def in_processes(function, number):
    with ProcessPoolExecutor(number, get_context("spawn")) as pool:
        return list(pool.map(function, range(number)))


LINES = {
    key: (name, partial(alone, head, LEARNING_RATE if key == "projected" else FULL_LEARNING_RATE))
    for key, (name, head) in HEADS.items()
} | {
    "one": ("One worker", partial(workers, 1)),
    "two": ("Two workers", partial(workers, 2)),
    "ddp": ("DistributedDataParallel", ddp),
}
USUAL = ("full", "projected", "one", "two", "ddp")
COLUMNS = dict.fromkeys(("valid", "test", "recovered"), (mean, 100, ".1f"))
COLUMNS |= {"seconds": (median, 1, ".1f"), "bytes": (mean, 1e-9, ".2f")}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("images")
    parser.add_argument("--only", nargs="+", choices=LINES, default=USUAL)
    parser.add_argument("--passes", type=float, default=PASSES)
    parser.add_argument("--rate", type=float, help="the learning rate, for every line")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--autocast", action="store_true", help="train in bfloat16")
    flags = parser.parse_args()
    print(f"| {flags.passes:g} passes | Validation % | Test % | Recovered % | Seconds | GB moved |")
    print("| --- | --: | --: | --: | --: | --: |")
    for name, measure in map(LINES.get, flags.only):
        runs = []
        for seed in range(flags.seeds):
            runs.append(measure(flags, seed))
            print(name, seed, runs[-1], file=sys.stderr)
        cells = [
            format(unit * average(run[key] for run in runs), form) if key in runs[0] else ""
            for key, (average, unit, form) in COLUMNS.items()
        ]
        print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
