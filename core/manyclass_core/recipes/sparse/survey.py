"""Which features there are, where their embeddings start, and a shard's rows over them."""

from dataclasses import asdict

import numpy as np

from manyclass_core.data.ragged import Strings
from manyclass_core.data.rows import Sparse
from manyclass_core.engine.merge import row_sums, some_rows
from manyclass_core.engine.plan import Rounds, State
from manyclass_core.engine.registry import name_of
from manyclass_core.engine.task import Task, Update, values_of, whole
from manyclass_core.engine.work import Work, worker_half
from manyclass_core.model.encoders.sparse import SparseEncoder, featuriser_in
from manyclass_core.model.encoders.vocabulary import Matrix, Tally, Usage, Vocabulary, tallies
from manyclass_core.numerics.arrays import Array, prefixed, under
from manyclass_core.training.split import Examples, split, split_reads
from manyclass_core.updating.sparse import (
    class_codes,
    code_sums,
    label_matrix,
    starting_rows,
)

MOST_FEATURES = 1 << 22

_CHARACTERS = 0x110000
# A feature is embedded if one row in this many has it, and two at least.
_RAREST = 250_000


def row_reads(state: State) -> tuple[str, ...]:
    """What a task must read for its worker half to call `split` and `matrix_of`."""
    own = (name for name in state.board if name.startswith(("featuriser.", "vocabulary.")))
    return (*split_reads(state.board), *own)


def find_features(state: State, encoder: SparseEncoder) -> Rounds[SparseEncoder]:
    """The encoder with the shards' features added."""
    featuriser = encoder.featuriser
    state.board.put_all(prefixed("featuriser", featuriser.to_arrays() if featuriser else {}))
    updates = yield Task(
        name_of(count_features),
        reads=row_reads(state),
        may_return={
            **dict.fromkeys(("keys", "rows"), (MOST_FEATURES,)),
            "moments": (MOST_FEATURES, 2),
            "characters": (_CHARACTERS,),
        },
    )
    shards = [values_of(update) for update in updates if update]
    usage = Usage.total([Usage(own["keys"], own["rows"], own["moments"]) for own in shards])
    usage = usage[usage.commonest(MOST_FEATURES)]
    rows = state.progress.rows + state.progress.unlabelled_rows
    rows += 0 if state.init is None else int(state.init.counts.sum())
    characters = np.concatenate([own["characters"] for own in shards])
    return encoder.with_features(usage, characters, rows, least=max(2, rows / _RAREST))


@worker_half
def count_features(work: Work) -> Update:
    features = work.shard.rows.features
    if not isinstance(features, Strings | Sparse) or not len(features):
        return {}
    found = _tallies(work)
    usage = Usage.total([Usage.of(tally, isinstance(features, Strings)) for tally in found])
    usage = usage[usage.commonest(MOST_FEATURES)]
    characters = np.unique(np.concatenate([tally.characters for tally in found]))
    return whole(asdict(usage) | {"rows": usage.rows.astype(np.int32), "characters": characters})


def start_table(state: State, known: int) -> Rounds[None]:
    """Give their closed form to the table's rows from `known` on."""
    table = state.board["table"].copy()
    shape = len(table) - known, table.shape[1]
    updates = yield Task(
        name_of(sum_codes),
        reads=(*row_reads(state), "old.directions", "old.classes"),
        may_return={"sums": shape},
        arguments={"start": known, "stop": len(table)},
    )
    table[known:] = starting_rows(row_sums(updates, "sums", shape), state.settings.seed)
    state.board.put("table", table)


@worker_half
def sum_codes(work: Work, start: int, stop: int) -> Update:
    examples, old = split(work).train, work.arrays["old.directions"]
    if not len(examples):
        return {}
    labels = labels_of(work, examples)
    weights = np.zeros((labels.shape[1], old.shape[1]), np.float32)
    weights[work.arrays["old.classes"]] = old
    sums = code_sums(matrix_of(work), labels, class_codes(weights, work.seed), stop)[start:]
    return {"sums": some_rows(sums, np.flatnonzero(np.vecdot(sums, sums)))}


def matrix_of(work: Work) -> Matrix:
    """X: the shard's rows over the vocabulary."""

    def build() -> Matrix:
        found = _tallies(work)
        del work.shard.derived["tallies"]
        vocabulary = Vocabulary.from_arrays(under("vocabulary", work.arrays))

        def release() -> Tally:
            work.tick(0)
            return found.pop(0)

        return vocabulary.rows_of(release() for _ in range(len(found)))

    return work.derive("matrix", ("vocabulary.keys",), build)


def labels_of(work: Work, examples: Examples) -> Matrix:
    shape = len(work.shard.rows), len(work.arrays["split.class_weights"])
    return label_matrix(examples.rows, examples.codes, examples.weights, shape)


def class_mass(work: Work, examples: Examples) -> Array:
    classes = len(work.arrays["split.class_weights"])
    return np.bincount(examples.codes, examples.weights, classes).astype(np.float32)


def _tallies(work: Work) -> list[Tally]:
    def build() -> list[Tally]:
        found = []
        for tally in tallies(work.shard.rows.features, featuriser_in(work.arrays)):
            found.append(tally)
            work.tick(0)
        return found

    return work.derive("tallies", (), build)
