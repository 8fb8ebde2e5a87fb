"""The routes. All but /healthz demand the token."""

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from manyclass_core.errors import UnknownRunError
from manyclass_core.status import RoundRecord, RunStatus, ServerStatus, WorkerStatus
from manyclass_server.config import Config
from manyclass_server.monitor import Monitor
from manyclass_server.web.guard import guarded_app


def create_app(monitor: Monitor, config: Config) -> FastAPI:
    app, api = guarded_app("manyclass", config.http, config.access)

    @app.exception_handler(UnknownRunError)
    def unknown_run(request: Request, error: UnknownRunError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 404)

    @api.get("/status")
    def status() -> ServerStatus:
        return monitor.status()

    @api.get("/workers")
    def workers() -> list[WorkerStatus]:
        return monitor.workers()

    @api.get("/runs")
    def runs() -> list[RunStatus]:
        return monitor.store.runs()

    @api.get("/runs/{id}")
    def run(id: str) -> RunStatus:
        return monitor.store.run(id)

    @api.get("/runs/{id}/rounds")
    def rounds(id: str) -> list[RoundRecord]:
        return monitor.store.rounds(id)

    app.include_router(api)
    return app
