"""Reads tensors from an Arrow stream or file that may be corrupt."""

import itertools
import struct
from collections.abc import Callable, Container

import pyarrow as pa

from ..errors import ArgumentError, MalformedBodyError, quoted
from ..tensors import Array
from .framing import Framing
from .messages import decompressed_size, file_messages
from .table_form import check_type, from_rows, index_columns
from .tensor_form import column_storage, from_struct

_FILE_MAGIC = b"ARROW1"
_MOST_COLUMNS = 256
_BYTES_PER_CHUNK = 512  # Of Arrow's own objects.
_MOST_FRAMINGS = 1024
_FAILURES = (
    *(pa.ArrowException, OSError, EOFError, struct.error),
    *(ValueError, OverflowError, IndexError, RecursionError),
)

# Called before this many more bytes are allocated. It may refuse, by raising.
Reserve = Callable[[int], None]

_framings: dict[int, Framing] = {}  # By the body's size.


def _unlimited(size: int) -> None:
    pass


def _read_table(body: Array, inputs: Container[str], reserve: Reserve) -> pa.Table:
    """All but the index columns, with their types checked before any data is looked at."""
    buffer = pa.py_buffer(body)
    source, options = pa.BufferReader(buffer), pa.ipc.IpcReadOptions(use_threads=False)
    is_file = body[: len(_FILE_MAGIC)].tobytes() == _FILE_MAGIC
    reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(source, options=options)
    schema = reader.schema
    if len(schema) > _MOST_COLUMNS:
        raise ArgumentError(f"the body has {len(schema)} columns; the most is {_MOST_COLUMNS}")
    index = index_columns(schema)
    names = [name for name in schema.names if name in inputs or name not in index]
    for name in names:
        if schema.get_field_index(name) < 0:
            raise ArgumentError(f"column {quoted(name)} is given twice")
        field = schema.field(name)
        (column_storage if pa.types.is_struct(field.type) else check_type)(field)

    messages = file_messages(buffer) if is_file else pa.MessageReader.open_stream(buffer)
    for count, message in zip(itertools.count(), messages):
        if size := decompressed_size(message) + (count > 1) * len(schema) * _BYTES_PER_CHUNK:
            reserve(size)
    table = reader.read_all().select(names)
    if not is_file and source.tell() < body.size:
        raise MalformedBodyError("the body goes on after the end of its Arrow stream")
    # Without this, corrupt offsets or lengths crash the process.
    table.validate(full=True)
    return table


def decode_familiar(body: Array) -> dict[str, Array] | None:
    """The tensors, at once, if a body with this framing has been decoded before."""
    framing = _framings.get(body.size)
    return framing.read(body) if framing else None


def decode(
    body: Array,
    reserve: Reserve = _unlimited,
    inputs: Container[str] = (),
    reserve_copy: Reserve = _unlimited,
) -> dict[str, Array]:
    """The tensors in a body of bytes. An index column is one only if it is among the `inputs`.

    `reserve` is told of what decompressing takes, and `reserve_copy` of what joining chunks and
    converting values take.
    """
    if (tensors := decode_familiar(body)) is not None:
        return tensors
    try:
        table, tensors = _read_table(body, inputs, reserve), {}
        for field, column in zip(table.schema, table.columns, strict=True):
            name = quoted(field.name)
            tensors[field.name] = (
                from_struct(name, column, column_storage(field), body)
                if pa.types.is_struct(field.type)
                else from_rows(name, column, reserve_copy)
            )
    except _FAILURES as error:
        cause = quoted(str(error))
        raise MalformedBodyError(f"the Arrow stream is truncated or corrupt: {cause}") from None
    plain = not table.schema.metadata and all(map(pa.types.is_struct, table.schema.types))
    if plain and (framing := Framing.of(body, tensors)):
        if len(_framings) >= _MOST_FRAMINGS:
            _framings.clear()
        _framings[body.size] = framing
    return tensors
