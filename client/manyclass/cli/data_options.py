"""The flags that say how to read data, shared by every command that takes some."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from manyclass.cli.flags import with_flags
from manyclass_core.data.options import Format, Kind, LabelsAs, ReadOptions, Use
from manyclass_core.errors import InputError

DataPaths = Annotated[
    list[Path],
    typer.Argument(metavar="DATA...", help="Files, globs or folders; - is standard input."),
]
Classes = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A table of `label` and `text`: names or descriptions."),
]


def _column(help: str) -> Any:
    return typer.Option(metavar="COLUMN", help=help)


def _read_options(
    label: Annotated[str | None, _column("The labels. [default: label, or y in a .npz]")] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Labels: a .npy, a table, or one a line.")
    ] = None,
    label_separator: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Splits a cell into several labels.")
    ] = None,
    labels_as: Annotated[
        LabelsAs | None,
        typer.Option(help="What a label cell is: one label as written, a list, or a 0/1 vector."),
    ] = None,
    vector: Annotated[
        list[str] | None, _column("Features: a column of vectors or of numbers. Repeatable.")
    ] = None,
    text: Annotated[list[str] | None, _column("Features: a column of text. Repeatable.")] = None,
    category: Annotated[
        list[str] | None, _column("Features: a column of categories. Repeatable.")
    ] = None,
    image: Annotated[str | None, _column("Features: a column of images, or their paths.")] = None,
    ignore: Annotated[list[str] | None, _column("Not a feature. Repeatable.")] = None,
    weight: Annotated[str | None, _column("How much each row counts.")] = None,
    group: Annotated[
        str | None, _column("Rows of one group stay on one side of the validation split.")
    ] = None,
    id: Annotated[str | None, _column("Passed through to predictions. [default: id]")] = None,
    format: Annotated[
        Format | None, typer.Option(help="The data's format, where its name does not tell.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of text files. [default: UTF-8]")
    ] = None,
    decimal: Annotated[
        Literal[".", ","] | None, typer.Option(help="A CSV file's decimal mark, if ambiguous.")
    ] = None,
    no_header: Annotated[
        bool, typer.Option("--no-header", help="The first line is a row; columns go by 1, 2, …")
    ] = False,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="Of a workbook.")] = None,
) -> ReadOptions:
    given: dict[Use, list[str] | None] = {"text": text, "category": category, "numeric": vector}
    given["image"] = [image] if image else None
    uses = {name: use for use, names in given.items() for name in names or ()}
    if len(uses) < sum(len({*(names or ())}) for names in given.values()):
        raise InputError("a column can go to only one of --text, --vector, --category and --image")
    kind: Kind | None = "text" if text else "dense" if vector else "image" if image else None
    if category or len({*uses.values()}) > 1:
        kind = "mixed"
    return ReadOptions(
        format=format,
        encoding=encoding,
        decimal=decimal,
        label=label,
        label_separator=label_separator,
        labels_file=str(labels) if labels else None,
        kind=kind,
        columns=list(uses),
        uses=uses if kind == "mixed" else {},
        ignore=ignore or (),
        weight=weight,
        group=group,
        id=id,
        no_header=no_header,
        labels_as=labels_as,
        sheet=sheet,
    )


# Gives a command the flags above in place of its parameter `options: ReadOptions`.
with_read_options = with_flags(options=_read_options)
