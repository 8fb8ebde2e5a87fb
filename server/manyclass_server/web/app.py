"""Puts the web app together. Only /healthz and the page's own files need no token."""

from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles

from manyclass_core.errors import UnknownRunError
from manyclass_server.config import Config
from manyclass_server.runs.monitor import Monitor
from manyclass_server.web import page
from manyclass_server.web.api import add_routes
from manyclass_server.web.guard import guarded_app
from manyclass_server.web.link import read_token
from manyclass_server.web.metrics import exposition


class _Exposition(PlainTextResponse):
    media_type = "text/plain; version=0.0.4"


def create_app(monitor: Monitor, config: Config) -> FastAPI:
    token = read_token(config.access.token)
    app, api = guarded_app("manyclass", config.http, config.access, token)
    app.version = monitor.status().version
    add_routes(api, monitor, config.access)
    root = APIRouter(dependencies=api.dependencies, responses=api.responses)

    @app.exception_handler(UnknownRunError)
    async def unknown_run(request: Request, error: UnknownRunError) -> Response:
        return JSONResponse({"detail": str(error)}, 404)

    @root.get("/metrics", response_class=_Exposition)
    def metrics() -> Response:
        """For Prometheus: the server, its workers, and the run under way or else the newest."""
        return _Exposition(exposition(monitor))

    @root.get("/openapi.json", include_in_schema=False)
    def openapi() -> dict[str, Any]:
        return app.openapi()

    @app.get("/", include_in_schema=False)
    def dashboard() -> Response:
        return HTMLResponse(page.live_page(), headers={"Content-Security-Policy": page.LIVE_POLICY})

    app.include_router(api)
    app.include_router(root)
    app.mount("/static", StaticFiles(directory=page.STATIC))
    return app
