"""Assembles the commands."""

from typing import Annotated

import typer

from manyclass.cli import auditing, cluster, comparing, models, renaming, scoring, training
from manyclass_core.process import release

app = typer.Typer(
    help="Train classifiers with up to millions of classes on ordinary CPUs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (training, scoring, comparing, auditing, models, renaming, cluster):
    app.add_typer(group.commands)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"manyclass {release()}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass
