"""Lets any element-wise optimiser step only those rows of a table that a batch has scored.

Most optimisers refuse a sparse gradient, or make it dense. So for the length of a step the
optimiser is handed an excerpt in the table's place: the scored rows, with their gradient and their
rows of its state. Afterwards they are written back. The module itself is never without its table,
even if the step is interrupted.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.optim import LBFGS, Adam, AdamW, Optimizer, SparseAdam
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from manyclass.torch.repeats import summed
from manyclass_core.errors import InputError


@dataclass(frozen=True, eq=False)
class _Excerpt:
    table: Tensor
    rows: Tensor
    parameters: list[Tensor]  # of the optimiser's group
    place: int


_MOMENTUM = "exp_avg"
_PACE = "_manyclass_pace"  # the attribute that marks a table

_excerpts: WeakKeyDictionary[Optimizer, list[_Excerpt]] = WeakKeyDictionary()
_own_groups: WeakKeyDictionary[Optimizer, list[dict[str, Any]]] = WeakKeyDictionary()


def step_by_rows(*tables: Tensor, pace: float = 1.0) -> None:
    """Mark these parameters. `pace` multiplies Adam's learning rate for their rows.

    Optimisers treat all other parameters as they always have.
    """
    _hook_optimisers()
    for table in tables:
        setattr(table, _PACE, pace)


@cache
def _hook_optimisers() -> None:
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)


def _before_step(optimizer: Optimizer, args: Any, kwargs: Any) -> tuple[Any, Any] | None:
    if torch.compiler.is_dynamo_compiling():
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        if tables := [each for each in parameters if hasattr(each, _PACE)]:
            _refuse_to_compile(tables)
        return None
    _write_back(optimizer)  # left by a step that raised
    if isinstance(optimizer, SparseAdam | LBFGS):  # which take sparse gradients as they are
        return None
    places = [
        (group["params"], place)
        for group in optimizer.param_groups
        for place, parameter in enumerate(group["params"])
        if hasattr(parameter, _PACE)
    ]
    if places and (closure := args[1] if len(args) > 1 else kwargs.get("closure")):
        # The gradient must exist before its rows can be picked.
        with torch.enable_grad():
            loss = closure()
        args, kwargs = args[:1], kwargs | {"closure": lambda: loss}
    for parameters, place in places:
        table = parameters[place]
        if table.grad is not None and table.grad.is_sparse:
            rows, parameters[place] = _excerpt(optimizer, table, table.grad)
            _excerpts.setdefault(optimizer, []).append(_Excerpt(table, rows, parameters, place))
        elif _lacks_momentum(optimizer, table):
            optimizer.state[table][_MOMENTUM] = torch.zeros_like(table)
    if optimizer in _excerpts and _is_adam(optimizer):
        _drop_momentum(optimizer)
    return args, kwargs


def _after_step(optimizer: Optimizer, *_: object) -> None:
    if not torch.compiler.is_dynamo_compiling():
        _write_back(optimizer)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _refuse_to_compile(tables: list[Tensor]) -> None:
    if any(table.grad is not None and table.grad.is_sparse for table in tables):
        raise InputError(
            "a compiled optimiser step cannot take the head's sparse gradients: "
            "give the head's parameters an optimiser of their own, and do not compile its step"
        )


def _excerpt(optimizer: Optimizer, table: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """A row's repeats all take the same step, so it does not matter which is written back."""
    rows, sums = summed(gradient)
    excerpt = torch.nn.Parameter(table.detach().index_select(0, rows))
    excerpt.grad = sums
    state = optimizer.state[excerpt] = {
        name: value.index_select(0, rows) if _is_shaped_like(table, value) else value
        for name, value in optimizer.state[table].items()
    }
    if _lacks_momentum(optimizer, table):
        state[_MOMENTUM] = torch.zeros_like(excerpt)
    return rows, excerpt


def _drop_momentum(optimizer: Optimizer) -> None:
    """For this step, put the excerpts in groups of their own, at their pace and with β₁ = 0.

    Momentum spreads a gradient over a row's next ten steps, and a row that is seldom scored would
    wait whole passes for those. Without it Adam moves the row as far, but at once, and a third of
    the head's memory is saved.
    """
    paces = {
        taken.parameters[taken.place]: getattr(taken.table, _PACE) for taken in _excerpts[optimizer]
    }
    _own_groups[optimizer], optimizer.param_groups = optimizer.param_groups, []
    for group in _own_groups[optimizer]:
        others = [parameter for parameter in group["params"] if parameter not in paces]
        at_once = group | {"betas": (0.0, group["betas"][1])}
        optimizer.param_groups += [group | {"params": others}] if others else []
        optimizer.param_groups += [
            at_once | {"params": [rows], "lr": paces[rows] * group["lr"]}
            for rows in group["params"]
            if rows in paces
        ]


@torch.no_grad()
def _write_back(optimizer: Optimizer) -> None:
    if optimizer in _own_groups:
        optimizer.param_groups = _own_groups.pop(optimizer)
    for taken in _excerpts.pop(optimizer, []):
        excerpt, table = taken.parameters[taken.place], taken.table
        taken.parameters[taken.place] = table
        table.index_copy_(0, taken.rows, excerpt)
        state = optimizer.state[table]
        stepped = optimizer.state.pop(excerpt)
        if _is_adam(optimizer) and _MOMENTUM not in state:
            stepped.pop(_MOMENTUM, None)
        for name, value in stepped.items():
            if not _is_shaped_like(excerpt, value):
                state[name] = value
                continue
            if state.get(name) is None:
                state[name] = value.new_zeros(table.shape)
            state[name].index_copy_(0, taken.rows, value)


def _lacks_momentum(optimizer: Optimizer, table: Tensor) -> bool:
    state = optimizer.state[table]
    return bool(state) and _is_adam(optimizer) and _MOMENTUM not in state


def _is_adam(optimizer: Optimizer) -> bool:
    return isinstance(optimizer, Adam | AdamW)


def _is_shaped_like(tensor: Tensor, value: object) -> bool:
    return isinstance(value, Tensor) and value.shape == tensor.shape
