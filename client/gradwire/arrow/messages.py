"""How much memory an Arrow record batch will need, read from its header before decoding it.

pyarrow decompresses with no limit and does not expose this, so the flatbuffer is read here.
The field numbers are those of Arrow's Message.fbs.
"""

import struct

import pyarrow as pa

_MESSAGE_HEADER = 2
_BATCH_BUFFERS = 2
_BATCH_COMPRESSION = 3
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


def decompressed_size(message: pa.ipc.Message) -> int:
    """The bytes that decoding will allocate: none, unless the batch is compressed."""
    metadata = message.metadata.to_pybytes()
    batch = _follow(metadata, _read("<I", metadata, 0), _MESSAGE_HEADER)
    if batch is None or (buffers := _follow(metadata, batch, _BATCH_BUFFERS)) is None:
        return 0
    compressed = _follow(metadata, batch, _BATCH_COMPRESSION) is not None
    if not compressed and _LEGACY_COMPRESSION_KEY not in metadata:
        return 0
    entries = metadata[buffers + 4 :][: 16 * _read("<I", metadata, buffers)]
    # A compressed buffer starts with its decoded length, or with -1 if it was left as it is.
    return sum(
        max(0, _read("<q", message.body, offset))
        for offset, length in struct.iter_unpack("<QQ", entries)
        if length
    )
