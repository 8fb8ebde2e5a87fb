"""Assembles the commands and turns the package's errors into exit statuses."""

import sys
from importlib import import_module
from importlib.util import find_spec

import typer

from manyclass_core.errors import InputError, ManyClassError

app = typer.Typer(
    help="Train classifiers with up to millions of classes on ordinary CPUs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in ("training", "scoring", "models", "cluster"):
    if find_spec(f"manyclass.cli.{group}"):
        app.add_typer(import_module(f"manyclass.cli.{group}").commands)


def main() -> None:
    try:
        app(prog_name="manyclass")
    except (ManyClassError, OSError) as error:
        print(f"manyclass: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
