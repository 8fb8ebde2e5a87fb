"""A shard's rows as batches in the run's coordinates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from manyclass_core.engine.work import Work, per_shard
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.numerics.arrays import Array, blocks
from manyclass_core.recipes.dense.origin import Origin, matrix_of
from manyclass_core.training.softmax import Candidates, ClassSampler
from manyclass_core.training.split import Examples, SplitRule
from manyclass_core.training.stages import batches

# Past this many values in all shards together, rows stream from their files. The run's size
# decides it and not the machine's, so that every machine reaches the same model.
CACHED_VALUES = 1 << 27
# A class of this many rows is half known: it is its own rows that its mean fits best.
FEW_ROWS = 8
# Once a round is known to meet this share of the classes, pulling all is quicker than looking on.
_NEARLY_ALL = 3 / 4


@dataclass(frozen=True, eq=False)
class DenseRows:
    split: SplitRule
    origin: Origin
    basis: Array  # from centred rows to coordinates
    counts: Array  # of each class's training examples

    def encoder(self, width: int) -> DenseEncoder:
        """To the leading `width` coordinates."""
        return DenseEncoder(
            self.origin.centre, np.ascontiguousarray(self.basis[:, :width]), self.origin.bounds
        )

    def encoded(self, work: Work, width: int, rows: Array) -> Array:
        """These of the shard's rows in the leading `width` coordinates."""
        return _encoding(work, self.origin, self.basis, width, self.too_many(width))(rows)

    def batches(
        self, work: Work, examples: Examples, span: tuple[float, float], batch: int, draws: int
    ) -> Iterator[tuple[Examples, Candidates]]:
        random, own_counts, sampler = work.random(), examples.counts(len(self.counts)), None
        for chosen in batches(work, examples, span, batch, self.too_many(len(self.basis))):
            sampler = sampler or ClassSampler(self.counts, own_counts, draws, len(chosen))
            yield chosen, sampler.candidates(chosen.codes, random)

    def classes_met(
        self, work: Work, examples: Examples, span: tuple[float, float], batch: int, draws: int
    ) -> Array:
        """Whether each class may be a candidate in those `batches`. They follow from the seed."""
        met, idle = np.zeros(len(self.counts), bool), replace(work, tick=lambda rows: work.tick(0))
        for step, (_, candidates) in enumerate(self.batches(idle, examples, span, batch, draws)):
            met[candidates.classes] = True
            if not step % 256 and met.mean() > _NEARLY_ALL:
                return np.ones_like(met)
        return met

    @property
    def usual_class(self) -> float:
        """The size of the class that the average training row is in."""
        return float(np.average(self.counts, weights=self.counts))

    def too_many(self, width: int) -> bool:
        return bool(self.counts.sum() * width > CACHED_VALUES)


@per_shard
def _encoding(
    work: Work, origin: Origin, basis: Array, width: int, streamed: bool
) -> Callable[[Array], Array]:
    features, basis = matrix_of(work), np.ascontiguousarray(basis[:, :width])
    if streamed:
        return lambda chosen: origin.clipped(features[chosen]) @ basis
    vectors = np.empty((len(features), width), np.float32)
    for block in blocks(len(features), 1024):
        vectors[block] = origin.clipped(features[block]) @ basis
        work.tick(0)
    return vectors.__getitem__
