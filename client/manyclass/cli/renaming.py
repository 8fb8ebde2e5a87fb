"""`rename-classes`."""

from pathlib import Path
from typing import Annotated

import typer

from manyclass.cli.models import NewModel, save_changed
from manyclass.cli.outputs import check_output
from manyclass.cli.scoring import ModelPath, load_model

commands = typer.Typer()


@commands.command()
def rename_classes(
    model_path: ModelPath,
    names: Annotated[Path, typer.Argument(metavar="MAP", help="A table of `old` and `new`.")],
    out: NewModel,
) -> None:
    """Rename classes, and merge those that get one name, with no training run."""
    check_output(out, [names])
    model = load_model(model_path)
    save_changed(model, model.rename_classes(names), out)
