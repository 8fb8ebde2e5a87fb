"""The flags of `train` that become its Settings."""

from typing import Annotated, Literal

import typer

from manyclass.cli.flags import with_flags
from manyclass_core.settings import Settings


def _settings(
    method: Annotated[
        Literal["auto", "paper"], typer.Option(help="The tuned recipe, or the published one.")
    ] = "auto",
    time_limit: Annotated[
        float | None, typer.Option(metavar="S", help="Finish in about this many seconds.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Of all random choices.")] = 0,
    class_weight: Annotated[
        Literal["balanced"] | None, typer.Option(help="Weigh all classes equally.")
    ] = None,
    projected_width: Annotated[
        int | None, typer.Option(metavar="M", help="For experiments: the projection's width.")
    ] = None,
    step_size: Annotated[
        float | None, typer.Option(metavar="SIZE", help="For experiments: the first stage's step.")
    ] = None,
    merge: Annotated[
        Literal["agreement", "mean"] | None,
        typer.Option(help="For experiments: how the shards' updates combine."),
    ] = None,
    class_sampling: Annotated[
        bool | None, typer.Option(help="For experiments: score a sample of the classes, or all.")
    ] = None,
    closed_form: Annotated[
        bool, typer.Option(help="For experiments: start from the closed form, or from zero.")
    ] = True,
) -> Settings:
    return Settings(**locals())  # Each flag is named as its field.


with_settings = with_flags(settings=_settings)
