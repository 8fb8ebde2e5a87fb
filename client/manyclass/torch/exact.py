"""The softmax over every class, a tile at a time, so that rows × classes is never allocated."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from manyclass_core.numerics.arrays import blocks

_TILE_ROWS = 1024


def score(vectors: Tensor, weight: Tensor, bias: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's cross-entropy, and whether its label came first."""
    losses, hits = [], []
    for rows, own in zip(vectors.split(_TILE_ROWS), labels.split(_TILE_ROWS), strict=True):
        totals, tops, truth = [], [], torch.zeros_like(own, dtype=torch.float32)
        for tile, logits in _tiles(rows, weight, bias):
            places = (own - tile.start).clamp(0, logits.shape[1] - 1)
            truth = logits.gather(1, places[:, None])[:, 0].where(own >= tile.start, truth)
            totals.append(logits.logsumexp(1))
            tops.append(logits.amax(1))
        losses.append(torch.stack(totals).logsumexp(0) - truth)
        hits.append(truth >= torch.stack(tops).amax(0))
    return torch.cat(losses), torch.cat(hits)


def top_k(vectors: Tensor, weight: Tensor, bias: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's k likeliest classes and their probabilities, best first."""
    classes, probabilities = [], []
    for rows in vectors.split(_TILE_ROWS):
        totals, tops, places = [], [], []
        for tile, logits in _tiles(rows, weight, bias):
            top = logits.topk(min(k, logits.shape[1]))
            totals.append(logits.logsumexp(1))
            tops.append(top.values)
            places.append(top.indices + tile.start)
        best = torch.cat(tops, 1).topk(k)
        classes.append(torch.cat(places, 1).gather(1, best.indices))
        probabilities.append((best.values - torch.stack(totals).logsumexp(0)[:, None]).exp())
    return torch.cat(classes), torch.cat(probabilities)


def _tiles(rows: Tensor, weight: Tensor, bias: Tensor) -> Iterator[tuple[slice, Tensor]]:
    # A CPU wants a tile in its cache, and an accelerator wants few kernels.
    values = 1 << 20 if rows.is_cpu else 1 << 25
    for tile in blocks(len(weight), values // max(len(rows), 64)):
        logits = F.linear(rows, weight[tile], bias[tile])
        yield tile, logits.to(torch.promote_types(logits.dtype, torch.float32))
