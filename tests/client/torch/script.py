"""A user's training script: `python -m tests.client.torch.script ADDRESS SHARD LAST_STEP`."""

import os
import signal
import sys
from itertools import count

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from manyclass import Client
from manyclass.torch import ProjectedSoftmax, join

CLASSES = 40


class Network(nn.Module):
    def __init__(self, hidden=24):
        super().__init__()
        self.features = nn.Sequential(nn.Linear(12, hidden), nn.BatchNorm1d(hidden), nn.ReLU())
        self.head = ProjectedSoftmax(hidden, CLASSES, width=12, draws=10)

    def forward(self, x, y):
        return self.head(self.features(x), y)


def rows(number, seed, classes=range(CLASSES)):
    centres = torch.randn(CLASSES, 12, generator=torch.Generator().manual_seed(99))
    random = torch.Generator().manual_seed(seed)
    y = torch.tensor(classes)[torch.randint(len(classes), (number,), generator=random)]
    return 5 + centres[y] + 0.3 * torch.randn(number, 12, generator=random), y


def train(client, network, shard=0, shards=1, classes=range(CLASSES), lr=0.02, **options):
    loader = DataLoader(TensorDataset(*rows(640, shard, classes)), 32, shuffle=True)
    optimizer = torch.optim.Adam(network.parameters(), lr)
    options = {"name": "toy", "passes": 8, "valid": [rows(100, 50 + shard, classes)]} | options
    return join(network, optimizer, loader, shard=shard, shards=shards, client=client, **options)


if __name__ == "__main__":
    address, shard, last_step = sys.argv[1:]
    network, steps = Network(), count()

    def loss(batch):
        if next(steps) == int(last_step):
            os.kill(os.getpid(), signal.SIGKILL)
        return network(*batch)

    train(Client(address), network, int(shard), 2, loss=loss)
