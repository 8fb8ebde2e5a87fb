"""What a user may choose about a run. None of it needs choosing."""

import math
from dataclasses import dataclass
from typing import Literal

from manyclass_core.errors import InputError


@dataclass(frozen=True)
class Settings:
    """Plain JSON values. None leaves the choice to the method."""

    method: Literal["auto", "paper"] = "auto"
    seed: int = 0
    time_limit: float | None = None
    class_weight: Literal["balanced"] | None = None

    def __post_init__(self) -> None:
        if self.method not in ("auto", "paper"):
            raise InputError(f"method must be auto or paper, not {self.method!r}")
        if self.class_weight not in (None, "balanced"):
            raise InputError(f"class weight must be balanced, not {self.class_weight!r}")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"seed must be from 0 to 2^63 - 1, not {self.seed}")
        if self.time_limit is not None and not 0 < self.time_limit < math.inf:
            raise InputError(f"time limit must be above 0 seconds, not {self.time_limit}")
