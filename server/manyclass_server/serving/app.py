"""The routes of `manyclass serve`."""

import io
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from manyclass_core.data.objects import as_rows
from manyclass_core.data.readers.json_files import mended
from manyclass_core.data.rows import Rows
from manyclass_core.errors import InputError
from manyclass_core.model.model import Model
from manyclass_core.model.summary import Summary
from manyclass_core.scoring.predictions import Predictions, write_jsonl
from manyclass_server.access import Access
from manyclass_server.serving.live_model import LiveModel
from manyclass_server.web.guard import guarded_app

MAX_BODY_BYTES = 64 << 20
MAX_ANSWERS = 2_000_000  # rows × k

_SPARSE_ROWS = TypeAdapter(list[dict[Annotated[int, Field(ge=0, lt=2**62)], float]])


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid")

    rows: list[Any] = Field(
        min_length=1,
        description="Each a list of numbers, a string, an object of sparse features by index, "
        "or an object of the table columns that the model was trained on.",
    )
    k: int = Field(5, ge=1, strict=True)


class Prediction(BaseModel):
    labels: list[str]
    probabilities: list[float]
    familiarity: float
    rejected: bool | None = Field(None, description="Present if a reject rate is set.")


class Answer(BaseModel):
    predictions: list[Prediction]


def create_app(live: LiveModel, address: str, access: Access) -> FastAPI:
    app, api = guarded_app("manyclass serve", address, access)
    question = {"application/json": {"schema": Question.model_json_schema()}}

    @api.get("/model")
    def model() -> Summary:
        return Summary.of(live.model)

    # The body is read here, since FastAPI would read all of a declared one before the token.
    @api.post(
        "/top_k",
        response_model=Answer,
        responses={413: {"description": "Too large"}, 422: {"description": "Unusable rows"}},
        openapi_extra={"requestBody": {"required": True, "content": question}},
    )
    async def top_k(request: Request) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise HTTPException(413, f"a request may hold {MAX_BODY_BYTES:,} bytes")
        try:
            answer = await run_in_threadpool(_answer, live.model, bytes(body))
        except InputError as error:
            raise HTTPException(422, str(error)) from error
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            place = ".".join(map(str, first["loc"])) or "body"
            raise HTTPException(422, f"{place}: {first['msg']}") from error
        return Response(answer, media_type="application/json")

    @api.get("/openapi.json", include_in_schema=False)
    def openapi() -> dict[str, Any]:
        return app.openapi()

    app.include_router(api)
    return app


def _answer(model: Model, body: bytes) -> bytes:
    question = Question.model_validate_json(mended(body))
    if len(question.rows) * min(question.k, len(model.classes)) > MAX_ANSWERS:
        raise HTTPException(413, f"rows × k may be at most {MAX_ANSWERS:,}")
    lines = io.BytesIO()
    write_jsonl([Predictions.of(model, _rows_of(question.rows, model), question.k)], lines)
    return b'{"predictions": [%b]}' % b", ".join(lines.getvalue().splitlines())


def _rows_of(rows: list[Any], model: Model) -> Rows:
    named = model.columns and all(isinstance(row, dict) for row in rows)
    if model.kind == "sparse" and not (named and model.columns[0] in rows[0]):
        return as_rows(_sparse_matrix(_SPARSE_ROWS.validate_python(rows)))
    for name in model.columns if named else ():
        if any(name not in row and name.partition(".")[0] not in row for row in rows):
            raise InputError(f"rows: each needs the column {name!r}")
    return as_rows(rows, options=model.read_options())


def _sparse_matrix(rows: list[dict[int, float]]) -> Any:
    from scipy.sparse import csr_array

    owners = [place for place, row in enumerate(rows) for _ in row]
    indices = [index for row in rows for index in row]
    values = [value for row in rows for value in row.values()]
    return csr_array((values, (owners, indices)), (len(rows), 2**62))
