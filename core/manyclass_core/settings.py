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

    # For experiments on dense rows.
    projected_width: int | None = None  # m
    step_size: float | None = None  # of the first stage
    merge: Literal["agreement", "mean"] | None = None
    class_sampling: bool | None = None
    closed_form: bool = True  # False starts the stages from zero

    def __post_init__(self) -> None:
        if self.method not in ("auto", "paper"):
            raise InputError(f"method must be auto or paper, not {self.method!r}")
        if self.class_weight not in (None, "balanced"):
            raise InputError(f"class weight must be balanced, not {self.class_weight!r}")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"seed must be from 0 to 2^63 - 1, not {self.seed}")
        if self.time_limit is not None and not 0 < self.time_limit < math.inf:
            raise InputError(f"time limit must be above 0 seconds, not {self.time_limit}")
        if self.projected_width is not None and self.projected_width < 1:
            raise InputError(f"projected width must be at least 1, not {self.projected_width}")
        if self.step_size is not None and not 0 < self.step_size < math.inf:
            raise InputError(f"step size must be above 0, not {self.step_size}")
        if self.merge not in (None, "agreement", "mean"):
            raise InputError(f"merge must be agreement or mean, not {self.merge!r}")
