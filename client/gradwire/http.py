"""The sync and async clients, over one way of making requests and reading replies."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any, Self

import httpx

from . import arrow
from .buffers import BodyBuffer
from .declaration import AsyncCaller, BlockingCaller, Op
from .errors import (
    ConfigurationError,
    GradwireError,
    MalformedBodyError,
    ServerError,
    TransportError,
    error_class,
    quoted,
)
from .ops import Ops
from .parameters import Query
from .tensors import Array

DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_TIMEOUT = 300.0
_CONNECT_TIMEOUT = 10.0


def _httpx_settings(base_url: str, api_key: str | None, timeout: float | None) -> dict[str, Any]:
    # Checked here because httpx would quote a bad header, and so the key, in its error.
    if api_key and not (api_key.isascii() and api_key.isprintable() and api_key.strip() == api_key):
        raise ConfigurationError("api_key must be printable ASCII, with no space at either end")
    try:
        url = httpx.URL(base_url)
    except httpx.InvalidURL as error:
        raise ConfigurationError(f"base_url is invalid: {error}") from None
    if url.scheme not in ("http", "https"):
        raise ConfigurationError("base_url must start with http:// or https://")
    headers = {"Content-Type": arrow.MEDIA_TYPE}
    if api_key:
        headers["Authorization"] = f"Bearer {api_key}"
    timeouts = httpx.Timeout(timeout, connect=min(timeout or _CONNECT_TIMEOUT, _CONNECT_TIMEOUT))
    return {"base_url": url, "headers": headers, "timeout": timeouts}


class _Exchange:
    """One call: the request to send, and the reply as it arrives."""

    def __init__(self, op: Op[..., Any], tensors: dict[str, Array], query: Query):
        self._op = op
        self._query = query
        self._parts = arrow.encode(tensors)

    def content(self) -> Iterator[memoryview]:
        return arrow.slices(self._parts)

    async def async_content(self) -> AsyncIterator[memoryview]:
        for part in self.content():
            yield part

    def request(self, content: object) -> dict[str, Any]:
        return {
            "method": "POST",
            "url": f"/v1/ops/{self._op.name}",
            "params": self._query or None,
            "headers": {"Content-Length": str(sum(map(len, self._parts)))},
            "content": content,
        }

    def result(self, response: httpx.Response, body: BodyBuffer) -> Any:
        if response.status_code != httpx.codes.OK:
            raise _reported_error(response.status_code, body.finish().tobytes())
        try:
            outputs = arrow.decode(body.finish())
            wanted = self._query.get("want", self._op.outputs)
            return self._op.result(
                [outputs[name] if name in wanted else None for name in self._op.outputs]
            )
        except (MalformedBodyError, KeyError) as error:
            raise ServerError(f"the reply is not this op's result: {error}") from None


def _reported_error(status: int, body: bytes) -> GradwireError:
    try:
        problem = json.loads(body)
        kind, detail = error_class(problem["code"]) or GradwireError, problem["detail"]
    except (ValueError, KeyError, TypeError):
        return ServerError(f"HTTP {status}: {quoted(body.decode(errors='replace'))}")
    return kind(detail)


def _buffer_for(response: httpx.Response) -> BodyBuffer:
    return BodyBuffer(int(response.headers.get("Content-Length", 0)))


@contextmanager
def _transport_errors(client: httpx.Client | httpx.AsyncClient) -> Iterator[None]:
    if client.is_closed:
        raise TransportError("the client is closed")
    try:
        yield
    except httpx.HTTPError as error:
        address = client.base_url.netloc.decode()
        raise TransportError(f"{type(error).__name__} talking to {address}: {error}") from error


class Client(Ops, BlockingCaller):
    """Calls a gradwire service. Threads may share one client.

    `timeout` is the longest wait, in seconds, for the service to make progress; None waits on.
    """

    def __init__(
        self,
        base_url: str = DEFAULT_URL,
        api_key: str | None = None,
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> None:
        self._http = httpx.Client(**_httpx_settings(base_url, api_key, timeout))

    def _call(self, op: Op[..., Any], tensors: dict[str, Array], query: Query) -> Any:
        exchange = _Exchange(op, tensors, query)
        request = exchange.request(exchange.content())
        with _transport_errors(self._http), self._http.stream(**request) as response:
            body = _buffer_for(response)
            for chunk in response.iter_bytes():
                body.append(chunk)
        return exchange.result(response, body)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient(Ops, AsyncCaller):
    """`Client` for asyncio: the same methods, as coroutines."""

    def __init__(
        self,
        base_url: str = DEFAULT_URL,
        api_key: str | None = None,
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> None:
        self._http = httpx.AsyncClient(**_httpx_settings(base_url, api_key, timeout))

    async def _call(self, op: Op[..., Any], tensors: dict[str, Array], query: Query) -> Any:
        exchange = _Exchange(op, tensors, query)
        with _transport_errors(self._http):
            async with self._http.stream(**exchange.request(exchange.async_content())) as response:
                body = _buffer_for(response)
                async for chunk in response.aiter_bytes():
                    body.append(chunk)
        return exchange.result(response, body)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
