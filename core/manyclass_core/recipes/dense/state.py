"""The model that dense steps work on, under the default recipe or the published one."""

from dataclasses import dataclass, field

import numpy as np

from manyclass_core.model.model import Model
from manyclass_core.model.quantised import QuantisedWeights
from manyclass_core.numerics.arrays import Array
from manyclass_core.recipes.dense.rows import DenseRows
from manyclass_core.recipes.dense.transfer import Transfer
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.sent_weights import SentWeights
from manyclass_core.training.stages import Stages


@dataclass(frozen=True, eq=False)
class Iterate:
    """What steps change."""

    weights: Array | QuantisedWeights  # classes × the leading coordinates; float32 once trained
    bias: Array
    accumulators: Array  # Adagrad's, one a class
    trained: bool = True  # or else the closed form

    @property
    def matrix(self) -> Array:
        """The weights in float32, as steps need them."""
        return self.weights if isinstance(self.weights, np.ndarray) else self.weights[:]

    @property
    def width(self) -> int:
        return int(self.weights.shape[1])


@dataclass(eq=False, kw_only=True)
class Linear:
    data: Dataset
    rows: DenseRows
    mass: Array  # of each class, from which its prior follows
    iterate: Iterate
    transfer: Transfer
    stages: Stages = field(default_factory=Stages)

    def sent_weights(self) -> SentWeights:
        return self.transfer.send(self.iterate.weights)

    def model(self) -> Model:
        iterate, data = self.iterate, self.data
        encoder, counts = self.rows.encoder(iterate.width), data.counts + data.old_counts
        return Model(
            data.classes,
            encoder,
            iterate.weights,
            iterate.bias,
            counts,
            columns=data.columns,
            reading=data.reading,
        )
