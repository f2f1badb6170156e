"""The routes that compute, as plain ASGI."""

import asyncio
import itertools
import json
import logging
import math
import re
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from gradwire import (
    AuthenticationError,
    DeadlineError,
    GradwireError,
    LimitError,
    MediaTypeError,
    OptionError,
    RequestError,
    ServerError,
    frames,
)
from gradwire.errors import quoted
from gradwire.ops import OPS
from gradwire.tensors import Array

from .admission import Budget, Reservation
from .calls import Call, Calls, Finish, Parts, find_op, parse_query
from .forms import Forms
from .logs import log
from .metrics import Metrics
from .settings import ServiceSettings
from .transport import Reply, error_reply, read_body

Result = TypeVar("Result")

_USABLE_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_CALLED = {*OPS, "program"}
_WATCHED_AFTER_SECONDS = 0.02


class _CallerGoneError(RequestError):
    code = "disconnected"


@dataclass
class Visit:
    """One request, and what its reply and its log entry will say."""

    request: Request
    reservation: Reservation
    headers: dict[str, str]
    started: float = field(default_factory=time.perf_counter)
    name: str = "unknown"

    @property
    def query(self) -> str:
        return str(self.request.scope["query_string"], "latin-1")


def authenticate(settings: ServiceSettings, request: Request) -> None:
    if settings.api_key is None:
        return
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    expected = settings.api_key.get_secret_value().encode()
    matches = secrets.compare_digest(given.encode("latin-1"), expected)
    if scheme.lower() != "bearer" or not matches:
        raise AuthenticationError("send the API key as the header Authorization: Bearer <key>")


class Endpoint:
    """Does for every request what does not depend on its route."""

    def __init__(
        self, settings: ServiceSettings, budget: Budget, metrics: Metrics, calls: Calls
    ) -> None:
        self._settings, self._budget, self._metrics, self._calls = settings, budget, metrics, calls
        self._forms = Forms(settings)
        self._ids = map(f"{secrets.token_hex(4)}-{{}}".format, itertools.count(1))

    async def answer(self, visit: Visit) -> Reply:
        raise NotImplementedError

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        given = request.headers.get("x-request-id", "")
        request_id = given if _USABLE_ID.fullmatch(given) else next(self._ids)
        visit = Visit(request, Reservation(self._budget), {"x-request-id": request_id})
        try:
            try:
                authenticate(self._settings, request)
                reply, code = await self.answer(visit), "ok"
            except Exception as error:
                reply, code = self.failure(visit, visit.name, error)
            await reply.send(send, visit.headers, self._settings.read_timeout)
        finally:
            visit.reservation.release()
        seconds = time.perf_counter() - visit.started
        self._metrics.calls(visit.name, code).inc()
        self._metrics.seconds(visit.name).observe(seconds)
        if log.isEnabledFor(logging.INFO):
            # Not the error's message, which may quote a tensor's value.
            fields = {"request_id": request_id, "op": visit.name, "status": reply.status}
            fields |= {"code": code, "seconds": round(seconds, 6)}
            log.handle(
                log.makeRecord(
                    log.name, logging.INFO, "", 0, "request", (), None, extra={"fields": fields}
                )
            )

    def failure(self, visit: Visit, name: str, error: Exception) -> tuple[Reply, str]:
        if not isinstance(error, GradwireError):
            fields = {"request_id": visit.headers["x-request-id"], "op": name}
            log.error("the call failed", exc_info=error, extra={"fields": fields})
            error = ServerError("the service failed; its log has the cause")
        return error_reply(error.named(name) if name in _CALLED else error), error.code

    async def body(self, visit: Visit, most_bytes: int) -> Array:
        visit.reservation.take_place()
        patience = self._settings.read_timeout
        return await read_body(visit.request, most_bytes, patience, visit.reservation)

    def _allowed_seconds(self, visit: Visit) -> float:
        text = visit.request.headers.get("gradwire-timeout", "inf")
        try:
            asked = float(text)
        except ValueError:
            asked = math.nan
        if not asked > 0:
            raise OptionError(f"Gradwire-Timeout = {quoted(text)} is not a number of seconds > 0")
        return min(asked, self._settings.deadline or math.inf)

    async def while_wanted(self, visit: Visit, work: Callable[[], Awaitable[Result]]) -> Result:
        """Cancels the work when the deadline passes or the caller goes."""
        allowed, loop = self._allowed_seconds(visit), asyncio.get_running_loop()
        left = allowed - (time.perf_counter() - visit.started)
        watchers: list[asyncio.Task[None]] = []

        async def watch() -> None:
            while (await visit.request.receive())["type"] != "http.disconnect":
                pass
            if not limit.expired():
                limit.reschedule(0)

        timer = loop.call_later(
            _WATCHED_AFTER_SECONDS, lambda: watchers.append(loop.create_task(watch()))
        )
        try:
            async with asyncio.timeout(None if left > 1e9 else left) as limit:
                return await work()
        except TimeoutError:
            if watchers and watchers[0].done():
                raise _CallerGoneError("the caller has gone") from None
            raise DeadlineError(f"the call was stopped at its deadline of {allowed} s") from None
        finally:
            timer.cancel()
            for watcher in watchers:
                watcher.cancel()


