"""The sampled softmax and its gradient, in shapes that follow from the batch's size alone.

A row's loss is log Σ_j exp(logit_j) / chance_j − logit_label, over the classes that it scores. Each
stands in for those left out by 1 / its chance, which is 1 for the row's label and rivals.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from manyclass.torch.labels import IGNORED
from manyclass.torch.sampling import RIVALS, Sampler, look_up
from manyclass_core.errors import InputError

# Rows share their labels as negatives within a block, so that cost is in proportion to the batch.
_BLOCK = 1024


class Scores(NamedTuple):
    losses: Tensor  # of each row
    classes: Tensor  # of each block: the shared ones, then each row's rivals
    duals: Tensor  # blocks × rows × (shared classes + rivals): the losses' slopes in the logits
    slopes: Tensor  # of each row's loss in its vector
    vectors: Tensor  # zero where the label is ignored, so that padding may hold anything

    def class_sums(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        """For each of `classes`, the sum of these rows weighted by their slopes in its logit."""
        rows, width = _in_blocks(rows, 0), self.duals.shape[2] - RIVALS
        shared, own = self.duals.split([width, RIVALS], 2)
        sums = rows.new_empty(*self.classes.shape, rows.shape[2], dtype=dtype)
        sums[:, :width] = shared.mT @ rows
        torch.mul(own[..., None], rows[:, :, None], out=sums[:, width:].unflatten(1, own.shape[1:]))
        return sums

    def with_gradient(self, vectors: Tensor, weight: Tensor, bias: Tensor, sparse: bool) -> Tensor:
        """The losses, as autograd's function of the tensors that they were scored from."""
        losses: Tensor = _Losses.apply(vectors, weight, bias, self, sparse)
        return losses


class _Losses(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, vectors: Tensor, weight: Tensor, bias: Tensor, scores: Scores, sparse: bool
    ) -> Tensor:
        context.save_for_backward(*map(torch.clone, scores))  # Inference tensors cannot be saved.
        context.tables, context.sparse = (weight, bias), sparse
        return scores.losses.clone()

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise InputError("for create_graph=True, make the head with draws=None")
        scores = Scores(*context.saved_tensors)
        weight, bias = context.tables
        upstream = upstream.to(scores.vectors.dtype)[:, None]

        def gradient(table: Tensor, rows: Tensor) -> Tensor | None:
            if not table.requires_grad:
                return None
            values = scores.class_sums(rows, table.dtype).view(-1, *table.shape[1:])
            if not context.sparse:
                return torch.zeros_like(table).index_add_(0, scores.classes.flatten(), values)
            parts = scores.classes.view(1, -1), values, table.shape
            return torch.sparse_coo_tensor(*parts, device=table.device, check_invariants=False)

        tables = gradient(weight, upstream * scores.vectors), gradient(bias, upstream)
        return upstream * scores.slopes, *tables, None, None


def score(
    vectors: Tensor, labels: Tensor, weight: Tensor, bias: Tensor, sampler: Sampler, draws: int
) -> Scores:
    """Multiplies in the type of `vectors`. The sampler moves on, and learns the labels' rivals."""
    count, dtype = len(labels), vectors.dtype
    clean = vectors.where(labels[:, None] != IGNORED, 0)
    labels, vectors = _in_blocks(labels, IGNORED), _in_blocks(clean, 0)
    kept = labels != IGNORED
    sample = sampler.draw(labels, kept, draws)
    classes, width = torch.cat([sample.shared, sample.rivals.flatten(1)], 1), sample.shared.shape[1]
    rivals = sample.rivals.shape
    rows = look_up(weight, classes).to(dtype)
    shared, own = rows[:, :width], rows[:, width:].view(*rivals, rows.shape[2])

    # A row's logits are those of its block's shared classes, then those of its rivals.
    exact = torch.promote_types(dtype, torch.float32)
    logits = vectors.new_empty(*labels.shape, width + own.shape[2], dtype=exact)
    offsets = look_up(bias, classes).to(exact).masked_fill_(sample.repeats(), -torch.inf)
    torch.add(vectors @ shared.mT, offsets[:, None, :width], out=logits[..., :width])
    own_offsets = offsets[:, width:].view(rivals)
    torch.add((vectors[:, :, None] @ own.mT)[:, :, 0], own_offsets, out=logits[..., width:])
    places = sample.places()
    targets = places[..., :1]
    truth = logits.gather(2, targets)
    logits.scatter_(2, places, -torch.inf)

    best = logits.topk(own.shape[2]).indices
    best += (best >= width) * own.shape[2] * torch.arange(own.shape[1], device=own.device)[:, None]
    sampler.remember(labels, kept, classes.gather(1, best.flatten(1)).view_as(best))

    logits[..., :width].sub_(sample.log_chances[:, None])
    duals = logits.scatter_(2, targets, truth).softmax(2)
    # The label's probability may underflow, and the largest cannot.
    losses = (logits.amax(2) - duals.amax(2).log() - truth[..., 0]).where(kept, 0)
    duals.scatter_add_(2, targets, torch.full_like(truth, -1))
    duals = duals.to(dtype).mul_(kept[..., None])
    slopes = (duals[:, :, None, width:] @ own)[:, :, 0].baddbmm_(duals[..., :width], shared)
    return Scores(losses.flatten()[:count], classes, duals, slopes.flatten(0, 1)[:count], clean)


def _in_blocks(rows: Tensor, filler: int) -> Tensor:
    """As blocks × rows × …, in the fewest equal blocks."""
    blocks = -(-len(rows) // _BLOCK) or 1
    size = -(-len(rows) // blocks) or 1
    if lacking := blocks * size - len(rows):
        rows = torch.cat([rows, rows.new_full((lacking, *rows.shape[1:]), filler)])
    return rows.reshape(blocks, size, *rows.shape[1:])
