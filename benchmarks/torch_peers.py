"""The last layers that `ProjectedSoftmax` is measured against, each with its optimiser."""

import math
import time
from functools import partial
from itertools import islice

import torch
from torch import nn
from torch.nn import functional as F

from manyclass.torch import ProjectedSoftmax
from manyclass.torch.row_steps import step_by_rows


class FullSoftmax(nn.Linear):
    def logits(self, x):
        return super().forward(x)

    def forward(self, x, y):
        return F.cross_entropy(self.logits(x), y)


class _Sampled(FullSoftmax):
    def rows(self, classes):
        """Their weights and biases, with sparse gradients."""
        weight = F.embedding(classes, self.weight, sparse=True)
        return weight, self.bias.gather(0, classes, sparse_grad=True)


class TenthOfClasses(_Sampled):
    """As Partial FC: the batch's labels and random classes, a tenth in all. Only they step."""

    def __init__(self, *sizes, device=None):
        super().__init__(*sizes, device=device)
        step_by_rows(self.weight, self.bias)
        for table in self.parameters():  # No row comes twice, which spares it a sort and a sum.
            table.register_post_accumulate_grad_hook(self._mark_coalesced)

    @staticmethod
    def _mark_coalesced(table):
        table.grad._coalesced_(True)

    def forward(self, x, y):
        keys = torch.rand(self.out_features, device=y.device).index_fill_(0, y, 2)
        classes = keys.topk(max(self.out_features // 10, len(y)), sorted=False).indices.sort()[0]
        return F.cross_entropy(F.linear(x, *self.rows(classes)), torch.searchsorted(classes, y))


class SampledSoftmax(_Sampled):
    """Each row against its label and the batch's uniform draws."""

    def __init__(self, *sizes, draws, device=None):
        super().__init__(*sizes, device=device)
        self.draws = draws

    def forward(self, x, y):
        drawn = torch.randint(self.out_features, (self.draws,), device=y.device)
        weight, bias = self.rows(torch.cat([y, drawn]))
        (own, others), (own_bias, other_bias) = (
            part.split([len(y), self.draws]) for part in (weight, bias)
        )
        truth = (x * own).sum(1) + own_bias - math.log(self.out_features / self.draws)
        logits = F.linear(x, others, other_bias).masked_fill(y[:, None] == drawn, -torch.inf)
        logits = torch.cat([truth[:, None].to(logits.dtype), logits], 1)
        return F.cross_entropy(logits, torch.zeros_like(y))


HEADS = {
    "projected": ("ProjectedSoftmax", ProjectedSoftmax),
    "full": ("nn.Linear", FullSoftmax),
    "tenth": ("A tenth of the classes", TenthOfClasses),
} | {
    f"sampled-{draws}": (f"{draws:,} draws, SparseAdam", partial(SampledSoftmax, draws=draws))
    for draws in (1024, 8192, 65536)
}


def optimizers_for(module, rate):
    """Fused AdamW, but SparseAdam for a plain sampled softmax."""
    heads = [part for part in module.modules() if isinstance(part, SampledSoftmax)]
    sparse = [parameter for head in heads for parameter in head.parameters()]
    dense = [each for each in module.parameters() if not any(each is other for other in sparse)]
    kinds = (partial(torch.optim.AdamW, fused=True), dense), (torch.optim.SparseAdam, sparse)
    return [kind(parameters, rate) for kind, parameters in kinds if parameters]


def descend(optimizers, losses, steps):
    """The usual loop, with a learning rate that falls evenly to zero. Returns its seconds."""
    schedules = [torch.optim.lr_scheduler.LinearLR(each, 1, 0, steps) for each in optimizers]
    started = time.perf_counter()
    for loss in islice(losses, steps):
        loss.backward()
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    loss.item()  # which waits for the device
    return time.perf_counter() - started
