"""The REST routes. Their docstrings are the OpenAPI document's descriptions.

Records are written by `to_json`, as they are for the SDK and the CLI. Rounds go out as they were
saved, since parsing thousands of them would hold up the run under way.
"""

import asyncio
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from manyclass_core.errors import TrainingError
from manyclass_core.status import (
    RoundRecord,
    RunEvent,
    RunStatus,
    ServerStatus,
    WorkerStatus,
    to_json,
)
from manyclass_server.access import Access
from manyclass_server.runs.monitor import Monitor
from manyclass_server.web.guard import Problem
from manyclass_server.web.link import read_token

PAGE = 1000

Limit = Annotated[int, Query(ge=1, le=PAGE, description="The most items to give.")]
Offset = Annotated[int, Query(ge=0, le=10**15, description="How many items to pass over.")]
After = Annotated[int, Query(ge=0, le=10**15, description="Give the rounds after this one.")]

Answers = dict[int | str, dict[str, Any]]
_UNKNOWN: Answers = {404: {"model": Problem, "description": "No such run"}}
_NEXT = {"description": 'The next page, as `<URL>; rel="next"`.', "schema": {"type": "string"}}
_PAGED: Answers = {200: {"headers": {"Link": _NEXT}}}
_FILE: dict[str, object] = {"application/octet-stream": {}}
_MODEL: Answers = {
    200: {"content": _FILE},
    206: {"content": _FILE, "description": "The part that a Range header asked for"},
    403: {"model": Problem, "description": "The read token, which only watches"},
    409: {"model": Problem, "description": "The run has no model, or its file is damaged"},
    416: {"description": "The Range header asks for more than there is"},
}


@dataclass(frozen=True)
class ReadToken:
    token: str


@dataclass(frozen=True)
class View:
    server: ServerStatus
    workers: list[WorkerStatus]
    runs: list[RunStatus]
    run: RunStatus | None
    rounds: list[RoundRecord]
    events: list[RunEvent]


def add_routes(api: APIRouter, monitor: Monitor, access: Access) -> None:
    store = monitor.store

    @api.get("/status", response_model=ServerStatus)
    def status() -> Response:
        """The server, and the id of the run under way."""
        return _json(to_json(monitor.status()))

    @api.get("/workers", response_model=list[WorkerStatus])
    def workers() -> Response:
        """The workers that are connected now."""
        return _json(to_json(monitor.workers()))

    @api.get("/runs", response_model=list[RunStatus], responses=_PAGED)
    def runs(request: Request, limit: Limit = 100, offset: Offset = 0) -> Response:
        """Newest first."""
        texts = list(map(to_json, store.runs(limit + 1, offset)))
        return _page(request, texts, limit, offset=offset + limit)

    @api.get("/runs/{id}", response_model=RunStatus, responses=_UNKNOWN)
    def run(id: str) -> Response:
        """The run object."""
        return _json(to_json(store.run(id)))

    @api.get("/runs/{id}/rounds", response_model=list[RoundRecord], responses=_UNKNOWN | _PAGED)
    def rounds(request: Request, id: str, limit: Limit = PAGE, after: After = 0) -> Response:
        """Oldest first, numbered from 1."""
        texts = store.round_texts(id, after, limit + 1)
        last = json.loads(texts[-2])["round"] if len(texts) > limit else after
        return _page(request, texts, limit, after=last)

    @api.get("/runs/{id}/events", response_model=list[RunEvent], responses=_UNKNOWN | _PAGED)
    def events(request: Request, id: str, limit: Limit = PAGE, offset: Offset = 0) -> Response:
        """What befell the run, such as a lost worker. Oldest first."""
        texts = list(map(to_json, store.events(id, limit + 1, offset)))
        return _page(request, texts, limit, offset=offset + limit)

    @api.get("/runs/{id}/model", response_class=FileResponse, responses=_UNKNOWN | _MODEL)
    def model(request: Request, id: str) -> Response:
        """An ended run's model file. A model can reveal rows, so this takes the server's token."""
        if not access.admits(request.headers["authorization"]):
            raise HTTPException(403, "the read token only watches; give the server's own token")
        try:
            path = store.model_file(id)
        except TrainingError as error:
            raise HTTPException(409, str(error)) from error
        return FileResponse(path, media_type=next(iter(_FILE)), filename=f"{id}.safetensors")

    @api.get("/read-token")
    async def token() -> ReadToken:
        """A token that only watches: it cannot download, submit, cancel or work for a run."""
        return ReadToken(read_token(access.token))

    @api.get("/view", response_model=View, responses=_UNKNOWN)
    async def view(
        run: str = "", limit: Limit = 20, after: After = 0, offset: Offset = 0, wait: bool = False
    ) -> Response:
        """All that the dashboard shows: `limit` runs, and a page of `run`'s rounds and events.

        The run under way is listed first, and then the newest.

        With `wait`, the answer comes a second later, or as soon as the run ends. That is how the
        end of an embedded run reaches a page before its server is gone.
        """
        if run and wait:
            # Not in FastAPI's pool, which many open pages would fill.
            await asyncio.to_thread(store.wait_for_end, run, 1)
        return await run_in_threadpool(_view, monitor, run, limit, after, offset)


def _view(monitor: Monitor, run: str, limit: int, after: int, offset: int) -> Response:
    store = monitor.store
    server = monitor.status()
    runs = [store.run(server.run)] if server.run else []
    runs += [listed for listed in store.runs(limit) if listed.id != server.run]
    # The run is read before its history, so that an ended run's history is whole.
    members = {
        "run": to_json(store.run(run) if run else None),
        "rounds": _array(store.round_texts(run, after, PAGE) if run else ()),
        "events": to_json(store.events(run, PAGE, offset) if run else []),
        "server": to_json(server),
        "workers": to_json(monitor.workers()),
        "runs": to_json(runs[:limit]),
    }
    return _json("{" + ",".join(f'"{name}":{text}' for name, text in members.items()) + "}")


def _page(request: Request, texts: list[str], limit: int, **following: int) -> Response:
    """`texts` holds one more than `limit` if another page follows."""
    response = _json(_array(texts[:limit]))
    if len(texts) > limit:
        query = urlencode({"limit": limit, **following})
        response.headers["Link"] = f'<{request.url.path}?{query}>; rel="next"'
    return response


def _array(texts: Iterable[str]) -> str:
    return f"[{','.join(texts)}]"


def _json(text: str) -> Response:
    return Response(text, media_type="application/json")
