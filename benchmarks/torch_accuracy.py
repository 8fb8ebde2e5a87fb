"""Which peers reach the head's accuracy at a million classes? A job for a GPU.

    python -m benchmarks.make_data million
    python -m benchmarks.torch_accuracy [--only projected tenth] [--rates 0.01 0.03]

Each head trains over a linear layer and batch normalisation, the last layers of the glyph network,
in bfloat16. Its learning rate is chosen on validation rows, and falls evenly to zero.
"""

import argparse
import sys
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from torch import nn

from benchmarks.make_data import DATA
from benchmarks.torch_head import WIDTH
from benchmarks.torch_peers import HEADS, descend, optimizers_for


def read(folder, device):
    """Training, validation and test rows. The last two are halves of the test file."""

    def rows(name):
        with np.load(folder / f"{name}.npz") as file:
            return [torch.from_numpy(file[key]).to(device) for key in "Xy"]

    return rows("train"), *zip(*(part.chunk(2) for part in rows("test")), strict=True)


def train(make, rate, seed, rows, flags):
    """Top-1 on validation and test rows, and the seconds of training."""
    (x, y), *held_out = rows
    torch.manual_seed(seed)
    features = nn.Sequential(nn.Linear(x.shape[1], WIDTH), nn.BatchNorm1d(WIDTH)).to(x.device)
    head = make(WIDTH, int(y.max()) + 1, device=x.device)
    optimizers = optimizers_for(nn.ModuleList([features, head]), rate)
    order = torch.cat([torch.randperm(len(y), device=y.device) for _ in range(flags.passes)])
    batches = order.split(flags.batch)

    @torch.autocast(x.device.type, torch.bfloat16)
    def loss(batch):
        return head(features(x[batch]), y[batch])

    seconds = descend(optimizers, map(loss, batches), len(batches))

    @torch.no_grad()
    def top1(x, y):
        best = [head.logits(part).argmax(1) for part in features.eval()(x).split(500)]
        return 100 * float((torch.cat(best) == y).float().mean())

    scores = *(top1(*part) for part in held_out), seconds
    print(f"rate {rate:g}, seed {seed}:", *(f"{each:.2f}" for each in scores), file=sys.stderr)
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", type=Path, default=DATA / "million")
    parser.add_argument("--only", nargs="+", choices=HEADS, default=HEADS)
    parser.add_argument("--rates", nargs="+", type=float, default=[0.001, 0.003, 0.01, 0.03])
    parser.add_argument("--passes", type=int, default=2)
    parser.add_argument("--batch", type=int, default=4096)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--device", default="cuda")
    flags = parser.parse_args()
    rows = read(flags.data, flags.device)
    print("| Head | Learning rate | Validation % | Test % | Seconds |")
    print("| --- | --: | --: | --: | --: |")
    for name, make in map(HEADS.get, flags.only):
        tried = {rate: train(make, rate, 0, rows, flags) for rate in flags.rates}
        rate = max(tried, key=lambda rate: tried[rate][0])
        others = [train(make, rate, seed, rows, flags) for seed in range(1, flags.seeds)]
        cells = [f"{mean(column):.1f}" for column in zip(tried[rate], *others, strict=True)]
        print(f"| {name} | {rate:g} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
