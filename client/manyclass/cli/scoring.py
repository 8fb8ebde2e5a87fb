"""`evaluate` and `predict`."""

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from manyclass.cli.data_options import DataPaths, with_read_options
from manyclass.cli.outputs import check_output
from manyclass_core.data.options import ReadOptions
from manyclass_core.errors import InputError, RowError

if TYPE_CHECKING:
    from manyclass_core.data.rows import Rows
    from manyclass_core.model.model import Model

T = TypeVar("T")

commands = typer.Typer()

_RANKED_AT_ONCE = 1 << 21  # rows × k
_OUTPUT_SUFFIXES = {".csv": "csv", ".parquet": "parquet", ".pq": "parquet"}
_UNWRITTEN_SUFFIXES = (".tsv", ".xlsx", ".npy", ".npz", ".gz")

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
Exact = Annotated[
    bool, typer.Option("--exact", help="Score every class, even if the model has an index.")
]
RejectRate = Annotated[
    float | None,
    typer.Option(metavar="RATE", help="Turn away this share of known rows. [default: as saved]"),
]


@commands.command()
@with_read_options
def evaluate(
    model_path: ModelPath,
    data: DataPaths,
    options: ReadOptions,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    at: Annotated[
        list[int] | None,
        typer.Option(metavar="K", min=1, help="The ranking's scores at K. [default: 1, 3, 5]"),
    ] = None,
    reject: RejectRate = None,
    exact: Exact = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page that opens offline.")
    ] = None,
    per_class: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a table of each class's scores.")
    ] = None,
    errors: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a table of the wrong rows.")
    ] = None,
) -> None:
    """Score a model on labelled rows."""
    from manyclass_core.data.read import names_of
    from manyclass_core.scoring.review import Review

    model = load_model(model_path, reject, exact)
    review = Review(model, at or (1, 3, 5), per_class, errors, report)
    for file in review.files:
        check_output(file, [model_path, *data, *map(Path, filter(None, [options.labels_file]))])
    for _ in each_block(review.add, model, data, options, review.evaluation.depth):
        pass
    scores = review.finish(f"{model_path.name} on {names_of([Path(own.name) for own in data])}")
    print(json.dumps(scores) if as_json else "\n".join(_in_words(scores)))


@commands.command()
@with_read_options
def predict(
    model_path: ModelPath,
    options: ReadOptions,
    data: DataPaths = [Path("-")],  # noqa: B006
    top: Annotated[str, typer.Option(metavar="K|all", help="Classes for each row.")] = "5",
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="[default: standard output]")
    ] = None,
    out_format: Annotated[
        Literal["jsonl", "csv", "parquet"] | None,
        typer.Option(help="[default: by the suffix of --out, else jsonl]"),
    ] = None,
    reject: RejectRate = None,
    exact: Exact = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Say what put the top class ahead of the second.")
    ] = False,
) -> None:
    """Give each row's likeliest classes, in the order of the input."""
    from manyclass_core.data.read import expand
    from manyclass_core.io.replacing import replacing
    from manyclass_core.scoring.predictions import WRITERS, Predictions

    if top != "all" and not (top.isdecimal() and int(top) > 0):
        raise InputError(f"--top must be a number above 0, or all, not {top!r}")
    suffix = out.suffix.lower() if out else ""
    if suffix in _UNWRITTEN_SUFFIXES and not out_format:
        raise InputError(f"--out takes a .jsonl, .csv or .parquet file, not {suffix}")
    model, files = load_model(model_path, reject, exact), expand(data)
    k = len(model.classes) if top == "all" else int(top)
    options = replace(options, labelled=False, weight=None, group=None)
    blocks = each_block(
        lambda rows: Predictions.of(model, rows, k, explain), model, files, options, k
    )
    write = WRITERS[out_format or _OUTPUT_SUFFIXES.get(suffix, "jsonl")]
    if out is None or out == Path("-"):
        write(blocks, sys.stdout.buffer)
        return
    check_output(out, [model_path, *files])
    with replacing(out) as draft, draft.open("wb") as file:
        write(blocks, file)


def load_model(path: Path, reject: float | None = None, exact: bool = False) -> Model:
    from manyclass_core.model.model import Model

    model = Model.load(path).without_index() if exact else Model.load(path)
    return model if reject is None else model.rejecting(reject)


def each_block[T](
    score: Callable[[Rows], T], model: Model, data: list[Path], options: ReadOptions, k: int
) -> Iterator[T]:
    """Score the data as the model's training rows were read, in blocks that leave room for k."""
    from manyclass_core.data.checks import located
    from manyclass_core.data.read import names_of, read_blocks
    from manyclass_core.numerics.arrays import blocks

    size, earlier = 1 + _RANKED_AT_ONCE // min(k, len(model.classes)), 0
    for rows in read_blocks(data, model.read_options(options)):
        for block in blocks(len(rows), size):
            with located(names_of(data)):
                try:
                    scored = score(rows[block])
                except RowError as error:
                    raise RowError(earlier + block.start + error.row, error.cause) from error
            yield scored
        earlier += len(rows)


def _in_words(scores: dict[str, Any]) -> Iterator[str]:
    def line(name: str, value: float | None, form: str = ".4f") -> str:
        return f"{name:<24}{'-' if value is None else format(value, form):>10}"

    yield line("rows", scores["rows"], ",")
    yield line("  with unseen labels", scores["unseen_labels"], ",")
    if scores["unlabelled_rows"]:
        yield line("rows with no label", scores["unlabelled_rows"], ",")
    yield line("top-1", scores["top1"])
    yield line("top-5", scores["top5"])
    yield line("log-loss", scores["log_loss"])
    yield line("macro accuracy", scores["macro_accuracy"])
    yield line("calibration error", scores["calibration_error"])
    yield line("micro-F1", scores["micro_f1"])
    yield line("macro-F1", scores["macro_f1"])
    for name in ("precision", "recall", "nDCG", "PSP"):
        at = scores[f"{name.lower()}_at"]
        yield from (line(f"{name} at {k}", value) for k, value in at.items())
    if acceptance := scores.get("acceptance"):
        yield line("accepted", acceptance["coverage"])
        yield line("  right among those", acceptance["precision"])
    if rejection := scores.get("rejection"):
        yield (
            "\nAt a reject rate of {rate}, {unseen_caught:,} of {unseen_rows:,} unseen rows are "
            "caught and {known_turned_away:,} of {known_rows:,} known rows are turned away."
        ).format(**rejection)
    if scores["by_frequency"]:
        yield f"\n{'training rows of class':<24}{'top-1':>10}{'classes':>12}{'rows':>12}"
    for band in scores["by_frequency"]:
        least, most = band["min_training_rows"], band["max_training_rows"]
        span = f"{least:,} or more" if most is None else f"{least} to {most}"
        yield f"{line(span, band['top1'])}{band['classes']:>12,}{band['rows']:>12,}"
    if scores["most_confused"]:
        yield "\nmost confused"
    for pair in scores["most_confused"]:
        yield "{rows:>8,}  {label!r} taken for {predicted!r}".format(**pair)
