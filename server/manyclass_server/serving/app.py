"""The routes of `manyclass serve`.

Small requests are answered in batches. Large ones have threads of their own, on which they take
turns a piece at a time, so that no request waits for the whole of another.
"""

import asyncio
import time
from base64 import b64encode
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect

from manyclass_core.errors import InputError
from manyclass_core.model.summary import Summary
from manyclass_server.access import Access
from manyclass_server.serving import questions
from manyclass_server.serving.batching import BATCH_ROWS, Batcher, predictions
from manyclass_server.serving.cells import takes_images
from manyclass_server.serving.live_model import LiveModel
from manyclass_server.serving.load import Load, Reserve
from manyclass_server.serving.metrics import Metrics
from manyclass_server.serving.questions import Pieces, Question, TooLargeError
from manyclass_server.web.guard import guarded_app

UPLOAD_SECONDS = 60  # for which a body may stall: a client that vanished must not keep its place

_SMALL_BYTES, _SMALL_ANSWERS = 64 << 10, 2048
_ANSWER_BYTES = 32  # about what a label and its probability take
_OPENING, _CLOSING = b'{"predictions": [', b"]}"
_REFUSALS: dict[int | str, dict[str, Any]] = {
    408: {"description": "The body stalled"},
    413: {"description": "Too large"},
    422: {"description": "Unusable rows"},
    429: {"description": "Too busy; try again"},
}


class Prediction(BaseModel):
    labels: list[str]
    probabilities: list[float]
    tags: list[str] | None = Field(None, description="Present if rows had several labels.")
    tag_probabilities: list[float] | None = Field(None, description="The chance of each tag.")
    familiarity: float
    rejected: bool | None = Field(None, description="Present if a reject rate is set.")
    accepted: bool | None = Field(None, description="Present if a precision is set.")


class Answer(BaseModel):
    predictions: list[Prediction]


def create_app(live: LiveModel, address: str, access: Access, threads: int) -> FastAPI:
    app, api = guarded_app("manyclass serve", address, access)
    metrics = Metrics(live, load := Load())
    batcher, large = Batcher(live, threads, metrics), ThreadPoolExecutor(threads, "pieces")
    schema = {"application/json": {"schema": Question.model_json_schema()}}

    async def admitted() -> AsyncIterator[Reserve]:
        """Lasts until the answer has been sent."""
        started, status = time.perf_counter(), 500
        try:
            with load.admitted() as reserve:
                yield reserve
            status = 200
            metrics.seconds.observe(time.perf_counter() - started)
        except (HTTPException, InputError, TimeoutError, ClientDisconnect) as error:
            status = (refusal := _refusal(error)).status_code
            raise refusal from None
        finally:
            metrics.requests.labels(status).inc()

    # The body is read here, since FastAPI would read all of a declared one before the token.
    @api.post(
        "/top_k",
        response_model=Answer,
        responses=_REFUSALS,
        openapi_extra={"requestBody": {"required": True, "content": schema}},
    )
    async def top_k(request: Request, reserve: Annotated[Reserve, Depends(admitted)]) -> Response:
        body = await _body_of(request, reserve)
        if (
            request.headers.get("content-type", "").startswith("image/")
            and live.model.kind == "image"
        ):
            body = bytearray(b'{"rows": ["%b"]}' % b64encode(body))
        if len(body) <= _SMALL_BYTES:
            rows = len((question := Question.parse(bytes(body))).rows)
            if rows <= BATCH_ROWS and rows * question.k <= _SMALL_ANSWERS:
                lines = await asyncio.wrap_future(batcher.submit(question))
                return Response(_OPENING + lines + _CLOSING, media_type="application/json")
        return await in_pieces(request, body, reserve)

    async def in_pieces(request: Request, body: bytearray, reserve: Reserve) -> Response:
        def answer(span: slice) -> bytes:
            with questions.counting_from(span.start):
                lines = predictions(model, pieces.question(span).rows_for(model), k)
            metrics.batch_rows.observe(len(lines))
            return (b", " if span.start else _OPENING) + b", ".join(lines)

        model, in_thread = live.model, partial(asyncio.get_running_loop().run_in_executor, large)
        most = questions.MAX_IMAGE_ROW_BYTES if takes_images(model) else questions.MAX_ROW_BYTES
        pieces = await in_thread(Pieces.of, body, most)
        k = min((await in_thread(pieces.question, slice(0, 1))).k, len(model.classes))
        questions.check_answers(len(pieces) * k)
        reserve(len(body) + len(pieces) * k * _ANSWER_BYTES)
        parts = []
        for span in pieces.spans():
            if await request.is_disconnected():
                raise ClientDisconnect
            parts.append(await in_thread(answer, span))
        # Part by part, so that the reservation lasts for as long as a slow reader takes.
        return StreamingResponse(_one_by_one([*parts, _CLOSING]), media_type="application/json")

    @api.get("/model")
    def model() -> Summary:
        return Summary.of(live.model)

    @api.get("/openapi.json", include_in_schema=False)
    def openapi() -> dict[str, Any]:
        return app.openapi()

    @app.get("/metrics", dependencies=api.dependencies, include_in_schema=False)
    async def exposition() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    app.include_router(api)
    return app


async def _body_of(request: Request, reserve: Reserve) -> bytearray:
    def expect(size: int) -> None:
        if size > questions.MAX_BODY_BYTES:
            raise TooLargeError(f"a request may hold {questions.MAX_BODY_BYTES:,} bytes")
        if size > _SMALL_BYTES:
            reserve(size)

    body = bytearray()
    expect(int(request.headers.get("content-length", 0)))
    async with asyncio.timeout(UPLOAD_SECONDS) as patience:
        async for chunk in request.stream():
            expect(len(body) + len(chunk))
            body += chunk
            patience.reschedule(asyncio.get_running_loop().time() + UPLOAD_SECONDS)
    return body


async def _one_by_one(parts: list[bytes]) -> AsyncIterator[bytes]:
    for part in parts:
        yield part


def _refusal(error: Exception) -> HTTPException:
    match error:
        case HTTPException():
            return error
        case InputError():
            return HTTPException(413 if isinstance(error, TooLargeError) else 422, str(error))
        case TimeoutError():
            return HTTPException(408, f"no more of the body came for {UPLOAD_SECONDS} s")
    return HTTPException(499, "the client has gone")
