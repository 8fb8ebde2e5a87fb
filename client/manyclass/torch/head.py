"""The last layer and its loss, for a network with very many classes."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from manyclass.torch import exact
from manyclass.torch.recovery import recover
from manyclass.torch.row_steps import step_by_rows, take_rows
from manyclass.torch.sampling import Sampler
from manyclass_core.errors import InputError

IGNORED = -100  # as in F.cross_entropy


class ProjectedSoftmax(nn.Module):
    """Stands in for `nn.Linear(in_features, n_classes)` followed by `F.cross_entropy`.

    Features go through a fixed random projection to `width` coordinates. In training, a batch is
    scored against its labels, their rivals and `draws` sampled classes, and the optimiser steps
    only those classes' rows. None turns either saving off. `sparse=False` gives dense gradients,
    for code that needs them.
    """

    counts: Tensor
    projection: Tensor | None
    # Told each row's loss and whether its label came first, in evaluation mode.
    tally: Callable[[Tensor, Tensor], None] | None = None

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        width: int | None = 256,
        draws: int | None = 1024,
        sparse: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        sizes = {"in_features": in_features, "n_classes": n_classes, "width": width, "draws": draws}
        for name, size in sizes.items():
            if size is not None and size < 1:
                raise InputError(f"{name} must be at least 1, not {size}")
        self.in_features, self.n_classes, self.sparse = in_features, n_classes, sparse
        self.width = min(width or in_features, in_features)
        self.draws = min(draws or n_classes, n_classes)

        def empty(*shape: int) -> Tensor:
            return torch.empty(shape, device=device, dtype=dtype)

        projected = self.width < in_features
        self.register_buffer("projection", empty(self.width, in_features) if projected else None)
        self.weight = nn.Parameter(empty(n_classes, self.width))
        self.bias = nn.Parameter(empty(n_classes))
        self.register_buffer("counts", torch.empty(n_classes, dtype=torch.int64, device=device))
        self.reset_parameters()
        # Already now, since the first forward pass may be inside an optimiser's step.
        step_by_rows(self.weight, self.bias)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        step_by_rows(self.weight, self.bias)

    def reset_parameters(self) -> None:
        if self.projection is not None:
            nn.init.normal_(self.projection, std=self.width**-0.5)
        # Near zero, since a seldom seen class has few steps in which to unlearn its start.
        bound = 0.1 * self.in_features**-0.5
        nn.init.uniform_(self.weight, -bound, bound)
        nn.init.zeros_(self.bias)
        self.counts.zero_()
        self.sampler = Sampler(self.n_classes)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.n_classes}, width={self.width}, draws={self.draws}"

    def forward(
        self, x: Tensor, y: Tensor, reduction: Literal["mean", "sum", "none"] = "mean"
    ) -> Tensor:
        """The loss of features (..., in_features) with labels (...). Label -100 is ignored.

        In evaluation mode it is the exact cross-entropy over every class.
        """
        if reduction not in ("mean", "sum", "none"):
            raise InputError(f"reduction must be mean, sum or none, not {reduction!r}")
        rows, labels = self.labelled(x, y)
        vectors = self.project(rows)
        if self.training:
            losses: Tensor = self._training_losses(vectors, labels)
        else:
            losses, hits = exact.score(vectors, self.weight, self.bias, labels)
            if self.tally:
                self.tally(losses, hits)
        if reduction == "none":
            return losses.new_zeros(y.shape).masked_scatter(y != IGNORED, losses)
        return losses.mean() if reduction == "mean" else losses.sum()

    def logits(self, x: Tensor) -> Tensor:
        """(..., n_classes), so only for as many rows as that leaves room for."""
        return F.linear(self.project(x), self.weight, self.bias)

    @torch.no_grad()
    def top_k(self, x: Tensor, k: int = 5) -> tuple[Tensor, Tensor]:
        """Each row's k likeliest classes and their probabilities, best first, both (..., k)."""
        if k < 1:
            raise InputError(f"k must be at least 1, not {k}")
        vectors, k = self.project(x).reshape(-1, self.width), min(k, self.n_classes)
        classes, probabilities = exact.top_k(vectors, self.weight, self.bias, k)
        return classes.view(*x.shape[:-1], k), probabilities.view(*x.shape[:-1], k)

    def recover(
        self,
        batches: Iterable[tuple[Tensor, Tensor]],
        valid: Iterable[tuple[Tensor, Tensor]] | None = None,
    ) -> nn.Linear:
        """A full-width layer, from one pass over the training rows' (features, labels).

        It takes a damped step in the directions that the projection left out. Validation rows set
        the step's length, which may be zero; without `valid`, some of `batches` are held out.
        """
        return recover(self, batches, valid)

    def project(self, x: Tensor) -> Tensor:
        if x.shape[-1:] != (self.in_features,):
            raise InputError(f"the head takes {self.in_features} features, not {tuple(x.shape)}")
        return x if self.projection is None else F.linear(x, self.projection)

    def labelled(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The rows that are not ignored, as a matrix, and their labels."""
        if y.is_floating_point() or y.shape != x.shape[:-1]:
            raise InputError(
                f"features of shape {tuple(x.shape)} need whole labels of shape "
                f"{tuple(x.shape[:-1])}, not {y.dtype} of shape {tuple(y.shape)}"
            )
        rows, labels = x.reshape(-1, x.shape[-1]), y.reshape(-1).long()
        if (outside := (labels < 0) | (labels >= self.n_classes)).any():
            if len(wrong := labels[outside & (labels != IGNORED)]):
                raise InputError(f"label {int(wrong[0])} is not from 0 to {self.n_classes - 1}")
            return rows[~outside], labels[~outside]
        return rows, labels

    # Every batch has its own number of classes, and they are drawn in NumPy.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _training_losses(self, vectors: Tensor, labels: Tensor) -> Tensor:
        # Activation checkpointing repeats the forward pass within the backward one.
        repeated = torch._C._current_graph_task_id() != -1
        if not repeated:
            self.counts.index_add_(0, labels, torch.ones_like(labels))
        if self.draws >= self.n_classes:
            logits = F.linear(vectors, self.weight, self.bias)
            return F.cross_entropy(logits, labels, reduction="none")
        if repeated:
            raise InputError(
                "the head cannot draw the same classes twice: call it outside the checkpointed part"
            )
        if self.sparse and self._is_distributed():
            raise InputError("under DistributedDataParallel, make the head with sparse=False")
        sample = self.sampler.draw(labels, self.counts, self.draws)
        if self.sparse:
            weight = take_rows(self.weight, sample.classes, self.sampler.pace)
            bias = take_rows(self.bias, sample.classes)
        else:
            weight, bias = self.weight[sample.classes], self.bias[sample.classes]
        logits = sample.logits(vectors, weight, bias)
        self.sampler.remember(sample, logits)
        return F.cross_entropy(logits, sample.targets, reduction="none")

    def _is_distributed(self) -> bool:
        """Whether DistributedDataParallel is calling, and is to average the head's gradient."""
        wrapper = nn.parallel.DistributedDataParallel._get_active_ddp_module()
        averaged = wrapper._module_parameters if wrapper else ()
        return self.weight.requires_grad and any(each is self.weight for each in averaged)
