"""The classes that a batch is scored against: some drawn by core's rule, and known rivals.

A class's look-alikes teach it most, and a draw seldom finds them. So each class remembers the
rivals that last scored highest on one of its rows, and they are scored whenever it is a label.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from manyclass_core.numerics.arrays import Array
from manyclass_core.training.softmax import ClassSampler

# The chances take a pass over all classes, so they are renewed only as the labels seen grow.
_RENEWAL = 1.25
_RIVALS = 8
_NONE = -1
_SLOWEST = 0.1


@dataclass(frozen=True, eq=False)
class Sample:
    classes: Tensor  # increasing
    targets: Tensor  # each row's label, as a position in `classes`
    log_chances: Tensor

    def logits(self, vectors: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """From these classes' rows of the tables.

        Every class but a row's own label stands in for those left out, by 1 / its chance.
        """
        logits = F.linear(vectors, weight, bias - self.log_chances.to(bias.dtype))
        own = self.log_chances[self.targets].to(logits.dtype)
        return logits.scatter_add_(1, self.targets[:, None], own[:, None])


class Sampler:
    def __init__(self, classes: int) -> None:
        self._own_counts = np.zeros(classes)
        self._rivals = np.full((classes, _RIVALS), _NONE, np.int32)
        self._seen = 0
        self._renew_at = 0.0
        self._rule: ClassSampler
        self.pace = 1.0  # the share of Adam's learning rate that suits the classes' weights

    def draw(self, labels: Tensor, counts: Tensor, draws: int) -> Sample:
        """`counts` are those of every worker's labels. PyTorch's seed decides the draw."""
        own = labels.cpu().numpy()
        if self._seen >= self._renew_at:
            # The ones give a class that has not been seen yet its chance.
            everyone = counts.cpu().numpy() + 1
            self._rule = ClassSampler(everyone, self._own_counts + 1, draws, len(own))
            self.pace = _pace(everyone - 1.0, len(own))
            self._renew_at = _RENEWAL * self._seen + len(counts) / 8
        np.add.at(self._own_counts, own, 1.0)
        self._seen += len(own)
        random = np.random.default_rng(int(torch.randint(1 << 62, (), device="cpu")))
        drawn = self._rule.candidates(own, random)
        rivals = self._rivals[own]
        rivals = rivals[rivals != _NONE]
        classes = np.union1d(drawn.classes, rivals)
        log_chances = self._rule.log_chances[classes]
        log_chances[classes.searchsorted(rivals)] = 0
        parts = classes, classes.searchsorted(own), log_chances
        return Sample(*(torch.from_numpy(part).to(labels.device) for part in parts))

    @torch.no_grad()
    def remember(self, sample: Sample, logits: Tensor) -> None:
        """Each label's rivals, from the logits that `sample` gave."""
        plain = (logits + sample.log_chances).scatter_(1, sample.targets[:, None], -torch.inf)
        best = plain.topk(min(_RIVALS, len(sample.classes) - 1)).indices
        labels = sample.classes[sample.targets].cpu().numpy()
        self._rivals[labels, : best.shape[1]] = sample.classes[best].cpu().numpy()


def _pace(counts: Array, batch: int) -> float:
    """Adam moves a class that is a label once in n steps by √n learning rates.

    Where the usual row's class is that rare, the head would learn its rows by heart before the
    network has learned anything. So this is 1/√n, for that class.
    """
    same_class = counts @ (counts - 1) / max(counts.sum() ** 2, 1)  # the chance, for two rows
    return float(np.clip(np.sqrt(batch * same_class), _SLOWEST, 1))
