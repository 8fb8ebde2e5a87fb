"""Step sizes η_s, stage lengths T_s and averaging intervals I_s, all fixed before the first step.

With g = exp(c₁(s−1)): η_s = η₁/g, T_s = T₁·g and I_s = I₁·√g. The theorem derives c₁, T₁, I₁ and
the proximal term's γ from L and μ. Without those, the first three are set directly.
"""

import math
from dataclasses import dataclass
from typing import Self

from manyclass_core.errors import InputError
from manyclass_core.settings import Settings
from manyclass_core.training.stages import ExactStage

_STAGES = 8
_DECAY = 0.15
_PASSES = 4  # over all stages, given enough rows
_FEWEST_STEPS = 32
_FIRST_ROUNDS = 3
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Schedule:
    step_size: float  # η₁ = η₀K
    decay: float  # c₁
    steps: float  # T₁, before rounding
    local_steps: float  # I₁, before rounding
    growing: bool  # whether I_s grows
    pull: float  # 1/γ
    stages: int
    batch: int

    def stage(self, number: int) -> ExactStage:
        """Numbered from 1."""
        growth = math.exp(self.decay * (number - 1))
        steps = _round_up(self.steps * growth)
        interval = _round_up(self.local_steps * math.sqrt(growth if self.growing else 1))
        return ExactStage(self.step_size / growth, steps, min(interval, steps), self.batch)

    @property
    def total_steps(self) -> float:
        """Before rounding. The cap on the exponent is far past any run's end."""
        growth = (math.exp(min(self.decay * earlier, 100)) for earlier in range(self.stages))
        return self.steps * sum(growth)

    @classmethod
    def of(cls, settings: Settings, shards: int, rows: int, batch: int, suited: float) -> Self:
        """`suited` is a first step size that suits the data."""
        step_size = None if settings.step_size is None else settings.step_size * shards
        if (smoothness := settings.smoothness) and settings.pl_constant:
            limit = 1 / (3 * smoothness)
            if (step_size := step_size or limit) > limit * (1 + _ROUNDING):
                raise InputError(
                    f"the theorem needs η₀K ≤ 1/(3L), so with K = {shards} "
                    f"the step size must be at most {limit / shards:.6g}"
                )
            ratio = settings.pl_constant / smoothness
            decay, steps = ratio / (5 + ratio), 2 / (smoothness * step_size)
            local_steps = 1 / math.sqrt(shards * step_size)
        else:
            step_size = step_size or suited
            decay = _DECAY if settings.decay is None else settings.decay
            share = 1 / sum(math.exp(_DECAY * earlier) for earlier in range(_STAGES))
            usual = max(_PASSES * share * rows / (batch * shards), _FEWEST_STEPS)
            steps = settings.stage_steps or _round_up(usual)
            local_steps = settings.local_steps or steps / _FIRST_ROUNDS
            # The L for which the theorem would choose this T₁, within its limit on η₁.
            smoothness = 2 / (step_size * max(steps, 6))
        return cls(
            step_size=step_size,
            decay=decay,
            steps=steps,
            local_steps=settings.fixed_local_steps or local_steps,
            growing=settings.fixed_local_steps is None,
            pull=0.0 if settings.proximal is False else 2 * smoothness,
            stages=settings.stages or _STAGES,
            batch=batch,
        )


def _round_up(count: float) -> int:
    """A whole number stays itself, though division may have left it a hair above."""
    return max(1, math.ceil(count * (1 - _ROUNDING)))
