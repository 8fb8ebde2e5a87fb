"""What turns a user's raw features into the vectors that class weights multiply."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol, Self

from manyclass_core.data.rows import Features, Kind
from manyclass_core.numerics.arrays import Array, Arrays

if TYPE_CHECKING:
    from manyclass_core.model.encoders.term_logits import TermLogits


@dataclass(frozen=True, eq=False)
class Encoded:
    vectors: Array  # rows × encoded width, float32
    extra_logits: TermLogits | None = None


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
