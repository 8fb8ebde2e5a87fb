"""What a network's run asks of its workers. `manyclass.torch` does these, with the user's code."""

from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes
from manyclass_core.numerics.arrays import Arrays
from manyclass_core.recipes.network.layout import Description
from manyclass_core.training.stages import LocalSteps

_DESCRIPTION_BYTES = 1 << 22


class Describe(Task, kind="network.describe"):
    def may_return(self) -> Shapes:
        return {"description": (_DESCRIPTION_BYTES,)}


class Offer(Task, kind="network.offer"):
    description: Description

    def may_return(self) -> Shapes:
        return self.description.shapes


class NetworkSteps(Task, kind="network.steps"):
    description: Description
    arrays: Arrays
    anchors: Arrays
    local: LocalSteps

    def returns(self) -> Shapes:
        return {"loss": (2,)}

    def may_return(self) -> Shapes:
        return self.description.shapes


class ScoreNetwork(Task, kind="network.score"):
    description: Description
    arrays: Arrays

    def returns(self) -> Shapes:
        return {"totals": (3,)}
