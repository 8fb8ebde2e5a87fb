"""A network's stages, fixed by the number of passes that it is given.

Stages are equally long and the step size falls evenly towards zero. A network wants most of its
steps large, and its validation loss can stand still for long before it falls, so neither the
paper's geometric decay nor the dense recipe's halving on a small gain suits it. As in the paper,
I_s grows as 1/√η_s.
"""

import math

from manyclass_core.training.stages import Stage

_STAGES = 8
_LOCAL_STEPS = 40  # I₁
_ALONE = 16  # A lone shard drifts from no other: its rounds only bound what a crash loses.


def stages(step_size: float, passes: float, shard_rows: list[int], batch: int) -> list[Stage]:
    steps = passes * max(shard_rows) / batch
    count = max(1, min(_STAGES, int(steps)))
    first = _LOCAL_STEPS * (_ALONE if len(shard_rows) == 1 else 1)
    shares = [1 - number / count for number in range(count)]
    return [
        Stage(
            step_size=share * step_size,
            passes=passes / count,
            rounds=max(1, round(steps / count * math.sqrt(share) / first)),
            batch=batch,
        )
        for share in shares
    ]
