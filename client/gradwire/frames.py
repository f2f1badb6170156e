"""The body of a batch, either way: a frame for each call, with a label and a body of its own.

A frame is two little-endian uint64 lengths, the label and the body, each padded to 16 bytes.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence

from .errors import MalformedBodyError
from .tensors import Array

MEDIA_TYPE = "application/vnd.gradwire.batch"
MOST_CALLS = 1024

_LENGTHS = struct.Struct("<QQ")
_ALIGNMENT = 16
_LONGEST_LABEL = 8192
_JOINED_BELOW = 1 << 16


def pack(frames: Iterable[tuple[str, Sequence[memoryview]]]) -> list[memoryview]:
    parts, small = list[memoryview](), list[bytes | memoryview]()
    for label, body in frames:
        text, size = label.encode(), sum(map(len, body))
        small += _LENGTHS.pack(len(text), size), text, bytes(-len(text) % _ALIGNMENT)
        if size < _JOINED_BELOW:
            small += body
        else:
            parts += memoryview(b"".join(small)), *body
            small.clear()
        small.append(bytes(-size % _ALIGNMENT))
    return [*parts, memoryview(b"".join(small))]


def unpack(body: Array) -> Iterator[tuple[str, Array]]:
    view, at = body.data, 0
    while at < body.size:
        label = at + _LENGTHS.size
        length, size = _LENGTHS.unpack_from(view, at) if label <= body.size else (0, 0)
        start = label + length + -length % _ALIGNMENT
        if length > _LONGEST_LABEL or start + size > body.size:
            raise MalformedBodyError(f"the frame at byte {at} is truncated or corrupt")
        yield str(view[label : label + length], errors="replace"), body[start : start + size]
        at = start + size + -size % _ALIGNMENT
