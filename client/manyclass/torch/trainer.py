"""The tasks of core's network plan, done with the user's module, optimiser and loader."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from manyclass.torch.clipping import clip_grad_norm_
from manyclass.torch.repeats import add_once
from manyclass.torch.shared import as_array, assign, head_of, shapes_of, shared_tensors
from manyclass_core.engine.merge import change
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Part, Update
from manyclass_core.engine.work import Work
from manyclass_core.errors import InputError, TrainingError
from manyclass_core.numerics.arrays import Arrays
from manyclass_core.recipes.network.layout import Description
from manyclass_core.recipes.network.tasks import NetworkSteps, Offer, ScoreNetwork
from manyclass_core.training.stages import loss_part


@dataclass(eq=False)
class Trainer:
    """The optimiser's state stays here, and starts afresh if the script does."""

    module: nn.Module
    optimizer: Optimizer
    loader: Any  # has a length, and can be gone through again and again
    valid: Iterable[Any]
    loss: Callable[[Any], Tensor]
    passes: float
    proximal: float
    max_grad_norm: float | None = None
    _batches: Iterator[Any] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if isinstance(self.valid, Iterator):
            raise InputError("valid is gone through more than once, so it cannot be an iterator")
        if self.max_grad_norm is not None and not self.max_grad_norm > 0:
            raise InputError(f"max_grad_norm must be above 0, not {self.max_grad_norm}")
        self._tensors = shared_tensors(self.module)
        self._step_sizes = [float(group["lr"]) for group in self.optimizer.param_groups]
        rows, batch = _rows_and_batch(self.loader)
        self.description = Description(
            shapes=shapes_of(self._tensors),
            buffers=[n for n, t in self._tensors.items() if not isinstance(t, nn.Parameter)],
            rows=rows,
            batch=batch,
            step_size=max(self._step_sizes),
            passes=self.passes,
            proximal=self.proximal,
        )

    def difference(self, task: Task) -> str | None:
        """From the run that the task belongs to."""
        if isinstance(task, Offer | NetworkSteps | ScoreNetwork):
            return self.description.difference(task.description)
        return None

    def perform(self, task: Task, work: Work) -> Update:
        match task:
            case NetworkSteps():
                return self._take_steps(task, work)
            case ScoreNetwork():
                return self._score(task, work)
            case Offer():
                offered = {} if work.shard.index else self._tensors
                return {name: Part(as_array(tensor)) for name, tensor in offered.items()}
        return {"description": Part(self.description.to_array())}

    def _take_steps(self, task: NetworkSteps, work: Work) -> Update:
        step_size, span = task.local.step_size, task.local.span
        assign(self._tensors, task.arrays)
        self.module.train()
        pull_back = self._proximal_term(task.anchors)
        start, stop = (round(passes * len(self.loader)) for passes in span)
        self._batches = self._batches or _endless(self.loader, int(span[0]))
        losses = []
        with self._at_step_size(step_size):
            for rows in islice(self._batches, stop - start):
                self.optimizer.zero_grad()
                loss = self.loss(rows)
                loss.backward()
                if self.max_grad_norm is not None:
                    clip_grad_norm_(self.module.parameters(), self.max_grad_norm)
                pull_back()
                self.optimizer.step()
                losses.append(loss.detach())
                work.tick(self.description.batch)
        total = float(torch.stack(losses).float().sum()) if losses else 0.0
        if not math.isfinite(total):
            raise TrainingError(f"the loss is {total} at a learning rate of {step_size:g}")
        rows = self.description.batch
        return self._changes(task.arrays) | {"loss": loss_part(total * rows, len(losses) * rows)}

    @torch.no_grad()
    def _score(self, task: ScoreNetwork, work: Work) -> Update:
        assign(self._tensors, task.arrays)
        self.module.eval()
        head, totals = head_of(self.module), np.zeros(3)

        def tally(losses: Tensor, hits: Tensor) -> None:
            totals[:] += len(losses), int(hits.sum()), float(losses.sum())
            work.tick(0)

        head.tally = tally
        try:
            for rows in self.valid:
                self.loss(rows)
        finally:
            head.tally = None
        return {"totals": Part(totals)}

    def _changes(self, pulled: Arrays) -> dict[str, Part]:
        changes = {}
        for name, tensor in self._tensors.items():
            after, before = as_array(tensor), pulled[name]
            rows = np.flatnonzero((after != before).reshape(len(after), -1).any(axis=1))
            if len(rows):
                changes[name] = change(after, before, rows, exact=name in self.description.buffers)
        return changes

    def _proximal_term(self, pulled: Arrays) -> Callable[[], None]:
        """Adds the gradient of ‖z − anchor‖² / 2γ, on the rows that have a gradient."""
        anchors = {
            tensor: torch.tensor(anchor).view(tensor.shape).to(tensor)
            for name, tensor in self._tensors.items()
            if (anchor := pulled.get(name)) is not None
        }

        @torch.no_grad()
        def pull_back() -> None:
            for tensor, anchor in anchors.items():
                if tensor.grad is not None and tensor.grad.is_sparse:
                    rows = tensor.grad._indices()[0]
                    add_once(tensor.grad, self.proximal * (tensor[rows] - anchor[rows]))
                elif tensor.grad is not None:
                    tensor.grad.add_(tensor - anchor, alpha=self.proximal)

        return pull_back

    @contextmanager
    def _at_step_size(self, step_size: float) -> Iterator[None]:
        """The groups keep their proportions, and get their own rates back afterwards."""

        groups = self.optimizer.param_groups  # A step that raises leaves others in their place.

        def scale(factor: float) -> None:
            for group, own in zip(groups, self._step_sizes, strict=True):
                group["lr"] = factor * own

        scale(step_size / self.description.step_size)
        try:
            yield
        finally:
            scale(1)


def call_on_batch(module: nn.Module, batch: Any) -> Tensor:
    """The loss of a module that takes a batch's members as its arguments."""
    device = head_of(module).weight.device

    def moved(member: Any) -> Any:
        return member.to(device) if isinstance(member, Tensor) else member

    if isinstance(batch, Mapping):
        loss = module(**{name: moved(member) for name, member in batch.items()})
    else:
        loss = module(*map(moved, batch))
    if not isinstance(loss, Tensor) or loss.ndim:
        raise InputError("module(*batch) must return the loss; if it does not, give `loss`")
    return loss


def _endless(loader: Any, first_pass: int) -> Iterator[Any]:
    for number in count(first_pass):
        if hasattr(sampler := getattr(loader, "sampler", None), "set_epoch"):
            sampler.set_epoch(number)  # type: ignore[union-attr]
        batches = iter(loader)
        try:
            yield next(batches)
        except StopIteration:
            raise InputError("the loader gave no batch in its second pass") from None
        yield from batches


def _rows_and_batch(loader: Any) -> tuple[int, int]:
    """To within a batch. They weigh the shard and count its work."""
    try:
        batches = len(loader)
    except TypeError:
        raise InputError("the loader must have a length, since work is counted in passes") from None
    if not batches:
        return 0, 1
    if not (batch := getattr(loader, "batch_size", None)):
        first = next(iter(loader))
        members = first.values() if isinstance(first, Mapping) else first
        batch = next((len(member) for member in members if isinstance(member, Tensor)), 1)
    return batches * batch, batch
