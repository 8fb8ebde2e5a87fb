"""Scores a model on the validation rows in a form that the server can go on to calibrate.

For each example a worker returns the logits of the true class and of a few dozen negatives, which
are a priority sample of all classes. Likely ones are certain to be in it, and each of the others
stands in for 1 / its chance of them, so the softmax total is estimated without bias. Logits come
as their dot products over bands of coordinates, which the server may weigh anew.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from manyclass_core.data.ragged import Ragged
from manyclass_core.engine.update import Shapes, Update, whole
from manyclass_core.engine.work import Work
from manyclass_core.model.encoders.base import Encoded
from manyclass_core.model.shortlist import Shortlist, Weights, tiled_shortlist
from manyclass_core.numerics.arrays import Array, Arrays, blocks
from manyclass_core.numerics.jit import kernel
from manyclass_core.training.split import Examples, Split

NEGATIVES = 40
ABSENT = -1e9  # the log weight of a negative that is the true class over again

MOST_EXAMPLES = 1 << 17
# Above 1, the sample reaches further down than the softmax does, and so survives a cooler one.
_REACH = 1.25


def sample_shapes(bands: int) -> Shapes:
    """What a task that calls `sample_logits` may return."""
    entries = (MOST_EXAMPLES, NEGATIVES + 1)
    return {
        **dict.fromkeys(("rows", "weights", "seen"), (MOST_EXAMPLES,)),
        **dict.fromkeys(("classes", "log_weights"), entries),
        "dots": (*entries, bands),
        "lengths": (MOST_EXAMPLES,),
    }


def sample_logits(
    work: Work,
    sides: Split,
    encode: Callable[[Array], Encoded],
    weights: Weights,
    bias: Array,
    edges: Sequence[int],
    every: int = 1,
    leading: int | None = None,
) -> Update:
    """The worker's side. `encode` takes the numbers of some validation rows. `edges` bound the
    bands; an encoder's extra logits are further bands. `bias` serves only to draw the negatives.

    To save time it may take only one example in `every`, or draw the negatives by the `leading`
    coordinates alone.
    """
    valid, seen = sides.valid[:MOST_EXAMPLES:every], sides.seen[:MOST_EXAMPLES:every]
    random, found = np.random.default_rng([work.seed, work.shard.index]), []
    for block in blocks(len(valid), 512):
        # A row is scored once, however many labels it has.
        encoded = encode(np.unique(valid.rows[block]))
        if len(bias) <= NEGATIVES:
            negatives = np.tile(np.arange(len(bias), dtype=np.int32), (len(encoded.vectors), 1))
            drawn = negatives, np.zeros(negatives.shape, np.float32)
        else:
            sketch, noise = (
                replace(encoded, vectors=encoded.vectors[:, :leading]),
                noise_for(bias, random),
            )
            drawn = negatives_in(
                tiled_shortlist(sketch, weights, bias + noise, NEGATIVES + 1), noise
            )
        found.append(entries_of(encoded, valid[block], *drawn, weights, edges))
        work.tick(0)
    if not found:
        return {}
    arrays = {name: np.concatenate([some[name] for some in found]) for name in found[0]}
    return whole(arrays | {"seen": seen})


def noise_for(bias: Array, random: np.random.Generator) -> Array:
    """It must be the same in every round, so that it cancels when two models are compared."""
    return _REACH * random.standard_exponential(len(bias), np.float32)


def negatives_in(listed: Shortlist, noise: Array) -> tuple[Array, Array]:
    """Each row's, and the log of how many classes each stands for, from logits with this noise."""
    negatives, bar = listed.positions[:, :-1], listed.logits[:, -1:]
    return negatives, np.maximum(bar - (listed.logits[:, :-1] - noise[negatives]), 0) / _REACH


def entries_of(
    encoded: Encoded,
    valid: Examples,
    negatives: Array,
    stands_for: Array,
    weights: Weights,
    edges: Sequence[int],
) -> Arrays:
    """For examples whose distinct rows are those encoded, and have these negatives."""
    _, owners, labels = np.unique(valid.rows, return_inverse=True, return_counts=True)
    negatives, stands_for, vectors = negatives[owners], stands_for[owners], encoded.vectors[owners]
    stands_for[negatives == valid.codes[:, None]] = ABSENT
    classes = np.column_stack([valid.codes, negatives])
    dots = np.empty((*classes.shape, len(edges) - 1), np.float32)
    for block in blocks(len(classes), 512):
        present, places = np.unique(classes[block], return_inverse=True)
        own = weights[present].astype(np.float32, copy=False)
        _band_dots(vectors[block], own, places, np.array(edges), dots[block])
    if encoded.extra_logits is not None:
        lists = Ragged.from_lengths(classes.ravel(), labels * classes.shape[1])
        dots = np.dstack([dots, encoded.extra_logits.at(lists).reshape(*classes.shape, -1)])
    return {
        "classes": classes,
        "log_weights": np.pad(stands_for, ((0, 0), (1, 0))),
        "dots": dots,
        "lengths": np.linalg.norm(vectors, axis=1),
        "rows": valid.rows,
        "weights": valid.weights,
    }


@kernel
def _band_dots(vectors: Array, weights: Array, classes: Array, edges: Array, dots: Array) -> None:
    for i in range(len(classes)):
        for entry in range(classes.shape[1]):
            for band in range(len(edges) - 1):
                vector = vectors[i, edges[band] : edges[band + 1]]
                weight = weights[classes[i, entry], edges[band] : edges[band + 1]]
                dot = np.float32(0)
                for j in range(len(vector)):
                    dot += vector[j] * weight[j]
                dots[i, entry, band] = dot
