"""A run's first round: what the shards hold, which classes there are, and how to split them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, get_args

import numpy as np

from manyclass_core.data.labels import names_from_arrays, names_to_arrays, positions, union
from manyclass_core.data.options import to_remember
from manyclass_core.data.ragged import Strings
from manyclass_core.data.rows import Kind, Rows, kind_of
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes, Update, values_of, whole
from manyclass_core.engine.work import Work
from manyclass_core.errors import InputError
from manyclass_core.limits import MAX_CLASSES, MAX_WIDTH, check_size
from manyclass_core.numerics.arrays import Array, prefixed, under
from manyclass_core.training.memory import Machine, machines_of, whereabouts
from manyclass_core.training.milestones import Run
from manyclass_core.training.split import SplitRule, examples_in, names_of, own_fingerprints

_KINDS: tuple[Kind, ...] = get_args(Kind)
_LOWEST = 1 << 14
_UNLIKE = 0.05  # of the way from shards dealt at random to shards with no class in common


@dataclass(frozen=True, eq=False)
class Dataset:
    """What the server knows of a run's rows. Their number and width are in its progress."""

    kind: Kind
    columns: tuple[str, ...]
    reading: dict[str, Any]  # what the model is to remember of it
    counts: Array  # of each class's examples, float32
    split: SplitRule
    grouped: bool
    alike: bool  # whether the shards hold the same mix of classes
    machines: list[Machine]

    @property
    def classes(self) -> Array:
        return names_from_arrays(self.split.classes)


def count_labels(run: Run) -> Rounds[Dataset]:
    updates = yield CountLabels()
    shards = [values_of(update) for update in updates]
    facts = np.array([shard["facts"] for shard in shards])
    kinds, widths, rows, unlabelled, given, grouped = facts.T
    if not rows.any():
        raise InputError("there are no labelled rows to train on")
    kind: Kind = _agree("kinds of rows", [_KINDS[index] for index in kinds[rows > 0]])
    width = int(_agree("widths", widths[rows > 0].tolist()))

    named = [Strings.from_arrays(under("columns", shard)).tolist() for shard in shards]
    columns = _agree("columns", [tuple(own) for own in named if own] or [()])
    readings = (json.loads(shard["reading"].tobytes()) for shard in shards)
    reading: dict[str, Any] = next(filter(None, readings), {})

    # One shard's names at a time: together they could take shards × classes of memory.
    classes = np.empty(0, np.int64) if run.init is None else run.init.classes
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

    balanced = run.settings.class_weight == "balanced"
    class_weights = 1 / np.where(mass > 0, mass, np.inf) if balanced else np.ones(len(mass))
    class_weights *= counts.sum() / (class_weights @ mass)
    lowest = reduce(_lowest, [shard["lowest"] for shard in shards])
    rule = SplitRule(names_to_arrays(classes), class_weights, anchors, 0, np.empty(0, np.int64))

    progress = run.progress
    progress.rows, progress.unlabelled_rows = int(rows.sum()), int(unlabelled.sum())
    progress.classes, progress.width, progress.shard_rows = len(classes), width, rows.tolist()
    progress.reading = {"kind": kind, "features": list(columns[:100]), **reading}
    return Dataset(
        kind,
        columns,
        to_remember(reading or (run.init.reading if run.init else {})),
        counts.astype(np.float32),
        rule.fitted(counts, progress.rows, int(given.sum()), grouped.any(), *lowest),
        bool(grouped.any()),
        _alike(counts, squares, int(np.count_nonzero(rows))),
        machines_of([shard["whereabouts"] for shard in shards]),
    )


def may_calibrate(run: Run) -> bool:
    """A continued model may have learned from these validation rows, which may also lack its
    other classes. So they replace its calibration only where new rows far outnumber the old."""
    return run.init is None or bool(3 * run.init.counts.sum() < run.progress.rows)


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


class CountLabels(Task, kind="start.count_labels"):
    def returns(self) -> Shapes:
        return {"facts": (6,), "whereabouts": (5,)}

    def may_return(self) -> Shapes:
        per_class = "counts", "mass", "anchors", "names.integers", "names.starts"
        return dict.fromkeys(per_class, (MAX_CLASSES + 1,)) | {
            "names.values": (2**32,),
            "columns.starts": (MAX_WIDTH + 1,),
            "columns.values": (2**24,),
            "reading": (2**20,),
            "lowest": (2, _LOWEST),
        }

    def perform(self, work: Work) -> Update:
        return _count(work)


def _count(work: Work) -> Update:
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
            "reading": np.frombuffer(json.dumps(rows.reading).encode(), np.uint8),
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
