"""Where a run starts that continues a model."""

from ml_dtypes import bfloat16

from manyclass_core.data.labels import positions
from manyclass_core.engine.plan import Then, transition
from manyclass_core.errors import InputError
from manyclass_core.model.encoders.sparse import SparseEncoder
from manyclass_core.model.enrolment import SparseEnrolment
from manyclass_core.model.model import Model
from manyclass_core.recipes.sparse.plan import build_on
from manyclass_core.recipes.sparse.state import Inherited
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.milestones import Run
from manyclass_core.updating.classes import check_spelling
from manyclass_core.updating.dense_run import continue_dense

_STIFFNESS = 0.04
# Rows of the old classes hold the table in place by themselves, so it needs far less stiffness.
_REHEARSED = 0.02


@transition("updating.begin")
def begin(run: Run, state: Dataset) -> Then:
    data, old = state, run.init
    assert old is not None
    if old.kind != data.kind:
        raise InputError(f"the model to continue takes {old.kind} rows, not {data.kind} ones")
    check_spelling(old.classes, data.classes)
    return (continue_dense if old.kind == "dense" else _continue_sparse)(run, data, old)


def _continue_sparse(run: Run, data: Dataset, old: Model) -> Then:
    assert isinstance(old.encoder, SparseEncoder) and isinstance(old.enrolment, SparseEnrolment)
    names = data.classes
    encoder = old.encoder.for_classes(positions(names, old.classes))
    inherited = Inherited(positions(old.classes, names), old.weights.astype(bfloat16), old.counts)
    # Adagrad's sums are set so that new rows move an old feature by about their share of its rows.
    # Otherwise new classes would pull common features their way, and absent classes be forgotten.
    absent = old.counts[data.counts[inherited.classes] == 0].sum() / max(old.counts.sum(), 1)
    rows = encoder.vocabulary.by_column(encoder.vocabulary.rows)[: len(encoder.table)]
    stiffness = _STIFFNESS * (_REHEARSED + absent) * rows**2
    return build_on(run, data, encoder, inherited, old.enrolment.prior, stiffness)
