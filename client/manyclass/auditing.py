"""`audit`: trains a model for each fold, to score every row out of sample."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from manyclass import sources
from manyclass.additions import Additions
from manyclass.client import Client, FilePath
from manyclass.local_cluster import LocalCluster
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.rows import Rows
from manyclass_core.model.model import Model
from manyclass_core.scoring.audit import Audit


def audit(
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    groups: Any = None,
    options: ReadOptions | None = None,
    encoder: FilePath | None = None,
    classes: Any = None,
    seed: int = 0,
    client: Client | None = None,
    before_fold: Callable[[], None] = lambda: None,
) -> Audit:
    """The labelled rows, likeliest wrong label first, each with a suggestion.

    The data is given as to `Client.train`. The models train on this machine, or through `client`.
    """
    additions = Additions.of(encoder, classes, None)
    options = additions.reading(options or ReadOptions())
    rows = sources.local_data(X, y, weights, groups, options, in_place=False)
    assert isinstance(rows, Rows)
    with ExitStack() as exits:
        own = client or exits.enter_context(Client(exits.enter_context(LocalCluster())))

        def train(some: Rows) -> Model:
            before_fold()
            run = own.train(some, name="audit", seed=seed)
            try:
                return run.result()
            finally:
                if not run.status().ended:
                    run.cancel()
                run.delete()

        found = Audit.of(additions.to(replace(rows, ids=None)), len(rows), train, seed)
    return replace(found, ids=rows.ids and rows.ids[found.row - 1])
