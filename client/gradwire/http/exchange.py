"""Calls as requests and replies: alone, or many in one batch."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any
from urllib.parse import urlencode

from .. import arrow, frames
from ..batch import Call, outcome_of
from ..declaration import Op
from ..errors import (
    GradwireError,
    LimitError,
    MalformedBodyError,
    NotHeldError,
    OverloadedError,
    ServerError,
)
from ..held import Handle, id_of
from ..tensors import Array
from .session import Session, reported_error
from .splitting import in_parts
from .transport import Flight

_BATCH_BYTES = 16 << 20


class Exchange:
    """One call, encoded."""

    def __init__(self, call: Call, missing: Collection[str] = ()) -> None:
        """A held tensor travels as its id alone, unless the service has said it is missing."""
        op, tensors, query = self.call = call
        if held := {name: held_id for name, x in tensors.items() if (held_id := id_of(x))}:
            tensors = {
                name: x for name, x in tensors.items() if name not in held or name in missing
            }
            query = query | {"held": [f"{name}:{held_id}" for name, held_id in held.items()]}
        self.parts = arrow.encode(tensors)
        self.size = sum(map(len, self.parts))
        self.label = f"{op.name}?{urlencode(query, True, safe=':')}" if query else op.name

    @property
    def target(self) -> str:
        return ("/v1/ops/" if isinstance(self.call.op, Op) else "/v1/") + self.label

    def outputs(self, reply: Array) -> list[Array | None]:
        op, _, query = self.call
        try:
            tensors, wanted = arrow.decode(reply), query.get("want", op.outputs)
            return [tensors[name] if name in wanted else None for name in op.outputs]
        except (MalformedBodyError, KeyError) as error:
            raise ServerError(f"the reply is not this op's result: {error}") from None

    def result(self, reply: Array) -> Any:
        return self.call.op.result(self.outputs(reply))


ALONE = object()  # The outcome of a call that was not run, and should be sent by itself.


class Sender:
    def __init__(self, session: Session, progress: bool) -> None:
        self._session, self._progress = session, progress

    def alone(self, exchange: Exchange, flight: Flight) -> Any:
        def send(each: Exchange) -> list[Array | None]:
            missing: set[str] = set()
            while True:
                try:
                    return each.outputs(self._session.post(each.target, each.parts, flight))
                except NotHeldError as error:
                    # The next attempt may reach another replica, which lacks others.
                    if missing >= (named := set(error.members.get("missing", ()))):
                        raise
                    each = Exchange(each.call, missing := missing | named)

        try:
            outputs = send(exchange)
        except LimitError as error:
            outputs = in_parts(exchange.call, error, lambda c: send(Exchange(c)), self._progress)
        return exchange.call.op.result(outputs)

    def put(self, handle: Handle, flight: Flight) -> Handle:
        self._session.post("/v1/tensors", arrow.encode({"tensor": handle.array}), flight)
        return handle

    def together(self, exchanges: Sequence[Exchange], flight: Flight, quick: bool) -> list[Any]:
        """Each call's result, its error, or ALONE. With `quick`, no call waits for a slow one."""
        body = frames.pack((each.label, each.parts) for each in exchanges)
        target = "/v1/batch?quick" if quick else "/v1/batch"
        try:
            replies = list(
                frames.unpack(self._session.post(target, body, flight, frames.MEDIA_TYPE))
            )
            if len(replies) != len(exchanges):
                raise ServerError(f"{len(exchanges)} calls got {len(replies)} replies")
        except GradwireError as error:
            if isinstance(error, LimitError) or error.members.get("status") == 404:
                return [ALONE] * len(exchanges)
            return [type(error)(*error.args, **error.members) for _ in exchanges]
        return [_outcome(each, *reply) for each, reply in zip(exchanges, replies, strict=True)]

    def batch(self, calls: Sequence[Call], flight: Flight) -> list[Any]:
        """Each call's result or error, in as few requests as their sizes allow."""
        encoded = [outcome_of(Exchange, call) for call in calls]
        outcomes = {}
        for group in _groups([each for each in encoded if isinstance(each, Exchange)]):
            for each, outcome in zip(group, self.together(group, flight, False), strict=True):
                outcomes[each] = (
                    outcome_of(self.alone, each, flight) if outcome is ALONE else outcome
                )
        return [outcomes.get(each, each) for each in encoded]


def _outcome(exchange: Exchange, status: str, reply: Array) -> Any:
    if status == "200":
        return outcome_of(exchange.result, reply)
    error = reported_error(int(status) if status.isdecimal() else 0, reply)
    return ALONE if isinstance(error, LimitError | OverloadedError | NotHeldError) else error


def _groups(exchanges: Sequence[Exchange]) -> Iterator[list[Exchange]]:
    group, size = list[Exchange](), 0
    for each in exchanges:
        if group and (len(group) == frames.MOST_CALLS or size + each.size > _BATCH_BYTES):
            yield group
            group, size = [], 0
        group.append(each)
        size += each.size
    if group:
        yield group
