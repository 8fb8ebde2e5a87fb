"""Train a PyTorch network under the projected softmax. Needs `pip install manyclass[torch]`."""

from manyclass.torch.clipping import clip_grad_norm_
from manyclass.torch.head import ProjectedSoftmax
from manyclass.torch.joining import join
from manyclass.torch.models import as_model, load

__all__ = ["ProjectedSoftmax", "as_model", "clip_grad_norm_", "join", "load"]
