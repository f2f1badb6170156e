"""Writes tensors as an Arrow stream, without copying their elements."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache

import numpy as np
import pyarrow as pa

from ..dtypes import Dtype
from ..errors import DtypeError
from ..shapes import Shape
from ..tensors import Array
from .decode import decode
from .framing import Framing
from .storage import BY_DTYPE, Storage

_COPIED_BELOW = 1 << 15
_FRAMED_BELOW = 4 << 20
_SLICE = 2 << 20


class _Parts:
    """A file that keeps references to large buffers, and joins the small writes between them."""

    closed = False

    def __init__(self) -> None:
        self.parts: list[bytearray | pa.Buffer] = []

    def write(self, data: bytes | pa.Buffer) -> None:
        if len(data) >= _COPIED_BELOW:
            self.parts.append(data)
        elif self.parts and isinstance(self.parts[-1], bytearray):
            self.parts[-1] += data
        else:
            self.parts.append(bytearray(data))


@cache
def _column_type(storage: Storage, large: bool) -> pa.StructType:
    values = (pa.large_list if large else pa.list_)(storage.arrow_type)
    return pa.struct([(storage.name, values), ("shape", pa.list_(pa.int64()))])


def _one_list(list_type: pa.DataType, values: Array) -> pa.Array:
    value_type = list_type.value_type
    count = values.nbytes // value_type.byte_width
    items = pa.Array.from_buffers(value_type, count, [None, pa.py_buffer(values.view(np.uint8))])
    offsets = np.array([0, count], np.int64 if pa.types.is_large_list(list_type) else np.int32)
    return pa.Array.from_buffers(list_type, 1, [None, pa.py_buffer(offsets)], children=[items])


def _column(name: str, tensor: Array) -> pa.Array:
    storage = BY_DTYPE.get(tensor.dtype)
    if storage is None:
        raise DtypeError(f"{name} has dtype {tensor.dtype}, which no op takes")
    column_type = _column_type(storage, tensor.nbytes // storage.arrow_type.byte_width >= 2**31)
    children = [
        _one_list(column_type[0].type, tensor.ravel()),
        _one_list(column_type[1].type, np.array(tensor.shape, np.int64)),
    ]
    return pa.Array.from_buffers(column_type, 1, [None], children=children)


def _written(tensors: Mapping[str, Array]) -> list[memoryview]:
    batch = pa.record_batch([_column(*item) for item in tensors.items()], names=list(tensors))
    sink = _Parts()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return [memoryview(part).cast("B") for part in sink.parts]


@lru_cache(maxsize=256)
def _framing(*specs: tuple[str, Dtype, Shape]) -> Framing | None:
    blanks = {name: np.zeros(shape, dtype) for name, dtype, shape in specs}
    body = np.frombuffer(b"".join(_written(blanks)), np.uint8)
    return Framing.of(body, decode(body))


@lru_cache(maxsize=256)
def _uses(*specs: tuple[str, Dtype, Shape]) -> Iterator[int]:
    return itertools.count()


def encode(tensors: Mapping[str, Array]) -> list[memoryview]:
    """The stream in parts, of which the large ones are views of the tensors."""
    size = sum([array.nbytes for array in tensors.values()])
    specs = [(name, array.dtype, array.shape) for name, array in tensors.items()]
    # Learning a framing costs more than writing once, so wait to see the shapes again.
    if size >= _FRAMED_BELOW or not (framing := next(_uses(*specs)) and _framing(*specs)):
        return _written(tensors)
    parts = framing.around(tensors.values())
    return [memoryview(b"".join(parts))] if size < 2 * _COPIED_BELOW else parts


def slices(parts: Iterable[memoryview]) -> Iterator[memoryview]:
    """The parts cut to a size that sockets take without buffering copies of the rest."""
    for part in parts:
        for start in range(0, len(part), _SLICE):
            yield part[start : start + _SLICE]