class CallEndpoint(Endpoint):
    async def answer(self, visit: Visit) -> Reply:
        path = visit.request.scope["path"]
        op = None if path == "/v1/program" else find_op(path.rpartition("/")[2])
        visit.name = op.name if op else "program"
        form = self._forms.for_content_type(visit.request.headers.get("content-type", ""))
        options, held = parse_query(op, visit.query)
        if "seed" in options:
            visit.headers["gradwire-seed"] = str(options["seed"])
        body = await self.body(visit, form.max_body_bytes)
        finish, quick = self._calls.start(Call(op, options, held, form, body, visit.reservation))
        parts = await (finish() if quick else self.while_wanted(visit, finish))
        return Reply(200, form.media_type, parts)


class TensorsEndpoint(Endpoint):
    async def answer(self, visit: Visit) -> Reply:
        visit.name = "put"
        form = self._forms.for_content_type(visit.request.headers.get("content-type", ""))
        body = await self.body(visit, form.max_body_bytes)
        ids = await self._calls.hold(form, body, visit.reservation)
        return Reply(200, "application/json", [memoryview(json.dumps(ids).encode())])


class BatchEndpoint(Endpoint):
    async def answer(self, visit: Visit) -> Reply:
        visit.name, form = "batch", self._forms.arrow
        if visit.request.headers.get("content-type") != frames.MEDIA_TYPE:
            raise MediaTypeError(f"the Content-Type of a batch must be {frames.MEDIA_TYPE}")
        body = await self.body(visit, form.max_body_bytes)
        members = list(itertools.islice(frames.unpack(body), frames.MOST_CALLS + 1))
        if len(members) > frames.MOST_CALLS:
            raise LimitError(f"a batch may have {frames.MOST_CALLS} calls at most")

        def start(label: str, body: Array) -> tuple[str, Finish | Exception]:
            name, _, query = label.partition("?")
            try:
                op = None if name == "program" else find_op(name)
                call = Call(op, *parse_query(op, query), form, body, visit.reservation)
                return name, self._calls.start(call, only_if_quick=visit.query == "quick")[0]
            except Exception as error:
                return name if name in _CALLED else "unknown", error

        async def frame(name: str, finish: Finish | Exception) -> tuple[str, Parts]:
            try:
                if isinstance(finish, Exception):
                    raise finish
                status, parts, code = 200, await finish(), "ok"
            except Exception as error:
                (status, _, parts), code = self.failure(visit, name, error)
            self._metrics.calls(name, code).inc()
            return str(status), parts

        async def in_order() -> list[tuple[str, Parts]]:
            return [await frame(*each) for each in [start(*member) for member in members]]

        return Reply(200, frames.MEDIA_TYPE, frames.pack(await self.while_wanted(visit, in_order)))
