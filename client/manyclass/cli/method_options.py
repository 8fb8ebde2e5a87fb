"""The flags of `train` that become its Settings."""

from typing import Annotated, Any, Literal

import typer

from manyclass.cli.flags import with_flags
from manyclass_core.settings import Settings


def _experiment(help: str, metavar: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=f"For experiments on dense rows: {help}")


def _paper(help: str, metavar: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=f"With --method paper: {help}")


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
    precision: Annotated[
        float | None,
        typer.Option(metavar="P", help="Mark rows as accepted, so that this share are right."),
    ] = None,
    link_speed: Annotated[
        float | None,
        typer.Option(
            metavar="MBITS", help="The server's link, in Mbit/s: a slow one gets fewer rounds."
        ),
    ] = None,
    projection: Annotated[
        Literal["gaussian", "fitted"] | None, _experiment("a random projection, or a fitted one.")
    ] = None,
    projected_width: Annotated[
        int | None, _experiment("the projection's width; the rows' own is none.", "M")
    ] = None,
    step_size: Annotated[
        float | None, _experiment("the first stage's step; the paper's η₀.", "SIZE")
    ] = None,
    merge: Annotated[
        Literal["agreement", "mean"] | None, _experiment("how the shards' updates combine.")
    ] = None,
    class_sampling: Annotated[
        bool | None, _experiment("score a sample of the classes, or all.")
    ] = None,
    closed_form: Annotated[
        bool | None, _experiment("start from the closed form, or from zero.")
    ] = None,
    penalty: Annotated[float | None, _paper("λ, the weight of the L2 term.", "X")] = None,
    smoothness: Annotated[
        float | None, _paper("L; with μ it gives the theorem's schedule.", "X")
    ] = None,
    pl_constant: Annotated[float | None, _paper("μ, of the PL condition.", "X")] = None,
    stages: Annotated[int | None, _paper("how many stages to run.", "N")] = None,
    decay: Annotated[
        float | None, _paper("c₁; a stage's step is exp(−c₁) of the last.", "X")
    ] = None,
    stage_steps: Annotated[int | None, _paper("T₁, the first stage's steps.", "N")] = None,
    local_steps: Annotated[int | None, _paper("I₁, its steps between averagings.", "N")] = None,
    fixed_local_steps: Annotated[int | None, _paper("one I for every stage.", "N")] = None,
    batch: Annotated[int | None, _paper("rows in one shard's step.", "N")] = None,
    raw: Annotated[bool | None, _paper("no centring, scaling or bias.")] = None,
    proximal: Annotated[bool | None, _paper("pull towards the last stage's model.")] = None,
    averaged_iterate: Annotated[
        bool | None, _paper("end a stage at its mean model, or its last.")
    ] = None,
    step_rule: Annotated[
        Literal["sgd", "adagrad"] | None, _paper("the published steps, or the default's.")
    ] = None,
    keep: Annotated[
        Literal["projected", "recovered"] | None, _paper("save this classifier, not the better.")
    ] = None,
) -> Settings:
    return Settings(**locals())  # Each flag is named as its field.


with_settings = with_flags(settings=_settings)
