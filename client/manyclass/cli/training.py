"""The commands that train."""

import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from manyclass.cli import display, reading
from manyclass.cli.connection_options import Remote, with_remote
from manyclass.cli.data_options import Classes, DataPaths, with_read_options
from manyclass.cli.method_options import with_settings
from manyclass.cli.outputs import check_output, warn_of_little_room
from manyclass_core.data.options import ReadOptions
from manyclass_core.errors import InputError, printable
from manyclass_core.process import importing, thread_environment, threads_each, usable_cpus
from manyclass_core.settings import Settings

if TYPE_CHECKING:
    from manyclass.client import Client
    from manyclass.local_cluster import LocalCluster
    from manyclass.run import Run
    from manyclass_core.status import RunStatus

commands = typer.Typer()

# Below so many bytes of data, more workers than these cost more than they save.
_FEW_WORKERS = {256 << 10: 1, 4 << 20: 2}
_INTERRUPTED = 130

Workers = Annotated[
    int | None, typer.Option(metavar="N", help="Local workers. [default: one a core, up to 8]")
]
Shards = Annotated[
    int | None,
    typer.Option(
        metavar="K", help="Parts of the data. [default: one a worker; 8 or more remotely]"
    ),
]
Encoder = Annotated[
    str | None, typer.Option(metavar="NAME|FOLDER", help="A pretrained text or image encoder.")
]
Report = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Save the run's dashboard as one HTML file.")
]


@commands.command()
@with_remote
@with_read_options
@with_settings
def train(
    data: DataPaths,
    options: ReadOptions,
    settings: Settings,
    remote: Remote,
    out: Annotated[Path | None, typer.Option(metavar="MODEL", help="The file to write.")] = None,
    valid: Annotated[
        list[Path] | None,
        typer.Option(metavar="DATA", help="Validation rows. [default: held out of DATA]"),
    ] = None,
    valid_labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="As --labels, for the validation rows.")
    ] = None,
    init: Annotated[Path | None, typer.Option(metavar="MODEL", help="Continue this model.")] = None,
    encoder: Encoder = None,
    classes: Classes = None,
    reject: Annotated[
        float | None,
        typer.Option(
            metavar="RATE", help="Turn away unfamiliar rows, and this share of known ones."
        ),
    ] = None,
    workers: Workers = None,
    threads: Annotated[
        int | None, typer.Option(metavar="N", help="Of each local worker. [default: its share]")
    ] = None,
    shards: Shards = None,
    on_workers: Annotated[
        bool, typer.Option("--on-workers", help="DATA names files in the workers' data folders.")
    ] = False,
    name: Annotated[str | None, typer.Option(help="To show for the run. [default: DATA's]")] = None,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the run's id and leave it to the server.")
    ] = False,
    report: Report = None,
    json: Annotated[bool, typer.Option("--json", help="Print the run object.")] = False,
) -> None:
    """Train a model, on this machine or on a server. Ctrl-C keeps the best so far."""
    if (on_workers or detach) and not remote.server:
        raise InputError(f"{'--detach' if detach else '--on-workers'} needs --server")
    if detach and (out or reject or report):
        raise InputError("--detach writes no file: fetch the model later by `manyclass download`")
    labels = [Path(file) for file in (options.labels_file, valid_labels) if file]
    inputs = [*data, *(valid or ()), *labels, *filter(None, [classes])]
    if not detach:
        check_output(out, inputs)
    _check_report(report, inputs, init, out)
    if reject is not None and not 0 <= reject < 1:
        raise InputError(f"the reject rate must be at least 0 and below 1, not {reject}")
    if workers is None and not remote.server:
        workers = 1 if shards == 1 else workers_for(data)
    with client_for(remote, workers, threads) as (client, cluster):
        from manyclass.sources import WorkerFiles

        run = client.train(
            WorkerFiles(*map(str, data)) if on_workers else data,
            valid=WorkerFiles(*map(str, valid)) if on_workers and valid else valid or None,
            valid_labels=valid_labels,
            options=options,
            shards=shards,
            init=init,
            encoder=encoder,
            classes=classes,
            name=printable(data[0].name)[:100] if name is None else name,
            **vars(settings),
        )
        with _showing(client, run, report):
            if out is None:
                print(_as_json(run.status()) if json else run.id)
                return
            status = _follow(run, remote, out, cluster)
            if reject:
                _set_reject_rate(out, reject)
    print(_as_json(status) if json else f"{display.summary(status)}\n\nWrote {out}")
    _exit_if_cancelled(status)


