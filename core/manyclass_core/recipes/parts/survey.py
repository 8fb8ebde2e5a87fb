"""What mixed rows consist of, and where their numbers lie."""

from dataclasses import fields

import numpy as np

from manyclass_core.data.mixed import Mixed
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes, Update, values_of, whole
from manyclass_core.engine.work import Work
from manyclass_core.errors import InputError
from manyclass_core.limits import MAX_WIDTH
from manyclass_core.model.encoders.inputs import Inputs
from manyclass_core.model.encoders.numeric import Numeric
from manyclass_core.model.pretrained.encoder import Pretrained
from manyclass_core.numerics.arrays import Array
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.milestones import Run

_MEMBERS = [member.name for member in fields(Mixed)]
_SAMPLE_ROWS = 1 << 14
# A column gets so many ramps, unless that would make more than so many in all.
_RAMPS, _ALL_RAMPS = 16, 512


def find_inputs(run: Run, data: Dataset) -> Rounds[Inputs]:
    if data.indices is not None:
        return Inputs(
            "sparse", ("vectors",), Numeric(vectors=0.0 * data.indices), None, data.indices
        )
    if run.init and run.init.inputs and run.init.kind == data.kind == "sparse":
        return run.init.inputs
    shards = [values_of(update) for update in (yield Survey()) if update]
    if (
        len({(own["members"].tobytes(), *(own[k].shape for k in sorted(own))) for own in shards})
        != 1
    ):
        raise InputError("the shards hold different kinds of columns")

    def average(name: str) -> Array | None:
        if name not in shards[0]:
            return None
        counts, *sums = sum(own[name] for own in shards).T  # type: ignore[union-attr]
        means: Array = np.column_stack(sums) / np.maximum(counts, 1)[:, None]
        return means if name == "numbers" else means[:, 0]

    members = tuple(name for name, has in zip(_MEMBERS, shards[0]["members"], strict=True) if has)
    encoder = run.progress.reading.get("encoder")
    if "images" in members and not encoder:
        raise InputError("images need --encoder, such as facebook/dinov2-small")
    numeric = Numeric(average("numbers"), average("vectors"), average("encoded"))
    return Inputs(data.kind, members, numeric, Pretrained(**encoder) if encoder else None)


class Survey(Task, kind="parts.survey"):
    """For each column: how many sampled rows have it, and that times its quantiles or its mean."""

    def may_return(self) -> Shapes:
        means: Shapes = dict.fromkeys(("vectors", "encoded"), (MAX_WIDTH, 2))
        return means | {"members": (len(_MEMBERS),), "numbers": (MAX_WIDTH, _RAMPS + 2)}

    def perform(self, work: Work) -> Update:
        if not isinstance(rows := work.shard.rows.features, Mixed) or not len(rows):
            return {}
        chosen = np.sort(work.random().choice(len(rows), min(len(rows), _SAMPLE_ROWS), False))
        found: dict[str, Array] = {"members": np.isin(_MEMBERS, [*rows.given]).astype(np.uint8)}
        for name in {"numbers", "vectors", "encoded"} & rows.members.keys():
            values = rows.members[name][chosen]
            counts = np.count_nonzero(~np.isnan(values), axis=0)
            if name == "numbers":
                shares = np.linspace(0, 1, np.clip(_ALL_RAMPS // len(counts), 1, _RAMPS) + 1)
                sums = (counts * np.nanquantile(np.where(counts, values, 0), shares, axis=0)).T
            else:
                sums = np.nansum(values, axis=0, dtype=np.float64)
            found[name] = np.column_stack([counts, sums])
        return whole(found)
