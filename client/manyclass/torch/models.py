"""Between PyTorch modules and manyclass's `Model`."""

from collections.abc import Sequence
from os import PathLike

import numpy as np
from torch import nn

from manyclass.torch.shared import as_array, assign, shapes_of, shared_tensors
from manyclass_core.data.objects import as_labels
from manyclass_core.errors import InputError
from manyclass_core.model.model import Model
from manyclass_core.recipes.network.layout import arrays_of, difference_in_shapes, model_of


def as_model(linear: nn.Linear, classes: Sequence[str] | Sequence[int] | None = None) -> Model:
    """A last layer as a `Model` over the network's features. `classes` names its outputs."""
    weights = as_array(linear.weight).copy()
    zeros = np.zeros(len(weights), np.float32)
    bias = zeros if linear.bias is None else as_array(linear.bias)
    labels = as_labels(np.arange(len(weights)) if classes is None else classes)
    if not len(labels) == len(labels.codes.values) == len(labels.names) == len(weights):
        raise InputError(f"the layer needs {len(weights):,} different class names, one an output")
    arrays = {"weights": weights, "bias": bias.copy(), "counts": zeros}
    return model_of(arrays, labels.names[labels.codes.values])


def load(module: nn.Module, model: Model | str | PathLike[str]) -> None:
    """Set the module to the network that a run trained: its result, or the file of it."""
    tensors = shared_tensors(module)
    arrays = arrays_of(model if isinstance(model, Model) else Model.load(model))
    shapes = {name: array.shape for name, array in arrays.items()}
    if difference := difference_in_shapes(shapes_of(tensors), shapes):
        raise InputError(f"the module and the model differ in {difference}")
    assign(tensors, arrays)
