"""A model whose answers a test can choose."""

import numpy as np

from manyclass_core.data.objects import as_labels
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.model.familiarity import CUES, Familiarity
from manyclass_core.model.model import Model


def model_of(names):
    """Its logits are its features, and a row is as familiar as its best class is likely."""
    labels = as_labels(list(names))
    identity = np.eye(len(labels), dtype=np.float32)
    return Model(
        classes=labels.names[labels.codes.values],
        encoder=DenseEncoder(np.zeros(len(labels)), identity),
        weights=identity,
        bias=np.zeros(len(labels), np.float32),
        counts=np.ones(len(labels), np.float32),
        familiarity=Familiarity(np.eye(CUES)[0], np.linspace(0, 2, 20)),
    )
