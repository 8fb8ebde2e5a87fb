"""Where every run starts: the labels are counted, and then the recipe that suits the rows."""

from dataclasses import replace

from manyclass_core.engine.plan import Next, Then, transition
from manyclass_core.errors import InputError
from manyclass_core.recipes.parts.filled import filled_indices
from manyclass_core.training.label_counts import count_labels
from manyclass_core.training.milestones import Run


@transition("start.begin")
def begin(run: Run, state: None) -> Then:
    if run.init is not None:
        run.settings.check_continuing()
    data = yield from count_labels(run)
    run.settings.check_rows(data.kind)
    # By name, so that a run loads the code of its own recipe alone.
    if data.kind in ("mixed", "image") or "encoder" in run.progress.reading:
        return Next("parts.begin", data)
    if run.init is not None and run.init.inputs:
        if run.init.kind == data.kind == "sparse":
            return Next("parts.begin", data)
        raise InputError(f"the model takes {run.init.inputs}, not {data.kind} rows alone")
    if run.init is not None:
        return Next("updating.begin", data)
    if run.settings.method == "paper":
        return Next("paper.begin", data)
    if data.kind == "sparse" and (indices := (yield from filled_indices(run))) is not None:
        return Next("parts.begin", replace(data, indices=indices))
    return Next("dense.begin" if data.kind == "dense" else "sparse.begin", data)
