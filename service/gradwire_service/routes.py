"""The routes that compute: one call, a batch of them, and tensors to hold."""

import itertools
import json

from gradwire import (
    LimitError,
    MediaTypeError,
    frames,
)
from gradwire.tensors import Array

from .calls import Call, Finish, Parts, find_op, parse_query
from .endpoint import CALLED, Endpoint, Visit
from .transport import Reply

BATCH_MEDIA_TYPES = (frames.MEDIA_TYPE, "application/octet-stream")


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
        if visit.request.headers.get("content-type") not in BATCH_MEDIA_TYPES:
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
                return name if name in CALLED else "unknown", error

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
