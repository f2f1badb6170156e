"""Reads a request's body and writes replies, without needless copies."""

import asyncio
import json
from http import HTTPStatus

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gradwire import GradwireError, LimitError, MalformedBodyError, arrow
from gradwire.buffers import BodyBuffer
from gradwire.tensors import Array

PROBLEM_MEDIA_TYPE = "application/problem+json"
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


async def read_body(request: Request, most_bytes: int, patience: float) -> Array:
    """`patience` is the longest pause in seconds, so a stalled upload gives up its place."""

    def check(size: int) -> None:
        if size > most_bytes:
            raise LimitError(f"the body has at least {size} bytes; the limit is {most_bytes}")

    announced = int(request.headers.get("content-length", 0))
    check(announced)
    body = BodyBuffer(announced)
    try:
        async with asyncio.timeout(patience) as deadline:
            async for chunk in request.stream():
                check(body.size + len(chunk))
                body.append(chunk)
                deadline.reschedule(asyncio.get_running_loop().time() + patience)
    except (ClientDisconnect, TimeoutError):
        raise MalformedBodyError(f"the body stopped after {body.size} bytes") from None
    return body.finish()


class PartsResponse(Response):
    """A body that stays in the pieces it was made in."""

    def __init__(self, parts: list[memoryview], media_type: str, headers: dict[str, str]) -> None:
        length = {"Content-Length": str(sum(map(len, parts)))}
        super().__init__(headers=headers | length, media_type=media_type)
        self._parts = parts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        *leading, last = arrow.slices(self._parts)
        for part in leading:
            await send({"type": "http.response.body", "body": part, "more_body": True})
        await send({"type": "http.response.body", "body": last})


def problem(status: int, code: str, detail: str) -> Response:
    """An error as RFC 9457 lays it out."""
    body = {"title": HTTPStatus(status).phrase, "status": status, "code": code, "detail": detail}
    return Response(json.dumps(body), status, _HEADERS_BY_STATUS.get(status), PROBLEM_MEDIA_TYPE)


def error_response(error: GradwireError) -> Response:
    return problem(error.status, error.code, str(error))
