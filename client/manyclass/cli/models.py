"""The commands that look into a model, change it, export it and serve it."""

import json
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from manyclass.cli import connection_options as flags
from manyclass.cli.cluster import Threads, become_service, stop_signal
from manyclass.cli.data_options import Classes, DataPaths, with_read_options
from manyclass.cli.outputs import check_output
from manyclass.cli.reading import as_flags
from manyclass.cli.scoring import Exact, ModelPath, RejectRate, load_model
from manyclass_core.data.options import ReadOptions
from manyclass_core.errors import InputError, printable
from manyclass_core.process import threads_each

if TYPE_CHECKING:
    from manyclass_core.data.rows import Rows
    from manyclass_core.model.model import Model
    from manyclass_core.model.summary import Summary

commands = typer.Typer()

_RELOAD_SECONDS = 0.25

NewModel = Annotated[
    Path, typer.Option(metavar="MODEL", help="The file to write, which may be MODEL itself.")
]
Known = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="DATA",
        help="Labelled rows that the model did not train on. [default: its validation rows]",
    ),
]


@commands.command()
def inspect(
    model_path: ModelPath,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    classes: Annotated[
        bool, typer.Option("--classes", help="Print every class instead, a JSON line each.")
    ] = False,
) -> None:
    """Describe a model."""
    from manyclass_core.model.storage import format_of
    from manyclass_core.model.summary import Summary

    model = load_model(model_path)
    if classes:
        line = '{{"label": {}, "training_rows": {:.0f}}}\n'.format
        labels = map(json.dumps, map(str, model.classes.tolist()))
        sys.stdout.writelines(map(line, labels, model.counts.tolist(), strict=True))
        return
    summary, size, version = Summary.of(model), model_path.stat().st_size, format_of(model_path)
    if as_json:
        print(json.dumps({"format_version": version, "file_bytes": size, **asdict(summary)}))
        return
    file = "file", f"{size / 1e6:,.2f} MB, format {version}"
    print("\n".join(f"{name:<16}{words}" for name, words in (*_in_words(summary), file)))


@commands.command()
def export(
    model_path: ModelPath,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")],
    format: Annotated[
        Literal["onnx", "npz", "int8"] | None,
        typer.Option(help="npz holds W, bias and labels. [default: by the suffix of --out]"),
    ] = None,
    top: Annotated[int, typer.Option(metavar="K", min=1, help="Classes that ONNX returns.")] = 5,
) -> None:
    """Write a model as ONNX, as plain arrays, or with int8 weights."""
    if out.resolve() == model_path.resolve():
        raise InputError(f"--out {out} would overwrite the model")
    model = load_model(model_path)
    match format or out.suffix.lower().removeprefix("."):
        case "onnx":
            model.save_onnx(out, top)
        case "npz":
            _save_npz(model, out)
        case "int8":
            model.save(out, int8=True)
        case _:
            raise InputError(f"cannot tell the format of {out}: give --format onnx, npz or int8")
    print(f"Wrote {out}")


@commands.command()
@with_read_options
def add_classes(
    model_path: ModelPath,
    options: ReadOptions,
    out: NewModel,
    data: DataPaths = [],  # noqa: B006
    classes: Classes = None,
) -> None:
    """Enrol new classes from a few labelled rows or a description each, with no training run."""
    from manyclass_core.data.checks import located
    from manyclass_core.data.read import names_of

    check_output(out, files := [*data, *filter(None, [classes])])
    if not files:
        raise InputError("give DATA, or --classes FILE")
    model = load_model(model_path)
    rows = _read_for(model, data, options) if data else None
    with located(names_of(data)) if data else nullcontext():
        larger = model.add_classes(rows, classes=classes)
    save_changed(model, larger, out)


@commands.command()
def remove_classes(
    model_path: ModelPath,
    out: NewModel,
    labels: Annotated[list[str] | None, typer.Argument(metavar="[LABEL]...")] = None,
    labels_file: Annotated[
        Path | None, typer.Option("--labels", metavar="FILE", help="Labels, one a line.")
    ] = None,
) -> None:
    """Drop classes from a model."""
    from manyclass_core.data.read import read_labels

    check_output(out, [labels_file] if labels_file else [])
    labelled = labels_file and read_labels(labels_file, ReadOptions(labels_as="written")).labels
    listed = labelled.names.tolist() if labelled else []
    if not (names := [*(labels or ()), *listed]):
        raise InputError("name the classes to remove, or give --labels FILE")
    model = load_model(model_path)
    save_changed(model, model.remove_classes(names), out)


@commands.command()
@with_read_options
def reject(
    model_path: ModelPath,
    rate: Annotated[
        float, typer.Argument(metavar="RATE", help="The share of known rows to lose; 0 for none.")
    ],
    options: ReadOptions,
    out: NewModel,
    known: Known = None,
) -> None:
    """Save a model that answers "none of these" to unfamiliar rows."""
    check_output(out, known or [])
    model = load_model(model_path)
    if known:
        model = model.familiar_with(_read_for(model, known, options))
    model.rejecting(rate).save(out)
    print(f"Wrote {out}")


