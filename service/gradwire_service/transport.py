"""Reads a request's body and writes replies, without needless copies."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gradwire import GradwireError, LimitError, MalformedBodyError, arrow
from gradwire.buffers import BodyBuffer
from gradwire.tensors import Array

from .admission import Reservation

PROBLEM_MEDIA_TYPE = "application/problem+json"
_SINK = "gradwire.body_sink"
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


async def read_body(
    request: Request, most_bytes: int, patience: float, reservation: Reservation
) -> Array:
    """`patience` is the longest pause in seconds, so a stalled upload gives up its place."""

    def admit(size: int) -> None:
        if size > most_bytes:
            message = f"the body has at least {size} bytes; the limit is {most_bytes}"
            raise LimitError(message, size=size, limit=most_bytes)
        reservation.expect_body(size)

    admitted = int(request.headers.get("content-length", 0))
    admit(admitted)
    body, announced = BodyBuffer(admitted), admitted > 0
    while True:
        before = body.size
        try:
            async with asyncio.timeout(patience):
                message = await request.receive()
        except TimeoutError:
            if body.size > before:
                continue
            break
        if message["type"] != "http.request":
            break
        chunk = message.get("body", b"")
        if body.size + len(chunk) > admitted:
            admit(admitted := body.size + len(chunk))
        body.append(chunk)
        if not message.get("more_body"):
            request.scope.pop(_SINK, None)
            return body.finish()
        if announced:
            request.scope[_SINK] = body.append
    request.scope.pop(_SINK, None)
    raise MalformedBodyError(f"the body stopped after {body.size} bytes")


class DirectBodyProtocol(HttpToolsProtocol):
    """Puts a large body straight into its buffer. Through ASGI it would be copied twice more."""

    def on_body(self, body: bytes) -> None:
        scope: Any = self.scope
        scope.get(_SINK, super().on_body)(body)


class Reply(NamedTuple):
    """A body that stays in the pieces it was made in."""

    status: int
    media_type: str
    parts: list[memoryview]

    async def send(self, send: Send, headers: dict[str, str], patience: float) -> None:
        """Gives up on a caller who stops reading, whose reply would hold its memory for ever."""
        length = str(sum(map(len, self.parts)))
        headers = headers | {"content-type": self.media_type, "content-length": length}
        headers |= _HEADERS_BY_STATUS.get(self.status, {})
        raw = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": self.status, "headers": raw})
        first, *rest = list(arrow.slices(self.parts)) or [memoryview(b"")]
        await send({"type": "http.response.body", "body": first, "more_body": bool(rest)})
        with suppress(TimeoutError):
            for later, part in enumerate(rest, start=1 - len(rest)):
                async with asyncio.timeout(patience):
                    await send({"type": "http.response.body", "body": part, "more_body": later < 0})

    def as_response(self, headers: Mapping[str, str] | None = None) -> Response:
        headers = {**_HEADERS_BY_STATUS.get(self.status, {}), **(headers or {})}
        return Response(b"".join(self.parts), self.status, headers, self.media_type)


def problem(status: int, code: str, detail: str, **members: Any) -> Reply:
    """An error as RFC 9457 lays it out."""
    body = {"title": HTTPStatus(status).phrase, "status": status, "code": code, "detail": detail}
    return Reply(status, PROBLEM_MEDIA_TYPE, [memoryview(json.dumps(body | members).encode())])


def error_reply(error: GradwireError) -> Reply:
    return problem(error.status, error.code, str(error), **error.members)
