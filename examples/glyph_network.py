"""Trains a small convolutional network on images of 20,902 characters, as one worker of a run.

    python examples/glyph_images.py glyphs.npz
    manyclass server &            # and set MANYCLASS_SERVER and MANYCLASS_TOKEN
    python examples/glyph_network.py glyphs.npz --shard 0 &
    python examples/glyph_network.py glyphs.npz --shard 1

Kill either worker and start it again: it rejoins.
"""

import argparse

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from manyclass.torch import ProjectedSoftmax, join

CLASSES = 20_902
FEATURES = 512
VALID_ROWS = 4096
BATCH = 256
PASSES = 6
LEARNING_RATE = 2e-3


class Network(nn.Module):
    def __init__(self, head):
        super().__init__()
        layers = []
        for before, after, size in ((1, 16, 4), (16, 32, 3), (32, 64, 3)):
            convolution = nn.Conv2d(before, after, size, stride=2, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
        layers += [nn.Flatten(), nn.Linear(64 * 6 * 6, FEATURES), nn.BatchNorm1d(FEATURES)]
        self.features = nn.Sequential(*layers).to(memory_format=torch.channels_last)
        self.head = head

    def forward(self, images, labels):
        return self.head(self.features(images), labels)


def read(path):
    """Training, validation and test rows, each as (images, labels). Test fonts are unseen."""
    with np.load(path) as file:
        images, labels = file["train_images"], file["train_labels"]
        test = file["test_images"], file["test_labels"]
    valid, train = np.split(np.random.default_rng(0).permutation(len(labels)), [VALID_ROWS])
    return (images[train], labels[train]), (images[valid], labels[valid]), test


def loader(rows, shard=0, shards=1, training=False):
    """The shards split each batch between them, so the run takes as many steps as one would."""
    images, labels = (array[shard::shards] for array in rows)

    def gather(chosen):
        pixels = np.unpackbits(images[chosen], axis=1).reshape(-1, 1, 48, 48)
        return torch.from_numpy(pixels).float(), torch.from_numpy(labels[chosen])

    batch = BATCH // shards
    return DataLoader(range(len(labels)), batch, training, collate_fn=gather, drop_last=training)


def features_of(network, batches):
    device = next(network.parameters()).device
    return ((network.features(images.to(device)), labels.to(device)) for images, labels in batches)


@torch.no_grad()
def accuracy(network, logits, rows):
    pairs = features_of(network, loader(rows))
    return sum(int((logits(x).argmax(1) == y).sum()) for x, y in pairs) / len(rows[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("images")
    parser.add_argument("--shard", type=int, default=0)
    parser.add_argument("--shards", type=int, default=2)
    parser.add_argument("--passes", type=float, default=PASSES)
    parser.add_argument("--device", default="cpu")
    flags = parser.parse_args()
    train, valid, test = read(flags.images)
    share = {"shard": flags.shard, "shards": flags.shards}

    network = Network(ProjectedSoftmax(FEATURES, CLASSES)).to(flags.device)
    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE, fused=True)
    run = join(
        network,
        optimizer,
        loader(train, **share, training=True),
        valid=loader(valid, **share),
        name="glyphs",
        passes=flags.passes,
        **share,
    )

    print(f"{run.seconds:.0f} s; top-1 on validation rows {run.valid_top1:.2%}")
    if flags.shard == 0:
        print(f"top-1 on unseen fonts {accuracy(network, network.head.logits, test):.2%}")
        linear = network.head.recover(features_of(network, loader(train)))
        print(f"with the recovered head {accuracy(network, linear, test):.2%}")


if __name__ == "__main__":
    main()
