"""All that the dense recipe carries from one transition to the next."""

from dataclasses import dataclass

from manyclass_core.model.enrolment import DenseEnrolment
from manyclass_core.model.model import Model
from manyclass_core.model.prototypes import Prototypes
from manyclass_core.numerics.arrays import Array
from manyclass_core.recipes.dense.rows import DenseRows
from manyclass_core.recipes.dense.schedule import Course
from manyclass_core.recipes.dense.statistics import HeldOut
from manyclass_core.recipes.dense.transfer import SentWeights, Transfer
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.stages import Stages


@dataclass(frozen=True, eq=False)
class Iterate:
    """What steps change."""

    weights: Array  # classes × the leading coordinates
    bias: Array
    accumulators: Array  # Adagrad's, one a class

    @property
    def width(self) -> int:
        return int(self.weights.shape[1])


@dataclass(eq=False)
class Linear:
    """What the default recipe shares with the published one."""

    data: Dataset
    rows: DenseRows
    mass: Array  # the weight of each class's training examples
    iterate: Iterate
    transfer: Transfer
    stages: Stages

    def sent_weights(self) -> SentWeights:
        return self.transfer.send(self.iterate.weights)

    def model(self) -> Model:
        iterate, data = self.iterate, self.data
        encoder = self.rows.encoder(iterate.width)
        return Model(
            data.classes,
            encoder,
            iterate.weights,
            iterate.bias,
            data.counts,
            columns=data.columns,
            reading=data.reading,
        )


@dataclass(frozen=True, eq=False)
class Baseline:
    """The validation losses of the model that the stages start from."""

    whole: Array
    projected: Array


@dataclass(eq=False)
class DenseState(Linear):
    enrolment: DenseEnrolment
    held_out: HeldOut
    variances: Array | None = None  # of each coordinate; a continued model is never projected
    prototypes: Prototypes | None = None
    baseline: Baseline | None = None
    trust: Array | None = None  # the part of the accumulators that ties a class to its mean
    course: Course | None = None
    before: Iterate | None = None  # the current stage
