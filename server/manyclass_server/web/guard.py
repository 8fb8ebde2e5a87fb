"""What every web app of the package starts from: a Host allow-list, health and the token check."""

from dataclasses import dataclass, replace
from typing import Literal

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.datastructures import Headers
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.security import HTTPBearer
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from manyclass_server.access import Access

_SAFE_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


@dataclass(frozen=True)
class Problem:
    detail: str


@dataclass(frozen=True)
class Health:
    status: Literal["ok"]


def guarded_app(
    title: str, address: str, access: Access, *further_tokens: str
) -> tuple[FastAPI, APIRouter]:
    """The app, and a router whose routes demand a token. Include it once it has them all."""
    ways_in = [access, *(replace(access, token=token) for token in further_tokens)]

    async def demand_token(request: Request) -> None:
        if not any(way.admits(request.headers.get("authorization", "")) for way in ways_in):
            raise HTTPException(401, "a valid token is needed", {"WWW-Authenticate": "Bearer"})

    app = FastAPI(title=title, openapi_url=None)
    hosts = ["localhost", "127.0.0.1", "[::1]", address.rpartition(":")[0], *access.allowed_hosts]
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)
    app.add_middleware(_with_safe_headers)

    @app.get("/healthz")
    async def healthz() -> Health:
        """Answers for as long as the server does. It needs no token."""
        return Health("ok")

    return app, APIRouter(
        prefix="/api/v1",
        # The first only declares the scheme in the OpenAPI document.
        dependencies=[Depends(HTTPBearer(auto_error=False)), Depends(demand_token)],
        responses={401: {"model": Problem, "description": "No valid token"}},
    )


def _with_safe_headers(app: ASGIApp) -> ASGIApp:
    """Adds each of the headers that a response has not set for itself."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = Headers(raw=message["headers"]).mutablecopy()
                for name, value in _SAFE_HEADERS.items():
                    headers.setdefault(name, value)
                message["headers"] = headers.raw
            await send(message)

        await app(scope, receive, send_safely)

    return serve
