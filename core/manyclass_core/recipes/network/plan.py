"""Stagewise local steps on a network that the workers bring. The server never sees its code."""

from dataclasses import dataclass
from functools import partial

from manyclass_core.engine.merge import Rule, merge, total
from manyclass_core.engine.plan import Next, Then, transition
from manyclass_core.engine.progress import Score
from manyclass_core.engine.update import values_of
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array, Arrays
from manyclass_core.recipes.network.layout import Description, model_of
from manyclass_core.recipes.network.schedule import stages
from manyclass_core.recipes.network.tasks import Describe, NetworkSteps, Offer, ScoreNetwork
from manyclass_core.training.milestones import Run, is_better, record
from manyclass_core.training.stages import Stage, Stages


@dataclass(eq=False)
class NetworkState:
    description: Description
    arrays: Arrays
    planned: list[Stage]
    stages: Stages
    anchors: Arrays  # where the proximal term ties parameters to: the start of the stage


@transition("network.begin")
def begin(run: Run, state: None) -> Then:
    """z₀ is the first shard's network, as its script built it."""
    updates = yield Describe()
    shards = [Description.from_array(update["description"].values) for update in updates]
    first, progress = shards[0], run.progress
    for index, other in enumerate(shards):
        if difference := other.difference(first):
            raise InputError(f"shard {index} differs from shard 0 in {difference}")
    progress.shard_rows = [shard.rows for shard in shards]
    progress.rows, progress.classes = sum(progress.shard_rows), first.classes
    progress.width, progress.model_bytes = first.width, 4 * first.values
    if not progress.rows:
        raise InputError("no loader has any rows")
    updates = yield Offer(first)
    batch = max(shards, key=lambda shard: shard.rows).batch
    planned = stages(first.step_size, first.passes, progress.shard_rows, batch)
    return _open_stage(run, NetworkState(first, values_of(updates[0]), planned, Stages(), {}))


def _open_stage(run: Run, state: NetworkState) -> Next:
    if state.description.proximal:
        buffers = state.description.buffers
        state.anchors = {name: own for name, own in state.arrays.items() if name not in buffers}
    state.stages.open(run, "projected", state.planned[run.progress.stage])
    return train.on(state)


@transition("network.train")
def train(run: Run, state: NetworkState) -> Then:
    network, progress = state.description, run.progress
    task = partial(NetworkSteps, network, state.arrays, state.anchors)
    updates = yield from state.stages.take_round(run, task)
    rules: dict[str, Rule] = dict.fromkeys(network.shapes, run.settings.merge or "agreement")
    rules |= {name: "sum" if name == "counts" else "mean" for name in network.buffers}
    state.arrays = {
        name: merge(state.arrays[name], updates, name, rule, progress.shard_rows)
        for name, rule in rules.items()
    }
    progress.fraction = min(state.stages.done / network.passes, 1.0)
    return (end_stage if state.stages.ended else train).on(state)


@transition("network.end_stage")
def end_stage(run: Run, state: NetworkState) -> Then:
    updates = yield ScoreNetwork(state.description, state.arrays)
    shard_scores = [_score(update["totals"].values) for update in updates]
    score = _score(total(updates, "totals"))
    model = model_of(state.arrays) if is_better(run, score, run.progress.kept) else None
    record(run, "projected stages", score, shard_scores, model)
    if run.progress.stage == len(state.planned) or not run.has_time_for():
        return None
    return _open_stage(run, state)


def _score(totals: Array) -> Score | None:
    """From the rows, those that were right, and the sum of their losses."""
    rows, right, loss = map(float, totals)
    return Score(int(rows), right / rows, loss / rows) if rows else None
