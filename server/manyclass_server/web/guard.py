"""What every web app of the package starts from: a Host allow-list, health and the token check."""

from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException
from fastapi.middleware.trustedhost import TrustedHostMiddleware

from manyclass_server.access import Access


def guarded_app(title: str, address: str, access: Access) -> tuple[FastAPI, APIRouter]:
    """The app, and a router whose routes demand the token. Include it once it has them all."""

    async def demand_token(authorization: Annotated[str, Header()] = "") -> None:
        if not access.admits(authorization):
            raise HTTPException(401, "a valid token is needed", {"WWW-Authenticate": "Bearer"})

    app = FastAPI(title=title, openapi_url=None)
    hosts = ["localhost", "127.0.0.1", "[::1]", address.rpartition(":")[0], *access.allowed_hosts]
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)

    @app.get("/healthz")
    async def healthz() -> dict[str, str]:
        return {"status": "ok"}

    return app, APIRouter(prefix="/api/v1", dependencies=[Depends(demand_token)])
