"""The clients against replies as proxies frame them, and against broken ones."""

import asyncio
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from http.client import parse_headers

import numpy as np
import pytest

from gradwire import AsyncClient, Client, DomainError, TransportError, arrow

RESULT = np.arange(20_000.0)
BODY = b"".join(arrow.encode({"out": RESULT}))
OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: %d\r\n\r\n" % len(BODY) + BODY
CHUNKS = b"".join(b"%x\r\n%s\r\n" % (len(x), x) for x in (BODY[:99], BODY[99:], b""))
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n" + CHUNKS
PROBLEM = b'{"code": "invalid_value", "detail": "x is bad"}'
REFUSED = b"HTTP/1.1 422 No\r\nContent-Length: %d\r\n\r\n" % len(PROBLEM) + PROBLEM
CLOSE, STALL = "close", "stall"


@contextmanager
def scripted(*replies):
    """Each reply is the pieces to write. Yields the URL, and the client's port for each request."""
    script, ports = list(replies), []

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            with suppress(ConnectionError):
                while self.rfile.readline():
                    self.rfile.read(int(parse_headers(self.rfile)["Content-Length"]))
                    ports.append(self.client_address[1])
                    for piece in script.pop(0):
                        if piece == CLOSE:
                            return
                        self.rfile.read() if piece == STALL else self.wfile.write(piece)
                        time.sleep(0.001)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}", ports
        finally:
            server.shutdown()


@pytest.fixture(params=["sync", "async"])
def second_call(request):
    """The first leaves a connection open, with which AsyncClient needs no thread."""

    async def awaited(url, **options):
        async with AsyncClient(url, **options) as gw:
            await gw.add(1, 2)
            return await gw.add(1, 2)

    def blocking(url, **options):
        with Client(url, **options) as gw:
            gw.add(1, 2)
            return gw.add(1, 2)

    if request.param == "sync":
        return blocking
    return lambda url, **options: asyncio.run(awaited(url, **options))


@pytest.mark.parametrize(
    "reply",
    [
        [SIZED[:5], SIZED[5:20], SIZED[20:70], SIZED[70:]],
        [CHUNKED[:60], CHUNKED[60:]],
        [OK + b"Connection: close\r\n\r\n", BODY, CLOSE],
        [b"HTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\n", SIZED],
        [b"HTTP/1.1 100 Continue\r\n\r\n" + SIZED],
    ],
    ids=["pieces", "chunked", "until closed", "hints", "continue"],
)
def test_any_framing_of_a_reply(second_call, reply):
    with scripted([SIZED], reply) as (url, ports):
        result = second_call(url, retries=0)
    np.testing.assert_array_equal(result, RESULT)
    assert result.flags.writeable
    assert ports[0] == ports[1]


@pytest.mark.parametrize(
    "reply",
    [[CLOSE], [SIZED[:10], CLOSE], [SIZED[:-1], CLOSE], [CHUNKED[:-5], CLOSE], [b"SSH-2.0\r\n"]],
    ids=["nothing", "half a head", "short", "short chunks", "not HTTP"],
)
def test_a_broken_reply_is_retried_as_often_as_asked(second_call, reply):
    with scripted([SIZED], reply) as (url, _), pytest.raises(TransportError, match="ReadError"):
        second_call(url, retries=0)
    with scripted([SIZED], reply, [SIZED]) as (url, ports):
        np.testing.assert_array_equal(second_call(url, retries=1), RESULT)
    assert ports[0] == ports[1] != ports[2]


def test_a_refusal_or_a_timeout_is_sent_once(second_call):
    with scripted([SIZED], [REFUSED]) as (url, ports), pytest.raises(DomainError, match="is bad"):
        second_call(url)
    assert len(ports) == 2
    with scripted([SIZED], [STALL]) as (url, ports), pytest.raises(TransportError, match="Timeout"):
        second_call(url, timeout=0.5)
    assert len(ports) == 2


def test_a_cancelled_calls_reply_reaches_no_later_call():
    async def calls(url):
        async with AsyncClient(url) as gw:
            await gw.add(1, 2)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(gw.add(1, 2), 0.2)
            return await gw.add(1, 2)

    with scripted([SIZED], [STALL, REFUSED], [SIZED]) as (url, ports):
        np.testing.assert_array_equal(asyncio.run(calls(url)), RESULT)
    assert ports[1] != ports[2]
