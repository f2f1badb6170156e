"""The HTTP routes."""

import difflib
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from gradwire import AuthenticationError, GradwireError, ServerError, UnknownOpError
from gradwire.declaration import Op
from gradwire.errors import quoted
from gradwire.ops import OPS

from . import catalogue
from .forms import Forms
from .runner import Runner
from .settings import ServiceSettings
from .transport import PartsResponse, error_response, problem, read_body
from .validation import checked_options
from .worker import Worker


def _find_op(name: str) -> Op[..., Any]:
    if name not in OPS:
        similar = difflib.get_close_matches(name[:80], OPS, n=1)
        hint = f"did you mean {similar[0]}?" if similar else "GET /v1/ops lists them"
        raise UnknownOpError(f"there is no op {quoted(name)}; {hint}")
    return OPS[name]


class _Service:
    def __init__(self, settings: ServiceSettings) -> None:
        self._settings = settings
        self._runner = Runner(settings)
        self._forms = Forms(settings)
        self._worker = Worker(settings.queue_size)

    @asynccontextmanager
    async def lifespan(self, app: FastAPI) -> AsyncIterator[None]:
        yield
        self._worker.close()

    def _authenticate(self, request: Request) -> None:
        if self._settings.api_key is None:
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        expected = self._settings.api_key.get_secret_value().encode()
        matches = secrets.compare_digest(given.encode("latin-1"), expected)
        if scheme.lower() != "bearer" or not matches:
            raise AuthenticationError("send the API key as the header Authorization: Bearer <key>")

    async def call_op(self, request: Request) -> Response:
        self._authenticate(request)
        op = _find_op(request.path_params["name"])
        try:
            return await self._answer(op, request)
        except GradwireError as error:
            return error_response(op.named_in(error))

    async def _answer(self, op: Op[..., Any], request: Request) -> Response:
        form = self._forms.for_content_type(request.headers.get("content-type", ""))
        given = request.query_params
        options = checked_options(op, op.seeded({name: given.getlist(name) for name in given}))
        headers = {"Gradwire-Seed": str(options["seed"])} if "seed" in options else {}

        def job() -> list[memoryview]:
            tensors = form.decode(body, op.whole_inputs) if body.size else {}
            outputs = self._runner.run(op, tensors, options, form.max_output_bytes)
            named = zip(op.outputs, outputs, strict=True)
            return form.encode({name: output for name, output in named if output is not None})

        with self._worker.place_in_queue():
            body = await read_body(request, form.max_body_bytes, self._settings.read_timeout)
            return PartsResponse(await self._worker.run(job), form.media_type, headers)

    def list_ops(self, request: Request) -> dict[str, Any]:
        """Every op, with its inputs, shapes, dtypes, options and outputs."""
        self._authenticate(request)
        ops = [catalogue.describe(op) for op in OPS.values()]
        engine = self._runner.engine
        return {"device": engine.device, "device_name": engine.device_name, "ops": ops}


async def _live() -> dict[str, str]:
    """The process is up."""
    return {"status": "live"}


async def _ready() -> dict[str, str]:
    """The service takes calls. An op compiles on its first use, if it is not in the cache."""
    return {"status": "ready"}


async def _as_problem(request: Request, error: Exception) -> Response:
    if isinstance(error, GradwireError):
        return error_response(error)
    if not isinstance(error, HTTPException):
        return error_response(ServerError("the service failed; its log has the cause"))
    detail = f"{error.detail}: {request.method} {quoted(request.scope['path'])}"
    response = problem(error.status_code, HTTPStatus(error.status_code).name.lower(), detail)
    response.headers.update(error.headers or {})
    return response


def create_app(settings: ServiceSettings) -> FastAPI:
    service = _Service(settings)
    app = FastAPI(
        title="gradwire",
        summary="Exact, fast batched gradients over Arrow and JSON.",
        version=version("gradwire"),
        lifespan=service.lifespan,
        redoc_url=None,
        exception_handlers=dict.fromkeys((GradwireError, HTTPException, Exception), _as_problem),
    )
    # One plain route serves every op: matching a route for each would cost more than small ops do.
    app.add_route("/v1/ops/{name}", service.call_op, methods=["POST"], include_in_schema=False)
    app.get("/v1/ops", tags=["service"])(service.list_ops)
    app.get("/health/live", tags=["service"], name="live")(_live)
    app.get("/health/ready", tags=["service"], name="ready")(_ready)

    @cache
    def openapi() -> dict[str, Any]:
        document = FastAPI.openapi(app)
        paths = {f"/v1/ops/{name}": catalogue.openapi_path(op) for name, op in OPS.items()}
        return {**document, "paths": paths | document["paths"], "components": catalogue.COMPONENTS}

    app.openapi = openapi  # type: ignore[method-assign]
    return app
