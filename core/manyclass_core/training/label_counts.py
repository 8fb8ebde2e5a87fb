"""A run's first round: what the shards hold, which classes there are, and how to split them."""

from collections.abc import Sequence
from functools import reduce
from typing import TypeVar, get_args

import numpy as np

from manyclass_core.data.labels import names_from_arrays, names_to_arrays, positions, union
from manyclass_core.data.ragged import Strings
from manyclass_core.data.rows import Kind, Rows, kind_of
from manyclass_core.engine.plan import Rounds, State
from manyclass_core.engine.registry import name_of
from manyclass_core.engine.task import Task, Update, values_of, whole
from manyclass_core.engine.work import Work, worker_half
from manyclass_core.errors import InputError
from manyclass_core.limits import MAX_CLASSES, MAX_WIDTH, check_size
from manyclass_core.numerics.arrays import Array, prefixed, under
from manyclass_core.training.memory import note_machines, whereabouts
from manyclass_core.training.split import examples_in, names_of, own_fingerprints, split_rule

T = TypeVar("T")

_KINDS: tuple[Kind, ...] = get_args(Kind)
_LOWEST = 1 << 14
_UNLIKE = 0.05  # of the way from shards dealt at random to shards with no class in common


def classes_of(state: State) -> Array:
    return names_from_arrays(under("classes", state.board))


def take_census(state: State) -> Rounds[Kind]:
    """Put the classes, their `counts` of rows and the validation split on the board."""
    per_class = (MAX_CLASSES + 1,)
    updates = yield Task(
        name_of(count_rows),
        returns={"facts": (6,), "whereabouts": (3,)},
        may_return={
            **dict.fromkeys(("counts", "mass", "anchors"), per_class),
            **dict.fromkeys(("names.integers", "names.starts"), per_class),
            "names.values": (2**32,),
            "columns.starts": (MAX_WIDTH + 1,),
            "columns.values": (2**24,),
            "lowest": (2, _LOWEST),
        },
    )
    shards = [values_of(update) for update in updates]
    note_machines(state, [shard["whereabouts"] for shard in shards])
    facts = np.array([shard["facts"] for shard in shards])
    kinds, widths, rows, unlabelled, given, grouped = facts.T
    if not rows.any():
        raise InputError("there are no labelled rows to train on")
    kind: Kind = _agree("kinds of rows", [_KINDS[index] for index in kinds[rows > 0]])
    width = int(_agree("widths", widths[rows > 0].tolist()))

    named = [Strings.from_arrays(under("columns", shard)).tolist() for shard in shards]
    state.notes["columns"] = list(_agree("columns", [tuple(own) for own in named if own] or [()]))

    # One shard's names at a time: together they could take shards × classes of memory.
    classes = np.empty(0, np.int64) if state.init is None else state.init.classes
    for shard in shards:
        classes = union([classes, names_from_arrays(under("names", shard))])
    check_size(len(classes), width)
    if len(classes) == 1:
        raise InputError(f"every row has the label {str(classes[0])!r}; two classes are needed")
    counts, mass, squares = np.zeros((3, len(classes)))
    anchors = np.zeros(len(classes), np.uint32)
    for shard in shards:
        at = positions(names_from_arrays(under("names", shard)), classes)
        counts[at] += shard["counts"]
        mass[at] += shard["mass"]
        squares[at] += shard["counts"] ** 2 / max(shard["counts"].sum(), 1)
        anchors[at] = np.maximum(anchors[at], shard["anchors"])

    lowest = reduce(_lowest, [shard["lowest"] for shard in shards])
    state.board.put_all(
        split_rule(counts, int(rows.sum()), int(given.sum()), grouped.any(), *lowest)
    )
    balanced = state.settings.class_weight == "balanced"
    class_weights = 1 / np.where(mass > 0, mass, np.inf) if balanced else np.ones(len(mass))
    class_weights *= counts.sum() / (class_weights @ mass)

    state.board.put_all(prefixed("classes", names_to_arrays(classes)))
    state.board.put("counts", counts.astype(np.float32))
    state.board.put("split.anchors", anchors)
    state.notes |= {"grouped": bool(grouped.any()), "given_validation": bool(given.any())}
    state.notes["alike"] = _alike(counts, squares, int(np.count_nonzero(rows)))
    state.board.put("split.class_weights", class_weights)
    progress = state.progress
    progress.rows, progress.unlabelled_rows = int(rows.sum()), int(unlabelled.sum())
    progress.classes, progress.width, progress.shard_rows = len(classes), width, rows.tolist()
    return kind


