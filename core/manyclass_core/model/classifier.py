"""What a model consists of: an encoder, then one weight row and one bias a class."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from manyclass_core.data.options import Kind, Reading, ReadOptions
from manyclass_core.data.ragged import Ragged, Strings
from manyclass_core.data.rows import Features, Sparse
from manyclass_core.errors import InputError
from manyclass_core.model.acceptance import Acceptance
from manyclass_core.model.encoders.base import Encoder
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.model.encoders.inputs import Inputs
from manyclass_core.model.enrolment import Enrolment, Scatter
from manyclass_core.model.familiarity import Familiarity
from manyclass_core.model.prototypes import Prototypes
from manyclass_core.model.quantised import QuantisedWeights
from manyclass_core.model.searching import Searcher
from manyclass_core.model.tags import Tagger
from manyclass_core.numerics.arrays import Array, Arrays


@dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """logits = encoder.encode(x).vectors @ weights.T + bias, plus the encoder's sparse term."""

    classes: Array
    encoder: Encoder
    weights: Array | QuantisedWeights  # classes × encoded width, float32
    bias: Array
    counts: Array  # training rows of each class, float32
    enrolment: Enrolment | None = None  # what adding a class later needs from the recipe
    familiarity: Familiarity | None = None  # None where there were no validation rows
    reject: float | None = None  # rows whose familiarity is below this are "none of these"
    columns: tuple[str, ...] = ()  # the table columns that the features came from, if any
    prototypes: Prototypes | None = None  # of a dense model that has left the closed form
    scatter: Scatter | None = None  # from which a dense model's closed form can be fitted anew
    learned: Array | None = None  # the keys of its training examples
    network: Arrays = field(default_factory=dict)  # a PyTorch backbone that makes the features
    reading: Reading = field(default_factory=dict)  # its label column, and how rows were read
    tagger: Tagger | None = None  # of a model that was trained on several labels a row
    acceptance: Acceptance | None = None  # None unless held-out rows have judged this very model
    precision: float | None = None  # how often accepted rows are to be right

    @property
    def kind(self) -> Kind:
        return self.encoder.kind

    @cached_property
    def searcher(self) -> Searcher | None:
        """If the model has an index."""
        return Searcher.of(self.weights, self.bias)

    @cached_property
    def threshold(self) -> float:
        """The least score of an accepted row. Infinite if none can be accepted."""
        if self.precision is None:
            raise InputError("the model has no precision to accept rows at: see `accepting`")
        return self.acceptance.at(self.precision)[0] if self.acceptance else math.inf

    @property
    def inputs(self) -> Inputs | None:
        """Of a model of mixed rows, of well filled sparse ones, or with a pretrained encoder."""
        return getattr(self.encoder, "inputs", None)

    def blank(self) -> Features:
        """One row of the kind that it takes, which says nothing."""
        if self.inputs and self.kind != "sparse":
            return self.inputs.blank()
        if isinstance(self.encoder, DenseEncoder):
            return self.encoder.centre[None]
        if self.kind == "text":
            return Strings.of([""])
        return Sparse(Ragged(np.empty(0, np.int64), np.zeros(2, np.int64)), np.empty(0, np.float32))

    def read_options(self, given: ReadOptions | None = None) -> ReadOptions:
        """For reading rows as the training rows were, unless the `given` options say otherwise."""
        return given.expecting(self.kind, self.columns, self.reading) if given else self._options

    @cached_property
    def _options(self) -> ReadOptions:
        return self.read_options(ReadOptions())
