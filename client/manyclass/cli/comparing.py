"""`compare`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from manyclass.cli.data_options import DataPaths, with_read_options
from manyclass.cli.outputs import check_output
from manyclass.cli.scoring import Exact, each_block, load_model
from manyclass_core.data.options import ReadOptions
from manyclass_core.errors import InputError

commands = typer.Typer()

_WORSE = 3  # the exit status


@commands.command()
@with_read_options
def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The model in use.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The model that would replace it.")],
    data: DataPaths,
    options: ReadOptions,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    fail_if_worse: Annotated[
        bool, typer.Option("--fail-if-worse", help="Exit with 3 on a loss beyond chance.")
    ] = False,
    changed: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a table of the rows that changed.")
    ] = None,
    exact: Exact = False,
) -> None:
    """Tell whether a new model is better than an old one, on labelled rows."""
    from manyclass_core.data.rows import Rows
    from manyclass_core.scoring.comparison import comparison
    from manyclass_core.scoring.outcomes import Outcomes
    from manyclass_core.scoring.tables import table_format

    if changed:
        table_format(changed)
        check_output(changed, [old, new, *data, *map(Path, filter(None, [options.labels_file]))])
    pair = [Outcomes(load_model(path, exact=exact)) for path in (old, new)]
    alike = pair[0].model.read_options(options) == pair[1].model.read_options(options)
    if not alike and any(path == Path("-") or path.is_fifo() for path in data):
        raise InputError("the two models read rows differently, so DATA must be files, not a pipe")

    def score(*group: Outcomes) -> None:
        def add(rows: Rows) -> None:
            for own in group:
                own.add(rows)

        depth = max(own.evaluation.depth for own in group)
        for _ in each_block(add, group[0].model, data, options, depth):
            pass

    for group in [pair] if alike else [pair[:1], pair[1:]]:
        score(*group)
    found = comparison(pair[0], pair[1], changed)
    print(json.dumps(found) if as_json else "\n".join(_in_words(found)))
    if fail_if_worse and found["verdict"] == "worse":
        raise typer.Exit(_WORSE)


def _in_words(found: dict[str, Any]) -> Iterator[str]:
    yield f"{f'{found["rows"]:,} rows':<24}{'old':>10}{'new':>10}"
    names = {"top1": "top-1", "top5": "top-5", "log_loss": "log-loss"}
    for key in found["old"]:
        form = "," if key == "unseen_labels" else ".4f"
        values = (found[side][key] for side in ("old", "new"))
        cells = (f"{'-' if value is None else format(value, form):>10}" for value in values)
        yield f"{names.get(key, key.replace('_', ' ')):<24}{''.join(cells)}"
    points = [100 * value for value in (found["difference"], *found["interval"])]
    verdict = found["verdict"].capitalize()
    yield "\n{}: {:+.2f} points of top-1 (95% interval {:+.2f} to {:+.2f}).".format(
        verdict, *points
    )
    yield "{changed:,} rows changed: {fixed:,} fixed, {broken:,} broken.".format(**found)
    for name in ("gained", "lost"):
        if found[name]:
            yield f"\n{f'{name} most':<12}{'rows':>8}{'old right':>11}{'new right':>11}"
        for own in found[name]:
            yield "{rows:>20,}{old_right:>11,}{new_right:>11,}  {label!r}".format(**own)
    if found["changed_rows"]:
        yield "\nchanged rows"
    for row in found["changed_rows"]:
        yield "{row:>8,}  {change:<8}{label!r}: was {old!r}, is {new!r}".format(**row)
