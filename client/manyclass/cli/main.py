"""Assembles the commands and turns the package's errors into exit statuses."""

import gc
import signal
import sys
from typing import Annotated, NoReturn

import typer

from manyclass.cli import auditing, cluster, comparing, models, renaming, scoring, training
from manyclass_core.errors import InputError, ManyClassError, printable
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


def _interrupt(*details: object) -> NoReturn:
    """SIGTERM is Ctrl-C, but only once: `timeout` sends two, and a second would discard a model."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> None:
    signal.signal(signal.SIGTERM, _interrupt)
    try:
        app(prog_name="manyclass")
    except (ManyClassError, OSError) as error:
        print(f"manyclass: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        # Python would search every library's objects for garbage as it exits. PyTorch counts on it.
        if "torch" not in sys.modules:
            gc.freeze()
