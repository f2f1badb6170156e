"""An httpx transport on the standard library's HTTP, which reads a reply straight into place.

httpx's own costs more than a small op does, and copies a large body several times each way.
"""

import http.client
import os
import selectors
import socket
import ssl
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import httpx

from ..buffers import BodyBuffer

_WATCHED_FROM_BYTES = 8 << 20
_ONE_PACKET_BELOW = 1 << 16


class Body(httpx.SyncByteStream):
    """Bytes that stay in the pieces they were made in. It can be read once.

    It then lets go of them, as a response lives until the garbage collector next runs.
    """

    def __init__(self, parts: Iterable[Any]) -> None:
        self._parts = parts

    def __iter__(self) -> Iterator[bytes]:
        parts, self._parts = self._parts, ()
        return iter(parts)


class Flight:
    """Lets another thread abandon a call. The service then stops working on it."""

    abandoned = False
    connection: http.client.HTTPConnection | None = None

    def abandon(self) -> None:
        self.abandoned = True
        with suppress(OSError, AttributeError):
            self.connection.sock.shutdown(socket.SHUT_RDWR)  # type: ignore[union-attr]


def _has_answered(connection: http.client.HTTPConnection) -> bool:
    # Under TLS, what there is to read may be no part of a reply.
    if isinstance(connection.sock, ssl.SSLSocket):
        return False
    with selectors.DefaultSelector() as selector:
        selector.register(connection.sock, selectors.EVENT_READ)
        return bool(selector.select(0))


def _send(connection: http.client.HTTPConnection, request: httpx.Request) -> bool:
    """False if the service answered before it had the whole body."""
    connection.putrequest(request.method, request.url.raw_path.decode(), True, True)
    for name, value in request.headers.raw:
        connection.putheader(name, value)
    parts: list[Any] = list(request.stream)  # type: ignore[arg-type]
    size = sum(map(len, parts))
    # Catch the headers, so that a small request is one packet and wakes the service once.
    head: list[bytes] = []
    connection.send = head.append  # type: ignore[assignment,method-assign]
    connection.endheaders()
    del connection.send
    parts[:1] = [b"".join(head + parts[:1])] if size < _ONE_PACKET_BELOW else head + parts[:1]
    for part in parts:
        if size >= _WATCHED_FROM_BYTES and _has_answered(connection):
            return False
        try:
            connection.sock.sendall(part)
        except (BrokenPipeError, ConnectionResetError):
            return False
    return True


def _received(reply: http.client.HTTPResponse) -> Any:
    if reply.length is None:
        return reply.read()
    body = BodyBuffer(reply.length).whole()
    if reply.readinto(body.data) < body.size:
        raise http.client.HTTPException("the reply stopped early")
    return body.data


class DirectTransport(httpx.BaseTransport):
    """To one address. Threads may share it, and each call in flight has its own connection."""

    def __init__(self, url: httpx.URL, tls: ssl.SSLContext | None, timeout: httpx.Timeout) -> None:
        self._address = url.raw_host.decode(), url.port or (443 if tls else 80)
        self._tls, self._timeout, self._process = tls, timeout, os.getpid()
        self._idle: list[http.client.HTTPConnection] = []

    def _connection(self) -> http.client.HTTPConnection:
        if self._process != os.getpid():
            # After a fork, the parent would read some of the replies on these.
            self._process, self._idle = os.getpid(), []
        with suppress(IndexError):
            return self._idle.pop()
        connection = (
            http.client.HTTPSConnection(*self._address, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(*self._address)
        )
        connection.timeout = self._timeout.connect
        try:
            connection.connect()
        except OSError as error:
            connection.close()
            raise httpx.ConnectError(str(error)) from error
        connection.sock.settimeout(self._timeout.read)
        return connection

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        flight: Flight = request.extensions["flight"]
        flight.connection = connection = self._connection()
        reusable = False
        try:
            if flight.abandoned:
                raise httpx.WriteError("the call was cancelled")
            sent = _send(connection, request)
            with connection.getresponse() as reply:
                body = _received(reply)
            reusable = sent and not reply.will_close
        except TimeoutError as error:
            raise httpx.ReadTimeout("the service made no progress in time") from error
        except (OSError, http.client.HTTPException) as error:
            # Whatever closed this connection has most likely closed the idle ones too.
            self.close()
            raise httpx.ReadError(str(error)) from error
        finally:
            flight.connection = None
            if reusable and not flight.abandoned:
                self._idle.append(connection)
            else:
                connection.close()
        return httpx.Response(reply.status, headers=reply.getheaders(), stream=Body([body]))

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()
