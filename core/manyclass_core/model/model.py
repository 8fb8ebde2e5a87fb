"""A trained classifier: an encoder, then one weight row and one bias a class."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from manyclass_core.arrays import Array
from manyclass_core.model.encoder import Encoder


@dataclass(frozen=True, eq=False)
class Model:
    """logits = encoder.encode(x).vectors @ weights.T + bias, plus the encoder's sparse term."""

    classes: Array
    encoder: Encoder
    weights: Array  # classes × encoded width, float32
    bias: Array
    counts: Array  # training rows of each class, float32
    # What adding a class later needs from the method, as plain JSON values.
    enrolment: Mapping[str, Any] = field(default_factory=dict)