def may_calibrate(state: State) -> bool:
    """A continued model may have learned from these validation rows, which may also lack its
    other classes. So they replace its calibration only where new rows far outnumber the old."""
    return state.init is None or bool(3 * state.init.counts.sum() < state.progress.rows)


def _alike(counts: Array, squares: Array, shards: int) -> bool:
    """Whether the shards' mixes of classes differ by little more than chance.

    By Pearson's χ² of the shards × classes table. `squares` sums count² / shard size over shards.
    """
    rows, present = counts.sum(), counts > 0
    found = rows * ((squares[present] / counts[present]).sum() - 1)
    by_chance, if_disjoint = (shards - 1) * (present.sum() - 1), (shards - 1) * rows
    return bool(shards == 1 or found - by_chance < _UNLIKE * (if_disjoint - by_chance))


def _agree[T](what: str, values: Sequence[T]) -> T:
    if len(found := sorted(set(values), key=str)) > 1:
        raise InputError(f"the shards hold different {what}: {' and '.join(map(str, found))}")
    return found[0]


@worker_half
def count_rows(work: Work) -> Update:
    rows, valid = work.shard.rows, work.shard.valid
    if valid is not None and len(valid) and len(rows) and _form(valid) != _form(rows):
        raise InputError(
            f"the validation rows are {_describe(valid)}, "
            f"but the training rows are {_describe(rows)}"
        )
    if valid is not None and len(valid) and valid.labels is None:
        raise InputError("the validation rows have no labels")
    names, hashes = names_of(rows), own_fingerprints(work)
    counts, mass = np.zeros(len(names), np.int64), np.zeros(len(names))
    anchors, lowest, labelled = np.zeros(len(names), np.uint32), np.empty((2, 0), np.int64), 0
    for found in examples_in(rows, np.arange(len(names))):
        np.add.at(counts, found.codes, 1)
        np.add.at(mass, found.codes, found.weights.astype(np.float64))
        np.maximum.at(anchors, found.codes, hashes[found.rows])
        distinct = found.rows[np.diff(found.rows, prepend=-1) > 0]
        labelled += len(distinct)
        lowest = _lowest(lowest, np.array(np.unique(hashes[distinct], return_counts=True)))
    used = counts > 0
    kind, width = _form(rows)
    check_size(int(used.sum()), width)
    facts = [_KINDS.index(kind), width, labelled, len(rows) - labelled, len(valid or ())]
    return whole(
        {
            "facts": np.array([*facts, rows.groups is not None], np.int64),
            "whereabouts": whereabouts(),
            "counts": counts[used],
            "mass": mass[used],
            "anchors": anchors[used],
            "lowest": lowest,
            **prefixed("columns", Strings.of(rows.columns).to_arrays()),
            **prefixed("names", names_to_arrays(names[used])),
        }
    )


def _lowest(some: Array, others: Array) -> Array:
    """Joins two lists of the lowest fingerprints, each over the number of rows that have it."""
    hashes, copies = np.hstack([some[:, :_LOWEST], others[:, :_LOWEST]])
    distinct, places = np.unique(hashes, return_inverse=True)
    return np.array([distinct, np.bincount(places, copies)], np.int64)[:, :_LOWEST].copy()


def _form(rows: Rows) -> tuple[Kind, int]:
    features = rows.features
    return kind_of(features), features.shape[1] if isinstance(features, np.ndarray) else 0


def _describe(rows: Rows) -> str:
    kind, width = _form(rows)
    return f"{width} features wide" if kind == "dense" else kind
