"""Puts the web app together. Only /healthz and the page's own files need no token."""

from functools import cache
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles

from manyclass_core.errors import UnknownRunError
from manyclass_server.config import Config
from manyclass_server.monitor import Monitor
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
    add_routes(api, monitor, token)
    root = APIRouter(dependencies=api.dependencies, responses=api.responses)
    live_page = cache(page.live_page)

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
        html, policy = live_page()
        return HTMLResponse(html, headers={"Content-Security-Policy": policy})

    @app.get("/plotly.js", include_in_schema=False)
    async def plotly() -> Response:
        return FileResponse(page.PLOTLY, headers={"Cache-Control": "max-age=86400"})

    app.include_router(api)
    app.include_router(root)
    app.mount("/static", StaticFiles(directory=page.STATIC))
    return app