@commands.command()
@with_read_options
def accept(
    model_path: ModelPath,
    precision: Annotated[
        float,
        typer.Argument(metavar="PRECISION", help="How often accepted rows are right; 0 for none."),
    ],
    options: ReadOptions,
    out: NewModel,
    known: Known = None,
) -> None:
    """Save a model that marks the predictions which may pass without review."""
    from manyclass_core.model.acceptance import outlook

    check_output(out, known or [])
    model = load_model(model_path)
    if known:
        model = model.measured_on(_read_for(model, known, options))
    model.accepting(precision).save(out)
    if precision:
        print(outlook(model.acceptance, precision))
    print(f"Wrote {out}")


@commands.command()
def serve(
    model_path: ModelPath,
    http: flags.Http = "127.0.0.1:8000",
    reject: RejectRate = None,
    exact: Exact = False,
    token: flags.Token = None,
    token_file: flags.TokenFile = None,
    tls_cert: flags.TlsCert = None,
    tls_key: flags.TlsKey = None,
    insecure: flags.Insecure = False,
    allow_host: flags.AllowHost = None,
    threads: Threads = None,
) -> None:
    """Answer top-k over REST. A replaced model file is picked up without a restart."""
    become_service(threads)
    os.environ["MANYCLASS_CACHE"] = "off"  # Nothing of a request goes to the disk.
    from manyclass_server.access import Access, token_in
    from manyclass_server.serving.app import create_app
    from manyclass_server.serving.live_model import LiveModel
    from manyclass_server.web.listener import WebListener

    given = token or (token_in(token_file) if token_file else None)
    token = (given or secrets.token_hex(24)).strip()
    access = Access(token, tls_cert, tls_key, insecure, tuple(allow_host or ()))
    live = LiveModel(model_path, reject, exact)
    app, stopping = create_app(live, http, access, threads_each()), stop_signal()
    listener = WebListener(http, access, lambda: app)
    try:
        made = "" if given else f" with the token {token}"
        print(f"Serving {listener.url}/api/v1/top_k{made}", flush=True)
        while not stopping.wait(_RELOAD_SECONDS):
            live.refresh()
    finally:
        listener.close()


def _read_for(model: Model, data: list[Path], options: ReadOptions) -> Rows:
    from manyclass_core.data.read import read_rows

    return read_rows(data, model.read_options(options))


def save_changed(before: Model, after: Model, out: Path) -> None:
    from manyclass_core.model.acceptance import outlook

    after.save(out)
    if after.precision and after.acceptance is None:
        print(f"manyclass: {outlook(None, after.precision)}", file=sys.stderr)
    print(f"Wrote {out}: {len(after.classes):,} classes, from {len(before.classes):,}")


def _save_npz(model: Model, out: Path) -> None:
    import numpy as np

    from manyclass_core.io.replacing import replacing

    weights, bias = model.to_linear()
    with replacing(out) as draft, draft.open("wb") as file:
        labels = np.array(model.classes.tolist())
        np.savez(file, W=weights, bias=bias, bounds=model.bounds, labels=labels)


def _in_words(summary: Summary) -> Iterator[tuple[str, str]]:
    from manyclass_core.data.checks import listed, quoted

    width = f" of {summary.features:,} features" if summary.features else ""
    yield "takes", f"{summary.kind} rows{width}"
    if summary.columns:
        yield "columns", listed(summary.columns)
    if summary.encoder:
        yield "encoder", printable(summary.encoder)
    if summary.reading:
        yield "read with", as_flags(summary.reading)
    yield "encoded width", f"{summary.encoded_width:,}"
    yield "classes", f"{summary.classes:,}"
    yield "training rows", f"{summary.training_rows:,}"
    yield "rows a class", "{least:,} to {most:,}, median {median:,}".format(**summary.rows_a_class)
    commonest = (f"{quoted(name)} ({rows:,})" for name, rows in summary.commonest.items())
    yield "commonest", ", ".join(commonest)
    unset = "none" if summary.can_reject else "none, and no validation rows to set one by"
    yield "reject rate", str(summary.reject or unset)
    if summary.precision:
        share = summary.coverage
        accepted = "not measured, so no rows" if share is None else f"about {share:.0%} of rows"
        yield "precision", f"{summary.precision}: {accepted} are accepted"
    yield "weights", f"{summary.weight_bits} bits"
    if (index := summary.index) is None:
        yield "index", "none: every class is scored"
        return
    yield "index", f"a shortlist of about {index.shortlist_for(summary.classes):,} classes"
    rows = f"{1 - index.other_best:.1%} of {index.rows:,} validation rows"
    error = f"its probability is off by {index.probability_error:.4f} on average"
    yield "against --exact", f"the same best class for {rows}; {error}"
