"""Reads tensors from an Arrow stream that may be corrupt, as views of its buffer."""

import math
import struct

import numpy as np
import pyarrow as pa

from ..errors import ArgumentError, DtypeError, LimitError, MalformedBodyError, ShapeError, quoted
from ..tensors import MAX_RANK, Array
from .messages import decompressed_size
from .storage import BY_NAME, Storage

_FORM = "one row, with each column a struct{<dtype name>: list<value>, shape: list<int64>}"
_MOST_BATCHES = 64
_ARROW_FAILURES = (pa.ArrowException, OSError, EOFError, ValueError, OverflowError, struct.error)


def _is_list(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_list(data_type) or pa.types.is_large_list(data_type))


def _column_storage(column: pa.Field) -> Storage:
    name = quoted(column.name)
    is_pair = pa.types.is_struct(column.type) and column.type.num_fields == 2
    lists = {f.name: f.type.value_type for f in column.type if _is_list(f.type)} if is_pair else {}
    if len(lists) != 2 or not pa.types.is_integer(lists.pop("shape", pa.null())):
        found = quoted(str(column.type))
        raise MalformedBodyError(f"column {name} has type {found}; the body must be {_FORM}")
    ((dtype_name, value_type),) = lists.items()
    if dtype_name not in BY_NAME:
        raise DtypeError(f"column {name} names the unknown dtype {quoted(dtype_name)}")
    storage = BY_NAME[dtype_name]
    if value_type != storage.arrow_type:
        raise DtypeError(
            f"column {name} is {dtype_name}, which travels as {storage.arrow_type}, "
            f"but its values are {quoted(str(value_type))}"
        )
    return storage


def _only_row(messages: pa.MessageReader, schema: pa.Schema, most_bytes: float) -> pa.RecordBatch:
    filled = []
    for count, message in enumerate(messages):
        if message.type != "record batch" or count == _MOST_BATCHES:
            raise MalformedBodyError(f"unexpected {message.type} message; the body must be {_FORM}")
        most_bytes -= decompressed_size(message)
        if most_bytes < 0:
            raise LimitError("the body decompresses to more than max_body_bytes")
        batch = pa.ipc.read_record_batch(message, schema)
        # Without this, corrupt offsets or lengths crash the process.
        batch.validate(full=True)
        if batch.num_rows:
            filled.append(batch)
    rows = sum(batch.num_rows for batch in filled)
    if rows != 1:
        raise MalformedBodyError(f"the stream has {rows} rows; the body must be {_FORM}")
    return filled[0]


def _items(name: str, column: pa.StructArray, field: str) -> pa.Array:
    entry = column.field(field)[0]
    if column.null_count or not entry.is_valid:
        raise MalformedBodyError(f"column {name} has a null {field}")
    items = entry.values
    if items.null_count:
        position = items.is_null().index(True).as_py()
        raise MalformedBodyError(f"column {name} has a null at position {position} of its {field}")
    return items


def _tensor(name: str, column: pa.StructArray, storage: Storage, body: Array) -> Array:
    lengths, values = _items(name, column, "shape"), _items(name, column, storage.name)
    if len(lengths) > MAX_RANK:
        raise ShapeError(f"column {name} has {len(lengths)} axes; the most is {MAX_RANK}")
    shape = tuple(lengths.to_pylist())
    width = storage.arrow_type.byte_width
    size = len(values) * width
    if min(shape, default=0) < 0 or math.prod(shape) * storage.dtype.itemsize != size:
        raise ShapeError(f"column {name} has shape {shape}, but {len(values)} values")
    if not size:
        return np.empty(shape, storage.dtype)
    data = values.buffers()[1]
    # pyarrow's own view is read-only. A view of the body is as writable as the body is.
    within = data.address - body.ctypes.data
    raw = body[within:] if 0 <= within < body.size else np.frombuffer(data, np.uint8)
    raw = raw[values.offset * width :][:size]
    return (raw != 0 if storage.name == "bool" else raw.view(storage.dtype)).reshape(shape)


def decode(body: Array, most_bytes: float = math.inf) -> dict[str, Array]:
    """The tensors in a body of bytes, which may decompress to at most `most_bytes`."""
    try:
        source = pa.BufferReader(pa.py_buffer(body))
        messages = pa.MessageReader.open_stream(source)
        first = next(messages, None)
        if first is None or first.type != "schema":
            raise MalformedBodyError("the body does not start with an Arrow schema")
        schema = pa.ipc.read_schema(first)
        storages = {column.name: _column_storage(column) for column in schema}
        if len(storages) < len(schema):
            twice = next(name for name in storages if schema.get_field_index(name) < 0)
            raise ArgumentError(f"column {quoted(twice)} is given twice")
        if not storages:
            return {}
        batch = _only_row(messages, schema, most_bytes)
        if source.tell() < body.size:
            raise MalformedBodyError("the body goes on after the end of its Arrow stream")
        return {
            name: _tensor(quoted(name), column, storage, body)
            for (name, storage), column in zip(storages.items(), batch.columns, strict=True)
        }
    except _ARROW_FAILURES as error:
        cause = quoted(str(error))
        raise MalformedBodyError(f"the Arrow stream is truncated or corrupt: {cause}") from None
