"""A run's first round: what the shards hold, and which classes there are."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from manyclass_core import limits
from manyclass_core.data.labels import (
    names_from_arrays,
    names_to_arrays,
    positions,
    union,
    unseen_share,
)
from manyclass_core.data.options import to_remember
from manyclass_core.data.ragged import Strings
from manyclass_core.data.rows import Kind, Rows, kind_of
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes, Update, values_of, whole
from manyclass_core.engine.work import Work
from manyclass_core.errors import InputError
from manyclass_core.limits import MAX_CLASSES, MAX_WIDTH, check_size
from manyclass_core.model.learned import MOST_KEYS, keys_of, renumbered
from manyclass_core.numerics.arrays import Array, prefixed, under
from manyclass_core.training.memory import Machine, machines_of, whereabouts
from manyclass_core.training.milestones import Run
from manyclass_core.training.split import (
    SplitRule,
    examples_in,
    names_of,
    own_hashes,
)

_KINDS: tuple[Kind, ...] = get_args(Kind)
_UNLIKE = 0.05  # of the way from shards dealt at random to shards with no class in common


@dataclass(frozen=True, eq=False)
class Dataset:
    """What the server knows of a run's rows. Their number and width are in its progress."""

    kind: Kind
    columns: tuple[str, ...]
    reading: dict[str, Any]  # what the model is to remember of it
    counts: Array  # of each class's examples, float32
    mass: Array  # their weight
    old_counts: Array  # those that the continued model has learned from
    split: SplitRule  # which holds nothing out
    given_rows: int  # that the user gave to validate on
    grouped: bool
    balanced: bool
    alike: bool  # whether the shards hold the same mix of classes
    machines: list[Machine]
    learned: Array | None  # the keys of all examples, old and new
    labels_a_row: float
    slices: int = 0  # of the classes to validate by, or 0 if each shard scores its own rows
    indices: Array | None = None  # of sparse rows that are to train as dense ones
    reject: float | None = None
    representative: bool = True  # whether the rows stand for all the continued model's classes too
    precision: float | None = None
    unseen: float = 0.0  # the share of new rows that will be of none of these classes

    @property
    def uneven(self) -> bool:
        """Whether class sizes differ by more than chance. If not, a class with fewer training
        rows is only one that gave some up to validation, and a fit would learn to favour it."""
        counts = self.counts + self.old_counts
        return bool(counts.var() > counts.mean())

    @property
    def many(self) -> bool:
        """Whether the classes are too many for every shard to deal with all."""
        return len(self.counts) >= limits.MANY_CLASSES

    @property
    def classes(self) -> Array:
        return names_from_arrays(self.split.classes)


def count_labels(run: Run) -> Rounds[Dataset]:
    updates = yield CountLabels(MOST_KEYS // run.shards)
    shards = [values_of(update) for update in updates]
    facts = np.array([shard["facts"] for shard in shards])
    kinds, widths, rows, unlabelled, given, grouped, private = facts.T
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
    keys = []
    for shard in shards:
        at = positions(names_from_arrays(under("names", shard)), classes)
        counts[at] += shard["counts"]
        mass[at] += shard["mass"]
        squares[at] += shard["counts"] ** 2 / max(shard["counts"].sum(), 1)
        keys += [renumbered(shard["keys"], at)] if "keys" in shard else []

    old = run.init and run.init.enrolment
    balanced = run.settings.class_weight == "balanced" or bool(old and old.balanced)
    class_weights = 1 / np.where(mass > 0, mass, np.inf) if balanced else np.ones(len(mass))
    class_weights *= counts.sum() / (class_weights @ mass)

    precision = run.settings.precision or (run.init and run.init.precision)
    known = positions(run.init.classes, classes) if run.init else np.empty(0, np.int32)

    progress = run.progress
    progress.rows, progress.unlabelled_rows = int(rows.sum()), int(unlabelled.sum())
    progress.classes, progress.width, progress.shard_rows = len(classes), width, rows.tolist()
    progress.reading = {"kind": kind, "features": list(columns[:100]), **reading}
    return Dataset(
        kind,
        columns,
        to_remember(reading) or to_remember(run.init.reading if run.init else {}),
        counts.astype(np.float32),
        (class_weights * mass).astype(np.float32),
        np.zeros(len(classes), np.float32),
        SplitRule(names_to_arrays(classes), class_weights),
        int(given.sum()),
        bool(grouped.any()),
        balanced,
        _alike(counts, squares, int(np.count_nonzero(rows))),
        machines_of([shard["whereabouts"] for shard in shards]),
        np.sort(np.concatenate(keys)) if len(keys) == len(shards) else None,
        float(counts.sum() / rows.sum()),
        slices=run.shards if len(classes) >= limits.MANY_CLASSES and not private.any() else 0,
        precision=float(precision) if precision else None,
        unseen=reading.get("unseen", unseen_share(counts, known)),
    )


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
    most_keys: int

    def returns(self) -> Shapes:
        return {"facts": (7,), "whereabouts": (5,)}

    def may_return(self) -> Shapes:
        per_class = "counts", "mass", "names.integers", "names.starts"
        return dict.fromkeys(per_class, (MAX_CLASSES + 1,)) | {
            "names.values": (2**32,),
            "columns.starts": (MAX_WIDTH + 1,),
            "columns.values": (2**24,),
            "reading": (2**20,),
            "keys": (self.most_keys,),
        }

    def perform(self, work: Work) -> Update:
        return _count(work, self.most_keys)


def _count(work: Work, most_keys: int) -> Update:
    rows, valid = work.shard.rows, work.shard.valid
    if valid is not None and len(valid) and len(rows) and _form(valid) != _form(rows):
        raise InputError(
            f"the validation rows are {_describe(valid)}, "
            f"but the training rows are {_describe(rows)}"
        )
    if valid is not None and len(valid) and valid.labels is None:
        raise InputError("the validation rows have no labels")
    names, labelled = names_of(rows), 0
    counts, mass = np.zeros(len(names), np.int64), np.zeros(len(names))
    for found in examples_in(rows, np.arange(len(names))):
        np.add.at(counts, found.codes, 1)
        np.add.at(mass, found.codes, found.weights.astype(np.float64))
        labelled += int(np.count_nonzero(np.diff(found.rows, prepend=-1)))
    used, keys = counts > 0, {}
    if counts.sum() <= most_keys:
        examples = examples_in(rows, np.cumsum(used) - used)
        own = [keys_of(own_hashes(work)[found.rows], found.codes) for found in examples]
        keys["keys"] = np.concatenate([np.empty(0, np.uint64), *own])
    kind, width = _form(rows)
    check_size(int(used.sum()), width)
    facts = [_KINDS.index(kind), width, labelled, len(rows) - labelled, len(valid or ())]
    return whole(
        {
            "facts": np.array([*facts, rows.groups is not None, work.shard.private], np.int64),
            "whereabouts": whereabouts(),
            "counts": counts[used],
            "mass": mass[used],
            "reading": np.frombuffer(json.dumps(rows.reading).encode(), np.uint8),
            **keys,
            **prefixed("columns", Strings.of(rows.columns).to_arrays()),
            **prefixed("names", names_to_arrays(names[used])),
        }
    )


def _form(rows: Rows) -> tuple[Kind, int]:
    features = rows.features
    return kind_of(features), features.shape[1] if isinstance(features, np.ndarray) else 0


def _describe(rows: Rows) -> str:
    kind, width = _form(rows)
    return f"{width} features wide" if kind == "dense" else kind
