"""Where the default recipe for dense rows begins."""

from manyclass_core.engine.plan import Then, transition
from manyclass_core.errors import InputError
from manyclass_core.recipes.dense.basis import BASIS_MATRICES
from manyclass_core.recipes.dense.learner import DenseLearner
from manyclass_core.recipes.dense.origin import find_origin
from manyclass_core.recipes.dense.schedule import projected_width
from manyclass_core.recipes.dense.statistics import kept_in_16_bits
from manyclass_core.training.folds import choose_folds
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.loop import StageLoop
from manyclass_core.training.memory import Needs, check_memory
from manyclass_core.training.milestones import Run

_loop = StageLoop("dense", DenseLearner)


@transition("dense.begin")
def begin(run: Run, state: Dataset) -> Then:
    data, progress = state, run.progress
    chosen = projected_width(progress.rows, progress.width, progress.classes)
    width = min(run.settings.projected_width or chosen, progress.width)
    run.settings.check_projection(width, progress.width)
    check_room(run, data, stages=not run.settings.closed_form)
    origin, grid = yield from find_origin(run)
    folds = yield from choose_folds(run, data, grid)
    if (
        data.grouped
        and not (folds.edges[1] or data.given_rows)
        and progress.rows > progress.classes
    ):
        raise InputError(
            "no group can be held out for validation, as when each class is a single group; "
            "leave out the groups, or give validation rows"
        )
    return _loop.start.on(
        (yield from DenseLearner.fitted(run, data, folds, folds[0], origin, width))
    )


def check_room(run: Run, data: Dataset, stages: bool = True) -> None:
    """A run that can do without `stages` is refused only if its closed form does not fit."""
    progress = run.progress
    progress.model_bytes = 4 * progress.classes * (progress.width + 1)
    model, basis = progress.model_bytes, BASIS_MATRICES * 8 * progress.width**2
    if stages or not kept_in_16_bits(progress.classes, progress.width):
        check_memory(data.machines, Needs.of_stages(model, basis))
    else:
        sliced = data.slices > 0
        check_memory(data.machines, Needs.of_closed_form(model, progress.classes, sliced, basis))
