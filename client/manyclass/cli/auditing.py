"""`audit`."""

import math
import sys
from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING, Annotated

import typer

from manyclass.cli.connection_options import Remote, with_remote
from manyclass.cli.data_options import Classes, DataPaths, with_read_options
from manyclass.cli.display import counted
from manyclass.cli.training import Encoder, Workers, client_for, workers_for
from manyclass_core.data.options import ReadOptions

if TYPE_CHECKING:
    from manyclass_core.scoring.audit import Audit

commands = typer.Typer()

_SHOWN = 10


@commands.command()
@with_remote
@with_read_options
def audit(
    data: DataPaths,
    options: ReadOptions,
    remote: Remote,
    encoder: Encoder = None,
    classes: Classes = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Of all random choices.")] = 0,
    workers: Workers = None,
) -> None:
    """List the rows as JSON lines, likeliest wrong label first, each with a suggestion."""
    if workers is None and not remote.server:
        workers = workers_for(data)
    with client_for(remote, workers, None) as (client, _):
        from manyclass import auditing
        from manyclass_core.scoring.audit import FOLDS

        folds = count(1)
        found = auditing.audit(
            data,
            options=options,
            encoder=encoder,
            classes=classes,
            seed=seed,
            client=client,
            before_fold=lambda: print(f"Training model {next(folds)} of {FOLDS}", file=sys.stderr),
        )
    print("\n".join(_in_words(found)), file=sys.stderr)  # First, since `head` may close the pipe.
    sys.stdout.buffer.writelines(map(str.encode, _lines(found)))


def _lines(found: Audit) -> Iterator[str]:
    from manyclass_core.scoring.cells import json_text

    ids = found.ids and iter(found.ids.tolist())
    columns = found.row, found.label, found.suggested, found.score
    for row, label, suggested, score in zip(*(own.tolist() for own in columns), strict=True):
        line = {"row": row, **({"id": next(ids)} if ids else {}), "label": str(label)}
        verdict = (None, None) if math.isnan(score) else (str(suggested), round(score, 6))
        yield json_text(line | dict(zip(("suggested", "score"), verdict, strict=True))) + "\n"


def _in_words(found: Audit) -> Iterator[str]:
    import numpy as np

    from manyclass_core.data.checks import listed

    wrong = f"the first {found.probably_wrong:,}" if found.probably_wrong else "none"
    yield f"Probably wrong: {wrong} of {counted(len(found.row), 'row')}."
    if unjudged := int(np.isnan(found.score).sum()):
        yield f"Not checked, for want of other rows of their classes: the last {unjudged:,}."
    yield f"Identical inputs with different labels: {len(found.conflicts):,}."
    for own in found.conflicts[:_SHOWN]:
        rows = ", ".join(map(str, own.rows[:_SHOWN])) + ", …" * (len(own.rows) > _SHOWN)
        yield f"  rows {rows}: {listed(own.labels)}"
    yield f"Pairs of classes that look like one: {len(found.lookalikes):,}."
    for pair in found.lookalikes[:_SHOWN]:
        yield f"  {listed(pair.labels)}: {pair.confused:,} of {pair.rows:,} rows are confused"
