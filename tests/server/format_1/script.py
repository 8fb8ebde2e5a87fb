"""The training script of the run in `network/`. A script that differs could not rejoin it."""

from concurrent.futures import ThreadPoolExecutor
from threading import Lock

import torch
from torch import nn

from manyclass.torch import ProjectedSoftmax, join

CLASSES, BATCHES, PASSES, SHARDS = 12, 4, 144, 2
_generator = Lock()  # PyTorch has one for all threads.


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Linear(6, 10), nn.BatchNorm1d(10), nn.ReLU())
        self.head = ProjectedSoftmax(10, CLASSES, width=8, draws=6)

    def forward(self, x, y):
        return self.head(self.features(x), y)


def rows(number, seed):
    centres = torch.randn(CLASSES, 6, generator=torch.Generator().manual_seed(99))
    random = torch.Generator().manual_seed(seed)
    y = torch.randint(CLASSES, (number,), generator=random)
    return centres[y] + 0.3 * torch.randn(number, 6, generator=random), y


def work(client, shard, before_step):
    with _generator:
        torch.manual_seed(0)
        network = Network()

    def loss(batch):
        before_step()
        with _generator:
            torch.manual_seed(int(batch[1].sum()))
            return network(*batch)

    batches = [rows(16, shard * BATCHES + seed) for seed in range(BATCHES)]
    optimizer = torch.optim.SGD(network.parameters(), 0.1)
    options = {"name": "network", "passes": PASSES, "valid": [rows(100, 50 + shard)], "loss": loss}
    return join(network, optimizer, batches, shard=shard, shards=SHARDS, client=client, **options)


def train(client, before_step=lambda: None):
    """Work on both shards, and return the run at its end.

    The optimiser has no state and a step's draws follow from its batch, so that the run
    depends on little but its checkpoint.
    """
    torch.set_num_threads(1)
    with ThreadPoolExecutor() as pool:
        scripts = [pool.submit(work, client, shard, before_step) for shard in range(SHARDS)]
        scripts[1].result()
        return scripts[0].result()
