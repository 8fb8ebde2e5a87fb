"""Gradient clipping, since PyTorch's own cannot take the norm of a sparse gradient."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from manyclass.torch.repeats import each_once


@torch.no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0
) -> Tensor:
    """As `torch.nn.utils.clip_grad_norm_`. Returns the norm before clipping."""
    parameters = [parameters] if isinstance(parameters, Tensor) else parameters
    gradients = [each.grad for each in parameters if each.grad is not None]
    norm: Tensor = nn.utils.get_total_norm(map(_entries, gradients), norm_type)
    factor = (max_norm / (norm + 1e-6)).clamp(max=1)
    for gradient in gradients:
        (gradient._values() if gradient.is_sparse else gradient).mul_(factor.to(gradient.device))
    return norm


def _entries(gradient: Tensor) -> Tensor:
    if not gradient.is_sparse:
        return gradient
    return each_once(gradient) if gradient.sparse_dim() == 1 else gradient.coalesce().values()