@commands.command()
@with_remote
def demo(
    remote: Remote,
    out: Annotated[Path | None, typer.Option(metavar="MODEL", help="Keep the model.")] = None,
    workers: Workers = None,
    shards: Shards = None,
    report: Report = None,
) -> None:
    """Train on synthetic data with 20,000 classes. Nothing is downloaded."""
    if out:
        check_output(out, [])
    _check_report(report, [], out)
    with client_for(remote, workers, None) as (client, cluster):
        from manyclass_core.data.synthetic import demo_rows

        rows, test = demo_rows()
        print(f"Training on {len(rows):,} synthetic rows, made up just now.", file=sys.stderr)
        run = client.train(rows, shards=shards, name="demo")
        with _showing(client, run, report):
            status, model = _follow(run, remote, out, cluster), run.result()
    assert test.labels is not None
    right = model.top_k(test.features, 5)[0] == test.labels.names[test.labels.codes.values, None]
    print(display.summary(status), end="\n\n")
    print(
        f"On {len(test):,} synthetic test rows: "
        f"top-1 {right[:, 0].mean():.1%}, top-5 {right.any(axis=1).mean():.1%}"
    )
    if out:
        print(f"Wrote {out}")
    _exit_if_cancelled(status)


@contextmanager
def client_for(
    remote: Remote, workers: int | None, threads: int | None
) -> Iterator[tuple[Client, LocalCluster | None]]:
    if remote.server:
        if workers is not None or threads is not None:
            raise InputError("--workers and --threads are for local runs; a server has its own")
        with remote.client() as client:
            yield client, None
        return
    from manyclass.local_cluster import LocalCluster

    with LocalCluster(workers, threads) as cluster:
        os.environ.update(thread_environment(threads_each()))
        with importing():  # while the cluster's processes load
            from manyclass.client import Client

        with Client(cluster) as client:
            yield client, cluster


@contextmanager
def _showing(client: Client, run: Run, report: Path | None) -> Iterator[None]:
    """The dashboard's link at once, and the report last, however the run ends."""
    print(f"Dashboard: {client.link(run)}", file=sys.stderr)
    try:
        yield
    finally:
        if report:
            run.report(report)


def _follow(run: Run, remote: Remote, out: Path | None, cluster: LocalCluster | None) -> RunStatus:
    """Show the run until it ends, and save its model. Ctrl-C ends it early."""
    folders = ([out.resolve().parent] if out else []) + ([cluster.folder.parent] if cluster else [])
    told = False
    try:
        if remote.server:
            print(f"Run {run.id} on {remote.server}", file=sys.stderr)
        with display.progress() as show:
            for status in run.watch():
                if status.reading and not told:
                    told = True
                    reading.show(status, run.first_row)
                show(status)
                if status.model_bytes and folders:
                    warn_of_little_room(status.model_bytes, folders)
                    folders = []
    except KeyboardInterrupt:
        print("Stopping. Press Ctrl-C again to discard the best model so far.", file=sys.stderr)
        if not (status := run.cancel()).has_model:
            print("The run had no model yet.", file=sys.stderr)
            _exit_if_cancelled(status)
    status = run.wait()
    if out:
        _download(run, out, cluster)
    return status


def _download(run: Run, out: Path, cluster: LocalCluster | None) -> None:
    try:
        run.download(out)
    except (OSError, InputError, KeyboardInterrupt) as error:
        if isinstance(error, KeyboardInterrupt) and run.status().state == "cancelled":
            raise  # the second Ctrl-C, which discards it
        if cluster:
            where = f"kept as {cluster.keep_model(run.id)}"
        else:
            where = f"still on the server: manyclass download {run.id} --out MODEL"
        print(f"The model is {where}", file=sys.stderr)
        raise


def _exit_if_cancelled(status: RunStatus) -> None:
    if status.state == "cancelled":
        print(f"manyclass: the run was {status.reason}", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED)


def _check_report(report: Path | None, inputs: Sequence[Path], *models: Path | None) -> None:
    if report is None:
        return
    check_output(report, inputs)
    if report.resolve() in [path.resolve() for path in models if path]:
        raise InputError(f"--report {report} would overwrite a model")


def workers_for(paths: Sequence[Path]) -> int | None:
    size = sum(path.stat().st_size if path.is_file() else math.inf for path in paths)
    fewer = (min(count, usable_cpus()) for most, count in _FEW_WORKERS.items() if size < most)
    return next(fewer, None)


def _set_reject_rate(path: Path, rate: float) -> None:
    from manyclass_core.model.model import Model

    try:
        Model.load(path).rejecting(rate).save(path)
    except InputError as error:
        print(f"manyclass: saved with no reject rate: {error}", file=sys.stderr)
    except OSError as error:
        raise OSError(f"saved with no reject rate: {error}") from error


def _as_json(record: Any) -> str:
    from manyclass_core.status import to_json

    return to_json(record)
