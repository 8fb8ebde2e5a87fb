"""The negatives that a batch is scored against: its own labels, drawn classes and known rivals.

A class's look-alikes teach it most, and a draw seldom finds them. So each class remembers the
rivals that last scored highest on one of its rows, and its rows are scored against them. Likeness
is mutual, so it also becomes a rival of the closest of those.

No shape here depends on the labels, since an accelerator would have to be waited for to learn it.
So a list of classes may hold one twice, and the repeat is masked.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

RIVALS = 8
# The chances take a pass over all classes, so they are renewed only as the labels seen grow.
_RENEWAL = 1.25
_SLOWEST = 0.1
# Fractions are whole multiples of 1 / _ONE: their sums are exact, and `.half()` leaves them alone.
_ONE = 1 << 31
_GOLDEN = round(_ONE * (5**0.5 - 1) / 2) | 1


@dataclass(frozen=True, eq=False)
class Sample:
    """For blocks of rows. A block's rows all score its `shared` classes, and each its `own`."""

    shared: Tensor  # blocks × classes, in order
    log_chances: Tensor  # of each of those being among them
    own: Tensor  # blocks × rows × (label, then rivals)

    @property
    def rivals(self) -> Tensor:
        return self.own[..., 1:]

    def repeats(self) -> Tensor:
        """Of the shared classes, then of each row's rivals. A row's label counts as its first."""
        of_rivals = (self.rivals[..., None] == self.own[:, :, None]).tril_().any(3)
        of_shared = self.shared == self.shared.roll(1, 1)
        of_shared[:, 0] = False
        return torch.cat([of_shared, of_rivals.flatten(1)], 1)

    def places(self) -> Tensor:
        """Of each row's label and rivals among the shared classes, or else that of its label."""
        own = self.own.flatten(1)
        places = torch.searchsorted(self.shared, own).clamp_(max=self.shared.shape[1] - 1)
        found = (self.shared.gather(1, places) == own).view_as(self.own)
        places = places.view_as(self.own)
        return places.where(found, places[..., :1])


class Sampler(nn.Module):
    """Draws classes in proportion to √count. Its state alone decides the next draw."""

    edges: Tensor  # class j is drawn by a point from edges[j] up to edges[j + 1]
    phase: Tensor  # of the last draw's evenly spaced points
    own_counts: Tensor  # of the labels in this process's batches, then of their total
    rivals: Tensor  # A class stands for a rival that it lacks. The last row takes what is ignored.

    def __init__(self, classes: int, rivals: int, device: torch.device | str | None) -> None:
        super().__init__()
        zeros = partial(torch.zeros, dtype=torch.int64, device=device)
        self.register_buffer("edges", zeros(classes + 1))
        self.register_buffer("phase", zeros(()))
        self.register_buffer("own_counts", zeros(classes + 1))
        self.register_buffer("rivals", zeros(classes + 1, rivals, dtype=torch.int32))
        self.classes = classes
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self._seen = self._renew_at = 0
        self.pace = 1.0  # the share of Adam's learning rate that suits the classes' weights

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self._seen, self._renew_at, round(self.pace * _ONE)], device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        self._seen, self._renew_at, pace = state.tolist()
        self.pace = pace / _ONE

    def prepare(self, rows: int, counts: Tensor, draws: int) -> None:
        """Before each batch. `counts` are those of every worker's labels."""
        if not self._seen:
            self.phase.random_(_ONE)
            self.own_counts.zero_()
            self.rivals.copy_(torch.arange(self.classes + 1, device=counts.device)[:, None])
        if self._seen >= self._renew_at:
            # The ones give a class that has not been seen yet its chance.
            chances = _inclusion((counts + 1).float().sqrt(), draws)
            self.edges[0] = 0
            self.edges[1:] = (chances * _ONE).ceil().long().cumsum(0)
            labelled = (int(self.own_counts[-1]) + 1) / (self._seen + 1)  # the share of rows
            self.pace = _pace(counts.float(), labelled * rows)
            self._renew_at = int(_RENEWAL * self._seen + self.classes / 8)
        self._seen += rows

    def draw(self, labels: Tensor, kept: Tensor, draws: int) -> Sample:
        """For labels of shape blocks × rows, which count only where they are `kept`."""
        device = labels.device
        # Evenly spaced points hit each class with exactly its chance. Their phase moves on by the
        # golden ratio, which covers the classes more evenly than a random one would.
        phases = (self.phase + _GOLDEN * torch.arange(1, len(labels) + 1, device=device)) % _ONE
        self.phase.copy_(phases[-1])
        spacing = self.edges[-1] // draws
        points = spacing * torch.arange(draws, device=device) + spacing * phases[:, None] // _ONE
        drawn = torch.searchsorted(self.edges, points, right=True) - 1

        # An ignored row repeats a class that is scored anyway.
        labels = labels.where(kept, drawn[:, :1])
        shared, column = torch.cat([labels, drawn], 1).sort().values, labels[..., None]
        own = torch.cat([column, look_up(self.rivals, labels).where(kept[..., None], column)], 2)

        # The chances of being drawn and of being any one row's label, both negated.
        as_draw = (look_up(self.edges, shared) - look_up(self.edges[1:], shared)).float() / spacing
        total, ones = self.own_counts[-1], kept.long()
        as_label = (look_up(self.own_counts, shared) + 1).float() / (-self.classes - total)
        log_missed = as_draw.clamp_(min=-1).log1p_() + ones.sum(1, keepdim=True) * as_label.log1p_()
        self.own_counts.index_add_(0, labels.flatten(), ones.flatten())
        total += ones.sum()
        return Sample(shared, log_missed.expm1_().neg_().log_(), own)

    def remember(self, labels: Tensor, kept: Tensor, rivals: Tensor) -> None:
        """`rivals` are each row's, closest first. The order of the device's writes is no matter."""
        labels, rivals = labels.where(kept, self.classes).flatten(), rivals.flatten(0, 1)
        ordered, order = labels.sort(stable=True)
        first = look_up(order, torch.searchsorted(ordered, ordered))
        self.rivals.index_copy_(0, ordered, look_up(rivals, first).int())
        closest = rivals[:, :1].where(kept.view(-1, 1), self.classes)
        last = self.rivals[:, -1:]
        last.scatter_reduce_(0, closest, labels[:, None].int(), "amax", include_self=False)


def look_up(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]`, which takes a CPU several times as long."""
    return table.index_select(0, rows.flatten()).view(rows.shape + table.shape[1:])


def _inclusion(mass: Tensor, draws: int) -> Tensor:
    """Chances in proportion to `mass` as far as the cap of 1 allows, summing to `draws`."""
    largest = mass.topk(draws).values
    uncapped = draws - torch.arange(draws, device=mass.device)
    rates = uncapped / (mass.sum() - largest.cumsum(0) + largest)
    return (mass * rates.max()).clamp(max=1)


def _pace(counts: Tensor, batch: float) -> float:
    """Adam moves a class that is a label once in n steps by √n learning rates.

    Where the usual row's class is that rare, the head would learn its rows by heart before the
    network has learned anything. So this is 1/√n, for that class.
    """
    same_class = counts @ (counts - 1) / counts.sum().square().clamp(min=1)  # for two rows
    return float((batch * same_class).sqrt().clamp(_SLOWEST, 1))
