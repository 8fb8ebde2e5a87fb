"""The commands that run a standing cluster and look after its runs."""

import logging
import os
import signal
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from manyclass.cli import connection_options as flags
from manyclass.cli import display
from manyclass.cli.connection_options import Remote, token_of, with_remote
from manyclass_core.errors import InputError
from manyclass_core.process import thread_environment, threads_each

if TYPE_CHECKING:
    from manyclass.client import Client

commands = typer.Typer()

StateFolder = Annotated[
    Path,
    typer.Option(
        metavar="DIR", envvar="MANYCLASS_STATE", help="Holds the token, runs and checkpoints."
    ),
]
Threads = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, envvar="MANYCLASS_THREADS", help="[default: one a core]"),
]
RunId = Annotated[str | None, typer.Argument(metavar="[RUN]", show_default=False)]

_STATE = Path("~/.local/state/manyclass")
_LISTED = 20


@commands.command()
def server(
    state: StateFolder = _STATE,
    grpc: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where workers and clients connect.")
    ] = "127.0.0.1:50051",
    http: flags.Http = "127.0.0.1:8080",
    token: flags.Token = None,
    token_file: flags.TokenFile = None,
    tls_cert: flags.TlsCert = None,
    tls_key: flags.TlsKey = None,
    insecure: flags.Insecure = False,
    allow_host: flags.AllowHost = None,
    max_upload: Annotated[
        float, typer.Option(metavar="GIB", min=0, max=2**20, help="The most that a run may upload.")
    ] = 64,
    worker_timeout: Annotated[
        float, typer.Option(metavar="S", min=0.5, help="Silence after which a worker is lost.")
    ] = 30,
    threads: Threads = None,
) -> None:
    """Run a parameter server. It makes a token on its first start, and resumes its runs."""
    become_service(threads)
    from manyclass_server.access import Access, token_in
    from manyclass_server.config import Config
    from manyclass_server.coordination.coordinator import Timing
    from manyclass_server.server import Server
    from manyclass_server.web.link import sign_in_link

    state = state.expanduser()
    token = token or token_in(token_file or state / "token")
    access = Access(token.strip(), tls_cert, tls_key, insecure, tuple(allow_host or ()))
    timing = Timing(min(1, worker_timeout / 5), worker_timeout, 4 * worker_timeout)
    stopping = stop_signal()
    with Server(Config(state, access, grpc, http, int(max_upload * 2**30), timing)) as running:
        print(f"gRPC at {running.address}, HTTP at {running.url}")
        print(f"Dashboard: {sign_in_link(running.url, access.token)}", flush=True)
        stopping.wait()


@commands.command()
@with_remote
def worker(
    remote: Remote,
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Files that runs may name, and that stay here."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="[default: host name and process id]")] = None,
    threads: Threads = None,
    heartbeat_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Touched at each heartbeat, for a health check."),
    ] = None,
) -> None:
    """Work for a server until stopped. Workers may come and go at any time."""
    become_service(threads)
    # A worker keeps nothing that matters, so it need not finish what it is doing.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *details: os._exit(0))
    endpoint = remote.endpoint()
    from manyclass_worker.data_folder import DataFolder
    from manyclass_worker.holdings import Holdings
    from manyclass_worker.worker import Worker

    holdings = Holdings(folder=DataFolder(data) if data else None)
    heard = heartbeat_file.touch if heartbeat_file else lambda: None
    Worker(endpoint, holdings, name=name, heard=heard).work()


@commands.command()
def token(
    state: StateFolder = _STATE, token: flags.Token = None, token_file: flags.TokenFile = None
) -> None:
    """Show the server's token. Run it where the server runs."""
    path = token_file or state.expanduser() / "token"
    if not (token or path.exists()):
        raise InputError(f"there is no token in {path}: start the server, or give its --state")
    print(token_of(token, path))


@commands.command()
@with_remote
def status(
    remote: Remote,
    run: RunId = None,
    watch: Annotated[bool, typer.Option("--watch", help="Follow a run to its end.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print run objects.")] = False,
) -> None:
    """Show a run, or the server's workers and latest runs."""
    from manyclass_core.status import to_json

    with remote.client() as client:
        if run is None and not watch:
            print(to_json(client.runs()) if json else _overview(client))
            return
        attached = client.run(run or _under_way(client))
        if watch:
            with display.progress() as show:
                for seen in attached.watch():
                    show(seen)
        last = attached.status()
    summary = f"\n\n{display.summary(last)}" if last.rows else ""
    print(to_json(last) if json else display.outcome(last) + summary)
    if watch and last.state == "failed":
        raise typer.Exit(1)


@commands.command()
@with_remote
def cancel(remote: Remote, run: RunId = None) -> None:
    """End a run, by default the one under way. Its best model so far is kept."""
    with remote.client() as client:
        ended = client.run(run or _under_way(client)).cancel()
    print(display.outcome(ended))


@commands.command()
@with_remote
def download(
    remote: Remote,
    run: RunId = None,
    out: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="[default: RUN.safetensors]")
    ] = None,
) -> None:
    """Save a run's model, by default the newest."""
    with remote.client() as client:
        run = run or next((listed.id for listed in client.runs() if listed.has_model), None)
        if run is None:
            raise InputError("no run has a model yet")
        attached = client.run(run)
        out = out or Path(Path(f"{run}.safetensors").name)
        attached.download(out)
    print(f"Wrote {out}")


@commands.command()
@with_remote
def delete(remote: Remote, run: Annotated[str, typer.Argument(metavar="RUN")]) -> None:
    """Remove an ended run and its model from the server."""
    with remote.client() as client:
        client.run(run).delete()
    print(f"Deleted run {run}")


def become_service(threads: int | None) -> None:
    """Before NumPy loads."""
    os.environ.update(thread_environment(threads or threads_each()))
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", stream=sys.stderr)


def stop_signal() -> threading.Event:
    """An event that Ctrl-C or SIGTERM sets."""
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *details: stopping.set())
    return stopping


def _under_way(client: Client) -> str:
    if (run := client.status().run) is None:
        raise InputError("no run is under way")
    return run


def _overview(client: Client) -> str:
    under_way, workers = client.status().run, client.workers()
    runs = sorted(client.runs(), key=lambda run: run.id != under_way)
    parts = [
        display.workers_table(workers) if workers else "No workers.",
        display.runs_table(runs[:_LISTED]) if runs else "No runs.",
        *([f"--json lists all {len(runs):,} runs."] if len(runs) > _LISTED else []),
    ]
    return "\n\n".join(parts)
