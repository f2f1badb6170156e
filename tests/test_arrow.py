"""The Arrow codec, against pyarrow's own reading and writing and against damaged bodies."""

import numpy as np
import pyarrow as pa
import pytest

from gradwire import (
    ArgumentError,
    DtypeError,
    LimitError,
    MalformedBodyError,
    RequestError,
    ShapeError,
    arrow,
)
from gradwire.arrow.storage import BY_DTYPE


def as_body(data):
    return np.frombuffer(bytearray(data), np.uint8)


def stream(table, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write(table)
    return sink.getvalue().to_pybytes()


def one_row(**columns):
    return pa.table({name: [value] for name, value in columns.items()})


def at_most(limit):
    def reserve(size):
        if size > limit:
            raise LimitError

    return reserve


GOOD = {"float64": [1.0, 2.0], "shape": [2]}


@pytest.mark.parametrize("dtype", BY_DTYPE, ids=str)
@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (5,), (2, 3, 4), (40_000,)])
def test_round_trip(dtype, shape):
    tensor = np.asarray(np.random.default_rng(0).integers(0, 100, shape)).astype(dtype)
    decoded = arrow.decode(as_body(b"".join(arrow.encode({"a": tensor, "b": tensor.T}))))
    np.testing.assert_array_equal(decoded["a"], tensor, strict=True)
    np.testing.assert_array_equal(decoded["b"], tensor.T, strict=True)
    assert decoded["a"].flags.writeable


def test_random_sets_of_tensors_round_trip_whether_or_not_their_framing_is_known():
    rng = np.random.default_rng(1)
    for _ in range(300):
        specs = [
            (
                f"t{n}",
                list(BY_DTYPE)[rng.integers(len(BY_DTYPE))],
                rng.integers(0, 5, rng.integers(4)),
            )
            for n in range(rng.integers(4))
        ]
        for _ in range(3):
            tensors = {
                name: rng.integers(0, 99, tuple(shape)).astype(dtype)
                for name, dtype, shape in specs
            }
            body = b"".join(arrow.encode(tensors))
            assert pa.ipc.open_stream(body).read_all().column_names == list(tensors)
            decoded = arrow.decode(as_body(body))
            assert list(decoded) == list(tensors)
            for name, tensor in tensors.items():
                np.testing.assert_array_equal(decoded[name], tensor, strict=True)


def test_pyarrow_reads_the_documented_layout():
    body = b"".join(arrow.encode({"z": np.complex64([[1 + 2j]]), "m": np.array(True)}))
    assert pa.ipc.open_stream(body).read_all().to_pylist() == [
        {"z": {"complex64": [1, 2], "shape": [1, 1]}, "m": {"bool": [1], "shape": []}}
    ]


def test_large_tensors_are_not_copied():
    tensor = np.arange(100_000.0)
    parts = arrow.encode({"x": tensor})
    assert any(np.shares_memory(np.asarray(part), tensor) for part in parts)
    body = as_body(b"".join(parts))
    assert np.shares_memory(arrow.decode(body)["x"], body)


@pytest.mark.parametrize("compression", [None, "zstd", "lz4"])
def test_reads_what_other_writers_send(compression):
    reordered = pa.struct(
        [("shape", pa.large_list(pa.int32())), ("float64", pa.large_list(pa.float64()))]
    )
    sliced = pa.table({"x": pa.array([{"float64": [9.0], "shape": [1]}, GOOD], reordered)}).slice(1)
    assert arrow.decode(as_body(stream(sliced, compression=compression)))["x"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        (pa.table({"x": [GOOD, GOOD]}), MalformedBodyError, "2 rows"),
        (one_row(x="text"), DtypeError, "column 'x' has type 'string'"),
        (one_row(x={"float64": [1.0]}), MalformedBodyError, "column 'x' has type"),
        (one_row(x={"float128": [1.0], "shape": [1]}), DtypeError, "unknown dtype 'float128'"),
        (one_row(x={"float32": [1.0], "shape": [1]}), DtypeError, "its values are 'double'"),
        (one_row(x={**GOOD, "shape": [3]}), ShapeError, r"shape \(3,\), but 2 values"),
        (one_row(x={**GOOD, "shape": [-1, -2]}), ShapeError, "but 2 values"),
        (one_row(x={**GOOD, "float64": [1.0, None]}), MalformedBodyError, "null at position 1"),
        (pa.table({"x": [GOOD, None]}).slice(1), MalformedBodyError, "column 'x' has a null"),
        (pa.table([[GOOD], [GOOD]], names=["x", "x"]), ArgumentError, "'x' is given twice"),
    ],
)
def test_wrong_forms_are_named(table, error, message):
    with pytest.raises(error, match=message):
        arrow.decode(as_body(stream(table)))


def test_a_second_stream_is_not_silently_dropped():
    with pytest.raises(MalformedBodyError, match="goes on after"):
        arrow.decode(as_body(2 * stream(one_row(x=GOOD))))


@pytest.mark.parametrize("version", ["V4", "V5"])
def test_decompression_is_limited(version):
    (zeros,) = one_row(x={"float64": np.zeros(1 << 20), "shape": [1 << 20]}).to_batches()
    options = pa.ipc.IpcWriteOptions(
        compression="zstd", metadata_version=pa.MetadataVersion[version]
    )
    legacy = {"ARROW:experimental_compression": "zstd"} if version == "V4" else None
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, zeros.schema, options=options) as writer:
        writer.write_batch(zeros, custom_metadata=legacy)
    body = as_body(sink.getvalue())
    assert arrow.decode(body, at_most(9 << 20))["x"].size == 1 << 20
    with pytest.raises(LimitError):
        arrow.decode(body, at_most(1 << 20))


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_damage_never_escapes_as_another_exception(compression):
    intact = stream(one_row(alpha=GOOD, x=GOOD), compression=compression)
    end_marker = 8
    for length in range(len(intact) - end_marker):
        with pytest.raises(MalformedBodyError):
            arrow.decode(as_body(intact[:length]))
    refused = 0
    for position in range(len(intact)):
        for flip in (0x01, 0x10, 0x80, 0xFF):
            body = as_body(intact)
            body[position] ^= flip
            try:
                for tensor in arrow.decode(body, at_most(1 << 20)).values():
                    tensor.tobytes()
            except RequestError:
                refused += 1
    assert refused > len(intact)
