"""What turns a user's raw features into the vectors that class weights multiply."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

from manyclass_core.data.ragged import Ragged
from manyclass_core.data.rows import Features, Kind
from manyclass_core.numerics.arrays import Array, Arrays


class ExtraLogits(Protocol):
    """What some rows' logits have beside the class weights and the bias."""

    @property
    def seen(self) -> Ragged | None:
        """The classes that each very row was trained on, if any are remembered."""

    def adder(self) -> Callable[[slice, Array], None]:
        """A function that adds them to the logits of one tile of classes after another."""

    def at(self, classes: Ragged) -> Array:
        """Those of each row's listed classes, in a column for each of their terms."""


@dataclass(frozen=True, eq=False)
class Encoded:
    vectors: Array  # rows × encoded width, float32
    extra_logits: ExtraLogits | None = None


class Encoder(Protocol):
    name: ClassVar[str]

    @property
    def kind(self) -> Kind:
        """The rows that it takes."""

    def encode(self, features: Features) -> Encoded:
        """Encode a block of rows. Features of the wrong kind or width raise InputError."""

    def for_classes(self, sources: Array) -> Self:
        """This encoder for a new class list: class j was `sources[j]`, or is new if UNKNOWN."""

    def check(self, classes: int, width: int) -> None:
        """Raise ValueError unless its arrays fit each other, and weights of this shape."""

    def to_arrays(self) -> Arrays: ...

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self: ...
