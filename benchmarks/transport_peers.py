"""What a user might build instead: each takes dout, x and y, and gives dout * y and dout * x.

`python -m benchmarks.transport_peers KIND PORT` runs one's server.
"""

import socket
import sys
from collections.abc import Callable
from typing import Any

import httpx
import numpy as np
import pyarrow as pa
import uvicorn
from fastapi import FastAPI, Request, Response
from pyarrow import flight


def _gradients(table: pa.Table) -> pa.Table:
    dout, x, y = (column.to_numpy() for column in table.columns)
    return pa.table({"dx": dout * y, "dy": dout * x})


def _stream(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def _arrays(table: pa.Table) -> list[Any]:
    return [column.to_numpy() for column in table.columns]


def _serve_plain(port: int) -> None:
    app = FastAPI()

    @app.post("/call")
    async def call(request: Request) -> Response:
        return Response(_stream(_gradients(pa.ipc.open_stream(await request.body()).read_all())))

    uvicorn.run(app, port=port, log_level="warning")


def plain_client(port: int) -> Callable[..., Any]:
    http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60)

    def call(**tensors: Any) -> Any:
        reply = http.post("/call", content=_stream(pa.table(tensors)))
        return _arrays(pa.ipc.open_stream(reply.content).read_all())

    return call


def plain_async_client(port: int) -> Callable[..., Any]:
    http = httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=60)

    async def call(**tensors: Any) -> Any:
        reply = await http.post("/call", content=_stream(pa.table(tensors)))
        return _arrays(pa.ipc.open_stream(reply.content).read_all())

    return call


class _Flight(flight.FlightServerBase):
    def do_exchange(self, context: Any, descriptor: Any, reader: Any, writer: Any) -> None:
        result = _gradients(reader.read_all())
        writer.begin(result.schema)
        writer.write_table(result)


def flight_client(port: int) -> Callable[..., Any]:
    client = flight.connect(f"grpc://127.0.0.1:{port}")

    def call(**tensors: Any) -> Any:
        table = pa.table(tensors)
        writer, reader = client.do_exchange(flight.FlightDescriptor.for_command(b"call"))
        with writer:
            writer.begin(table.schema)
            writer.write_table(table)
            writer.done_writing()
            return _arrays(reader.read_all())

    return call


def _fill(connection: socket.socket, array: Any) -> bool:
    return connection.recv_into(array.data.cast("B"), 0, socket.MSG_WAITALL) == array.nbytes


def _serve_raw(port: int) -> None:
    """Computes nothing, and reuses its buffer."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        while True:
            connection, size, buffer = listener.accept()[0], np.zeros(1, int), np.empty((3, 0))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while _fill(connection, size):
                if buffer.shape[1] != size[0]:
                    buffer = np.empty((3, size[0]), np.float32)
                _fill(connection, buffer)
                connection.sendall(buffer[:2])


def raw_client(port: int) -> Callable[..., Any]:
    connection, replies = socket.create_connection(("127.0.0.1", port)), {}
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

    def call(**tensors: Any) -> None:
        size = tensors["x"].size
        for part in (np.array([size]), *tensors.values()):
            connection.sendall(part)
        _fill(connection, replies.setdefault(size, np.empty((2, size), np.float32)))

    return call


if __name__ == "__main__":
    {
        "plain": _serve_plain,
        "flight": lambda port: _Flight(f"grpc://127.0.0.1:{port}").serve(),
        "raw": _serve_raw,
    }[sys.argv[1]](int(sys.argv[2]))
