"""Which of a module's tensors make up z, and under what names the server holds them."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from manyclass.torch.head import ProjectedSoftmax
from manyclass_core.engine.update import Shape
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array


def head_of(module: nn.Module) -> ProjectedSoftmax:
    heads = [part for part in module.modules() if isinstance(part, ProjectedSoftmax)]
    if len(heads) != 1:
        raise InputError(f"the module must hold one ProjectedSoftmax, but holds {len(heads)}")
    return heads[0]


def shared_tensors(module: nn.Module) -> dict[str, Tensor]:
    """The parameters and saved buffers, each once however often it is tied.

    They travel as finite float32. A buffer that cannot, such as a mask of infinities, stays as the
    script built it. The head's sampler stays with its worker.
    """
    head = head_of(module)
    own = {"weights": head.weight, "bias": head.bias, "counts": head.counts}
    if head.projection is not None:
        own["projection"] = head.projection
    seen = set(map(id, [*own.values(), *head.sampler.buffers()]))
    for name, tensor in module.state_dict(keep_vars=True).items():
        if not isinstance(tensor, Tensor) or name.endswith("sampler._extra_state"):
            continue
        if id(tensor) not in seen and _travels(name, tensor):
            seen.add(id(tensor))
            own["network." + name.replace("_orig_mod.", "")] = tensor  # torch.compile adds that
    return own


def shapes_of(tensors: Mapping[str, Tensor]) -> dict[str, Shape]:
    return {name: tuple(tensor.shape) or (1,) for name, tensor in tensors.items()}


def as_array(tensor: Tensor) -> Array:
    """Shares the tensor's memory where it can. A scalar becomes one row."""
    return np.atleast_1d(tensor.detach().to("cpu", torch.float32).numpy())


@torch.no_grad()
def assign(tensors: Mapping[str, Tensor], arrays: Mapping[str, Array]) -> None:
    for name, tensor in tensors.items():
        values = torch.tensor(arrays[name]).view(tensor.shape)
        tensor.copy_(values if tensor.is_floating_point() else values.round())


def _travels(name: str, tensor: Tensor) -> bool:
    if tensor.is_complex() or nn.parameter.is_lazy(tensor):
        raise InputError(f"{name} is complex or not yet initialised, so it cannot be shared")
    if isinstance(tensor, nn.Parameter):
        return tensor.numel() > 0
    largest = torch.inf if tensor.is_floating_point() else 1 << 24
    return tensor.numel() > 0 and bool((tensor.float().abs() < largest).all())
