"""The last layer and its loss, for a network with very many classes."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from manyclass.torch import exact, sampled, sampling
from manyclass.torch.labels import IGNORED, assert_range, check_range, flat_labels
from manyclass.torch.recovery import Batch, recover
from manyclass.torch.row_steps import step_by_rows
from manyclass.torch.sampling import Sampler
from manyclass_core.errors import InputError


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
        self.sampler = Sampler(n_classes, sampling.RIVALS, device)
        self.reset_parameters()
        # Already now, since the first forward pass may be inside an optimiser's step.
        step_by_rows(self.weight, self.bias)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        step_by_rows(self.weight, self.bias)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        # Release 0.1 saved no sampler, and a new one soon learns what that knew.
        if (counts := state.get(f"{prefix}counts")) is not None:
            inner = f"{prefix}sampler."
            if not any(name.startswith(inner) for name in state):
                fresh = Sampler(self.n_classes, sampling.RIVALS, counts.device)
                state.update(fresh.state_dict(prefix=inner))
        super()._load_from_state_dict(state, prefix, *rest)

    def reset_parameters(self) -> None:
        if self.projection is not None:
            nn.init.normal_(self.projection, std=self.width**-0.5)
        # Near zero, since a seldom seen class has few steps in which to unlearn its start.
        bound = 0.1 * self.in_features**-0.5
        nn.init.uniform_(self.weight, -bound, bound)
        nn.init.zeros_(self.bias)
        self.counts.zero_()
        self.sampler.reset_parameters()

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
        labels = flat_labels(x, y)
        vectors = self.project(x).reshape(-1, self.width)
        losses = (self._training_losses if self.training else self._exact_losses)(vectors, labels)
        if reduction == "none":
            return losses.view(y.shape)
        # Unlike a sum over a count, this has a finite gradient where every label is ignored.
        return F.nll_loss(-losses[:, None], labels.clamp(max=0), reduction=reduction)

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
        checked = self._checked(batches), None if valid is None else self._checked(valid)
        return recover(self.projection, self.weight, self.bias, self.counts, self.draws, *checked)

    def project(self, x: Tensor) -> Tensor:
        self._check_width(x)
        return x if self.projection is None else F.linear(x, self.projection)

    def _check_width(self, x: Tensor) -> None:
        if x.shape[-1:] != (self.in_features,):
            raise InputError(f"the head takes {self.in_features} features, not {tuple(x.shape)}")

    def _checked(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Each batch's labelled rows, as a matrix on the head's device."""
        for x, y in batches:
            self._check_width(x)
            labels = flat_labels(x, y).to(self.weight.device)
            check_range(labels, self.n_classes)
            rows, kept = x.reshape(-1, self.in_features).to(labels.device), labels != IGNORED
            yield rows[kept], labels[kept]

    def _exact_losses(self, vectors: Tensor, labels: Tensor) -> Tensor:
        check_range(labels, self.n_classes)
        kept = labels != IGNORED
        losses, hits = exact.score(vectors[kept], self.weight, self.bias, labels[kept])
        if self.tally:
            self.tally(losses, hits)
        return losses.new_zeros(labels.shape).masked_scatter(kept, losses)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _training_losses(self, vectors: Tensor, labels: Tensor) -> Tensor:
        # Activation checkpointing repeats the forward pass within the backward one.
        repeated = torch._C._current_graph_task_id() != -1
        if self.draws >= self.n_classes:
            if not repeated:
                self._count(labels)
            vectors = vectors.where(labels[:, None] != IGNORED, 0)
            logits = F.linear(vectors, self.weight, self.bias)
            return F.cross_entropy(logits, labels, reduction="none")
        if repeated:
            raise InputError(
                "the head cannot draw the same classes twice: call it outside the checkpointed part"
            )
        if self.sparse and self._is_distributed():
            raise InputError("under DistributedDataParallel, make the head with sparse=False")
        if torch.is_autocast_enabled(vectors.device.type) and vectors.dtype != torch.float64:
            vectors = vectors.to(torch.get_autocast_dtype(vectors.device.type))
        self.sampler.prepare(len(labels), self.counts, self.draws)
        step_by_rows(self.weight, pace=self.sampler.pace)
        step_by_rows(self.bias)
        with torch.inference_mode():  # which calls each operation faster than `no_grad`
            scores = self._score(vectors, labels)
        return scores.with_gradient(vectors, self.weight, self.bias, self.sparse)

    def _score(self, vectors: Tensor, labels: Tensor) -> sampled.Scores:
        self._count(labels)
        return sampled.score(vectors, labels, self.weight, self.bias, self.sampler, self.draws)

    def _count(self, labels: Tensor) -> None:
        assert_range(labels, self.n_classes)
        self.counts.index_add_(0, labels.clamp(min=0), (labels != IGNORED).long())

    def _is_distributed(self) -> bool:
        """Whether DistributedDataParallel is calling, and is to average the head's gradient."""
        wrapper = nn.parallel.DistributedDataParallel._get_active_ddp_module()
        averaged = wrapper._module_parameters if wrapper else ()
        return self.weight.requires_grad and any(each is self.weight for each in averaged)
