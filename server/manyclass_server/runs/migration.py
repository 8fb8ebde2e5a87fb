"""Checkpoints of format 1, whose state was a mapping of arrays and one of notes."""

from collections.abc import Mapping
from typing import Any

from manyclass_core.engine.plan import Next, State
from manyclass_core.engine.progress import Progress
from manyclass_core.engine.records import rebuild
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Arrays, under
from manyclass_core.recipes.network.layout import Description
from manyclass_core.recipes.network.plan import NetworkState
from manyclass_core.settings import Settings
from manyclass_core.training.stages import Stage, Stages

_NETWORK = {"network.plan.train": "network.train", "network.plan.judge": "network.end_stage"}


def from_format_1(values: Mapping[str, Any], arrays: Arrays) -> State[Model]:
    """A network's run goes on where it was. Any other starts again, as its recipe has changed."""
    init, best = (under(name, arrays) for name in ("init", "best"))
    state: State[Model] = State(Settings(**values["settings"]), values["shards"])
    state.init = Model.from_arrays(init) if init else None
    if values["next_move"] == "network.plan.begin":
        state.next = Next("network.begin")
    elif values["next_move"] in _NETWORK:
        state.next = Next(_NETWORK[values["next_move"]], _network(values, under("board", arrays)))
        state.best = Model.from_arrays(best) if best else None
        state.progress = rebuild(Progress, values["progress"], {})
        state.round, state.seconds = values["round"], values["seconds"]
    else:
        state.earlier_rounds = values["round"]
    return state


def _network(values: Mapping[str, Any], board: Arrays) -> NetworkState:
    notes, description = values["notes"], Description.from_array(board["description"])
    return NetworkState(
        description,
        {name: board[name] for name in description.shapes},
        [Stage(**stage) for stage in notes["stages"]],
        Stages(Stage(**notes["stage"]), notes["rounds_left"], notes.get("passes", 0.0)),
        under("anchor", board),
    )
