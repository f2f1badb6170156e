"""How much memory an Arrow stream or file will need, read from its headers before decoding it.

pyarrow decompresses with no limit and does not expose this, so the flatbuffer is read here.
The field numbers are those of Arrow's Message.fbs and File.fbs.
"""

import struct
from collections.abc import Iterator

import pyarrow as pa

_MESSAGE_HEADER = 2
_DICTIONARY_DATA = 1
_BATCH_BUFFERS = 2
_BATCH_COMPRESSION = 3
_FOOTER_DICTIONARIES, _FOOTER_BATCHES = 2, 3
_FOOTER_TRAILER = 10  # Its length, and then the magic again.
_LEGACY_COMPRESSION_KEY = b"ARROW:experimental_compression"


def _read(layout: str, data: bytes | pa.Buffer, position: int) -> int:
    return int(struct.unpack_from(layout, data, position)[0])


def _follow(metadata: bytes, table: int, field: int) -> int | None:
    """Where a table's field points, or None if it is absent."""
    vtable = table - _read("<i", metadata, table)
    slot = 4 + 2 * field
    if slot >= _read("<H", metadata, vtable) or not (
        offset := _read("<H", metadata, vtable + slot)
    ):
        return None
    return table + offset + _read("<I", metadata, table + offset)


def _structs(metadata: bytes, vector: int | None, layout: str) -> Iterator[tuple[int, ...]]:
    if vector is not None:
        size = struct.calcsize(layout) * _read("<I", metadata, vector)
        yield from struct.iter_unpack(layout, metadata[vector + 4 :][:size])


def file_messages(file: pa.Buffer) -> Iterator[pa.ipc.Message]:
    """Those that the footer lists, which are the ones that a reader will decode."""
    end = file.size - _FOOTER_TRAILER
    footer = file[end - _read("<I", file, end) : end].to_pybytes()
    for field in (_FOOTER_DICTIONARIES, _FOOTER_BATCHES):
        blocks = _follow(footer, _read("<I", footer, 0), field)
        for offset, _, _ in _structs(footer, blocks, "<QQQ"):
            yield pa.ipc.read_message(file[offset:])


def decompressed_size(message: pa.ipc.Message) -> int:
    """The bytes that decoding will allocate: none, unless the batch is compressed."""
    metadata = message.metadata.to_pybytes()
    batch = _follow(metadata, _read("<I", metadata, 0), _MESSAGE_HEADER)
    if batch is not None and message.type == "dictionary":
        batch = _follow(metadata, batch, _DICTIONARY_DATA)
    elif message.type != "record batch":
        return 0
    if batch is None or (buffers := _follow(metadata, batch, _BATCH_BUFFERS)) is None:
        return 0
    compressed = _follow(metadata, batch, _BATCH_COMPRESSION) is not None
    if not compressed and _LEGACY_COMPRESSION_KEY not in metadata:
        return 0
    # A compressed buffer starts with its decoded length, or with -1 if it was left as it is.
    return sum(
        max(0, _read("<q", message.body, offset))
        for offset, length in _structs(metadata, buffers, "<QQ")
        if length
    )
