"""Tables and Feather files, as data frame libraries write them."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gradwire import DomainError, DtypeError, LimitError, RequestError, ShapeError, arrow
from tests.test_arrow import as_body, at_most, stream

RNG = np.random.default_rng(0)
COLUMNS = {"alpha": RNG.integers(1, 9, 150_000), "x": RNG.random(150_000)}


def written(write, **options):
    write(sink := io.BytesIO(), **options)
    return sink.getvalue()


def file(table, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write(table)
    return sink.getvalue().to_pybytes()


def frame(index=None):
    return pd.DataFrame(COLUMNS, index=index)


LABELS = [f"row {n % 7}" for n in range(150_000)]
WRITERS = {
    "pandas": lambda: written(frame().to_feather),
    "pandas, shuffled index": lambda: written(frame(RNG.permutation(150_000)).to_feather),
    "pandas, named text index": lambda: written(frame(pd.Index(LABELS, name="id")).to_feather),
    "pandas, categorical index": lambda: written(frame(pd.CategoricalIndex(LABELS)).to_feather),
    "pandas, an input as index": lambda: written(frame().set_index("alpha").to_feather),
    "pandas, categorical input": lambda: written(frame().astype({"alpha": "category"}).to_feather),
    "pandas, nullable": lambda: written(frame().convert_dtypes().to_feather, compression="zstd"),
    "polars file": lambda: written(pl.DataFrame(COLUMNS).write_ipc),
    "polars file, lz4": lambda: written(pl.DataFrame(COLUMNS).write_ipc, compression="lz4"),
    "polars stream": lambda: written(pl.DataFrame(COLUMNS).write_ipc_stream, compression="zstd"),
    "pyarrow, chunked": lambda: stream(pa.Table.from_batches(pa.table(COLUMNS).to_batches(999))),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_table_gives_what_its_tensors_give(http, local, writer):
    body = WRITERS[writer]()
    kind = arrow.FILE_MEDIA_TYPE if body.startswith(b"ARROW1") else arrow.MEDIA_TYPE
    reply = http.post("/v1/ops/standard_gamma_grad", content=body, headers={"Content-Type": kind})
    assert reply.headers["content-type"] == arrow.MEDIA_TYPE, reply.text
    out = arrow.decode(as_body(reply.content))["out"]
    np.testing.assert_array_equal(out, local.standard_gamma_grad(**COLUMNS), strict=True)


CUBE = np.arange(5 * 2 * 3 * 4, dtype="float32").reshape(5, 2, 3, 4)


def permuted(order):
    kind = pa.fixed_shape_tensor(pa.float32(), [2, 3, 4], permutation=order)
    storage = pa.FixedSizeListArray.from_arrays(CUBE.ravel(), 24)
    return pa.ExtensionArray.from_storage(kind, storage)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array(CUBE.tolist()), CUBE.astype(float)),
        (pa.array(CUBE.tolist())[2:], CUBE[2:].astype(float)),
        (pl.Series(CUBE).to_arrow(), CUBE),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(CUBE), CUBE),
        (permuted([2, 0, 1]), CUBE.transpose(0, 3, 1, 2)),
        (pa.chunked_array([permuted([1, 0, 2])[3:]] * 2), CUBE[[3, 4, 3, 4]].swapaxes(1, 2)),
        (pa.array([True, False]), np.array([True, False])),
        (pa.array(np.float16([1, 2])), np.float16([1, 2])),
        (pa.array([Decimal("0.3"), Decimal("12.7")]), np.array([0.3, 12.7])),
        (pa.array([], pa.int32()), np.int32([])),
        (pa.array([[], []], pa.list_(pa.float32())), np.float32([[], []])),
    ],
)
@pytest.mark.parametrize("write", [stream, file])
def test_columns_of_every_kind(column, expected, write):
    decoded = arrow.decode(as_body(write(pa.table({"a": column}))))
    np.testing.assert_array_equal(decoded["a"], expected, strict=True)


@pytest.mark.parametrize(
    ("column", "error", "message"),
    [
        (pa.chunked_array([[1.0, 2.0], [3.0, None]]), DomainError, "'a' has a null in row 3"),
        (pa.array([[1, 2], [3, 4], [5, None]]), DomainError, "'a' has a null in row 2"),
        (pa.array([[[1], [2]], [None, [3]]]), DomainError, "'a' has a null in row 1"),
        (pa.array([None, None]), DomainError, "'a' has a null in row 0"),
        (pa.array([[1, 2], [3, 4], [5]]), ShapeError, "row 2 has a list of 1, where row 0"),
        (pa.array(["1.5"]), DtypeError, "column 'a' has type 'string'"),
    ],
)
def test_faults_name_the_column_and_row(column, error, message):
    with pytest.raises(error, match=message):
        arrow.decode(as_body(file(pa.table({"a": column}))))


@pytest.mark.parametrize("write", [stream, file])
@pytest.mark.parametrize("in_dictionary", [False, True])
def test_a_compression_bomb_is_refused_before_any_allocation(write, in_dictionary):
    zeros = pa.array(np.zeros(1 << 22))
    column = pa.DictionaryArray.from_arrays([0], zeros) if in_dictionary else zeros
    body = as_body(write(pa.table({"a": column}), compression="zstd"))
    allocated = pa.default_memory_pool().total_bytes_allocated()
    with pytest.raises(LimitError):
        arrow.decode(body, at_most(1 << 20))
    assert pa.default_memory_pool().total_bytes_allocated() - allocated < 10_000


@pytest.mark.parametrize("write", [stream, file])
@pytest.mark.parametrize("compression", [None, "lz4"])
def test_every_damaged_byte_gives_tensors_or_a_request_error(write, compression):
    columns = {
        "a": [[1.5], [2]],
        "b": pa.array([3, 3]).dictionary_encode(),
        "c": permuted(None)[:2],
    }
    table = pa.table(columns).replace_schema_metadata({"pandas": '{"index_columns": ["i"]}'})
    intact, refused = write(table, compression=compression), 0
    for position in range(len(intact)):
        for flip in (0x01, 0x04, 0x80, 0xFF):
            body = as_body(intact)
            body[position] ^= flip
            try:
                for tensor in arrow.decode(body, at_most(1 << 20), (), at_most(1 << 20)).values():
                    tensor.tobytes()
            except RequestError:
                refused += 1
    assert refused > len(intact)
