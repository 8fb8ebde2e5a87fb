"""What was read, in a few lines, so that a misread file is seen before the run is trusted."""

import shlex
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from manyclass.cli.display import counted
from manyclass_core.data.options import Reading, to_remember
from manyclass_core.errors import printable

if TYPE_CHECKING:
    from manyclass_core.data.rows import Rows
    from manyclass_core.status import RunStatus

_SHOWN_VALUES = 4


def show(run: RunStatus, first_row: Callable[[], Rows | None]) -> None:
    """On standard error. A row is shown only if that is a terminal, and so not a log."""
    unlabelled = f", and {run.unlabelled_rows:,} with no label" if run.unlabelled_rows else ""
    facts = list(_roles(run))
    if sys.stderr.isatty() and (row := first_row()):
        facts.append(("first row", _sample(row)))
    lines = [f"Read {counted(run.rows, 'row')} of {counted(run.classes, 'class')}{unlabelled}"]
    lines += [f"  {name:<11}{printable(words)}" for name, words in facts]
    print("\n".join(lines), file=sys.stderr)


def as_flags(reading: Reading) -> str:
    flags = [(f"--{name.replace('_', '-')}", v) for name, v in reading.items() if name != "uses"]
    for column, use in reading.get("uses", {}).items():
        flags.append((f"--{use}" if use in ("text", "category", "image") else "--vector", column))
    words = (flag if v is True else f"{flag} {shlex.quote(str(v))}" for flag, v in flags)
    return printable(" ".join(words))


def _roles(run: RunStatus) -> Iterator[tuple[str, str]]:
    from manyclass_core.data.checks import listed, quoted

    reading = run.reading
    kind, names = reading["kind"], reading["features"]
    what = {"dense": counted(run.width, "number"), "image": "images"}.get(kind, kind)
    columns = listed(names) if len(names) < 100 else f"{listed(names[:6])} and more"
    yield "features", f"{what}, from {columns}" if names else what
    if encoder := reading.get("encoder"):
        yield "encoder", "@".join(filter(None, (encoder["name"], encoder["revision"])))
    roles = [role for role in ("label", "weight", "group", "id") if role in reading]
    yield from ((role, quoted(reading[role])) for role in roles)
    if left_out := reading.get("left_out"):
        yield "left out", listed(left_out)
    if habits := {name: v for name, v in to_remember(reading).items() if name not in roles}:
        yield "read with", as_flags(habits)


def _sample(row: Rows) -> str:
    from manyclass_core.data.checks import listed, quoted
    from manyclass_core.data.mixed import Mixed
    from manyclass_core.data.ragged import Strings
    from manyclass_core.data.rows import Sparse

    features, labels = row.features, row.labels
    assert labels is not None
    names = listed([str(name) for name in labels.names[labels.codes.values]])
    if isinstance(features, Mixed):
        text = quoted(features.text.tolist()[0]) + ", " if features.text else ""
        return f"{text}… → {names}"
    if isinstance(features, Strings):
        return f"{quoted(features.tolist()[0])} → {names}"
    if isinstance(features, Sparse):
        values = list(
            map("{}:{:.3g}".format, features.indices.values, features.values, strict=True)
        )
    else:
        values = [f"{float(value):.3g}" for value in features[0]]
    more = ", …" * (len(values) > _SHOWN_VALUES)
    return f"[{', '.join(values[:_SHOWN_VALUES])}{more}] → {names}"
