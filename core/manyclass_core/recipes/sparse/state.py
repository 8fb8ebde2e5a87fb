"""The model that the sparse recipe works on."""

from dataclasses import dataclass

from manyclass_core.model.encoders.sparse_term import SparseTerm
from manyclass_core.model.quantised import QuantisedWeights
from manyclass_core.numerics.arrays import Array
from manyclass_core.training.sent_weights import SentWeights


@dataclass(frozen=True, eq=False)
class Means:
    """Each class's sum of embedded rows, and their weight."""

    directions: Array | QuantisedWeights  # of length 1; bfloat16, or of many classes in 8 bits
    lengths: Array
    mass: Array  # of every class
    classes: Array | None = None  # that have a direction and a length, if not all do


@dataclass(frozen=True, eq=False)
class Iterate:
    """All that a validation's verdict is about."""

    table: Array
    sent: SentWeights  # the table, as the shards found the means by it
    accumulators: Array  # Adagrad's, one a feature
    means: Means
    scale: float
    prior: float
    term: SparseTerm | None = None


@dataclass(frozen=True, eq=False)
class Inherited:
    """What a run builds on beside an encoder: the classes of any model that it continues."""

    classes: Array  # their positions in this run
    directions: Array
    mass: Array
    prior: float
    stiffness: Array  # what each embedded feature's accumulator starts higher by
