"""Stagewise local steps on a network that the workers bring, move by move.

The server sees named arrays and never the code. The worker halves are `manyclass.torch`'s.
"""

from dataclasses import asdict

from manyclass_core.engine.merge import Rule, total
from manyclass_core.engine.plan import Move, Next, State, move
from manyclass_core.engine.progress import Score
from manyclass_core.engine.task import Task, values_of
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array, prefixed
from manyclass_core.recipes.network.layout import Description, model_of
from manyclass_core.recipes.network.schedule import stages
from manyclass_core.training.milestones import record
from manyclass_core.training.stages import Stage, open_stage, take_round

DESCRIBE = "network.describe"
OFFER = "network.offer"
STEPS = "network.steps"
SCORE = "network.score"

_DESCRIPTION_BYTES = 1 << 22


@move
def begin(state: State) -> Next:
    """z₀ is the first shard's network, as its script built it."""
    updates = yield Task(DESCRIBE, may_return={"description": (_DESCRIPTION_BYTES,)})
    shards = [Description.from_array(update["description"].values) for update in updates]
    first, progress = shards[0], state.progress
    for index, other in enumerate(shards):
        if difference := other.difference(first):
            raise InputError(f"shard {index} differs from shard 0 in {difference}")
    progress.shard_rows = [shard.rows for shard in shards]
    progress.rows, progress.classes = sum(progress.shard_rows), first.classes
    progress.width, progress.model_bytes = first.width, 4 * first.values
    if not progress.rows:
        raise InputError("no loader has any rows")
    state.board.put("description", first.to_array())
    updates = yield Task(OFFER, reads=("description",), may_return=first.shapes)
    state.board.put_all(values_of(updates[0]))
    batch = max(shards, key=lambda shard: shard.rows).batch
    planned = stages(first.step_size, first.passes, progress.shard_rows, batch)
    state.notes["stages"] = [asdict(stage) for stage in planned]
    return _open_stage(state)


def _open_stage(state: State) -> Move:
    state.board.put_all(prefixed("anchor", {name: state.board[name] for name in _anchored(state)}))
    open_stage(state, "projected", Stage(**state.notes["stages"][state.progress.stage]))
    return train


@move
def train(state: State) -> Next:
    network = _network(state)
    rules: dict[str, Rule] = dict.fromkeys(network.shapes, state.settings.merge or "agreement")
    rules |= {name: "sum" if name == "counts" else "mean" for name in network.buffers}
    anchors = (f"anchor.{name}" for name in _anchored(state))
    ended = yield from take_round(state, Task(STEPS, ("description", *rules, *anchors)), rules)
    state.progress.fraction = min(state.notes["passes"] / network.passes, 1.0)
    return judge if ended else train


@move
def judge(state: State) -> Next:
    names = _network(state).shapes
    updates = yield Task(SCORE, reads=("description", *names), returns={"totals": (3,)})
    shard_scores = [_score(update["totals"].values) for update in updates]
    arrays = {name: state.board[name] for name in names}
    score = _score(total(updates, "totals"))
    record(state, "projected stages", score, shard_scores, lambda: model_of(arrays))
    if state.progress.stage == len(state.notes["stages"]) or not state.has_time_for():
        return None
    return _open_stage(state)


def _network(state: State) -> Description:
    return Description.from_array(state.board["description"])


def _anchored(state: State) -> list[str]:
    """The arrays that the proximal term ties to where they stood when the stage opened."""
    network = _network(state)
    return [name for name in network.shapes if network.proximal and name not in network.buffers]


def _score(totals: Array) -> Score | None:
    """From the rows, those that were right, and the sum of their losses."""
    rows, right, loss = map(float, totals)
    return Score(int(rows), right / rows, loss / rows) if rows else None
