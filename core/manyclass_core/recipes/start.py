"""Where every run starts: a census, and then the method that suits the rows."""

from manyclass_core.engine.plan import Next, State, move
from manyclass_core.errors import InputError
from manyclass_core.training.label_counts import classes_of, take_census


@move
def begin(state: State) -> Next:
    if state.init is not None:
        state.settings.check_continuing()
    kind = state.notes["kind"] = yield from take_census(state)
    state.settings.check_rows(kind)
    if state.init is not None:
        from manyclass_core.updating.classes import check_spelling

        if state.init.kind != kind:
            raise InputError(f"the model to continue takes {state.init.kind} rows, not {kind} ones")
        check_spelling(state.init.classes, classes_of(state))
    # By name, so that a run loads the code of its own method alone.
    if state.settings.method == "paper":
        return move["paper.plan.begin"]
    return move["dense.plan.begin" if kind == "dense" else "sparse.plan.begin"]
