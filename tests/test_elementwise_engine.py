"""Broadcasting, sums, layouts, dtypes and memory."""

import math
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from gradwire import DomainError, DtypeError, OptionError, ShapeError
from gradwire_service import LocalClient
from tests.broadcasts import random_inputs, random_shapes, summed_to

LENGTHS = (1, 2, 3, 7, 16, 33, 100, 700, 2049, 5000, 70_001)


def relaid(rng, array):
    """The same values in other memory: transposed, reversed or spread out."""
    order = rng.permutation(array.ndim)
    steps = tuple(slice(None, None, step) for step in rng.choice([1, 1, -1, 2], array.ndim))
    shape = [n * abs(s.step) for n, s in zip(array.transpose(order).shape, steps, strict=True)]
    view = np.empty(shape, array.dtype)[(*steps, ...)].transpose(np.argsort(order))
    view[...] = array
    return view


@pytest.mark.parametrize(
    "dtype", ["int32", "int64", "float32", "float64", "complex64", "complex128"]
)
def test_large_broadcasts_in_any_layout_are_summed_exactly(local, dtype):
    rng = np.random.default_rng(np.dtype(dtype).num)
    for _ in range(60):
        shapes = random_shapes(rng, LENGTHS, 600_000)
        unit = 1 + 1j if "complex" in dtype else 1
        dout, x, y = (
            np.asarray(rng.integers(-2, 3, shapes[n]) * unit, dtype) for n in ("out", "x", "y")
        )
        given = [relaid(rng, each) if rng.random() < 0.4 else each for each in (dout, x, y)]
        np.testing.assert_array_equal(local.multiply(*given[1:]), x * y)
        dx, dy = local.multiply_backward(*given)
        np.testing.assert_array_equal(dx, summed_to(x.shape, dout * y.conj()))
        np.testing.assert_array_equal(dy, summed_to(y.shape, dout * x.conj()))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize(
    ("shape", "y"),
    [
        ((20_011, 3), (20_011, 1)),
        ((9001, 7), (7,)),
        ((3001, 5, 4), (3001, 1, 4)),
        ((2003, 2, 13), (2003, 2, 1)),
        ((6, 9001), (6, 1)),
        ((33, 17, 70), (1, 17, 70)),
        ((301, 129), ()),
    ],
)
def test_short_axes_and_transposed_operands(local, shape, y, dtype):
    rng = np.random.default_rng(len(shape))
    dout, x, y = (np.asarray(rng.integers(-3, 4, each), dtype) for each in (shape, shape, y))
    expected = dout * y, summed_to(y.shape, dout * x)
    for laid_out in [
        np.asarray,
        np.asfortranarray,
        lambda a: a.repeat(2, -1)[..., 1::2],
        lambda a: np.concatenate([a[..., :1], a], -1)[..., 1:],
    ]:
        np.testing.assert_equal(local.multiply_backward(laid_out(dout), laid_out(x), y), expected)
        np.testing.assert_equal(local.subtract(dout, laid_out(x)), dout - x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_squares_roots_and_reciprocals_are_correctly_rounded_in_any_broadcast(local, dtype):
    bits = np.random.default_rng(0).bytes(40_000)
    x = np.append(np.frombuffer(bits, dtype), np.array([0, -0.0, np.inf, -np.inf, 1], dtype))
    with np.errstate(all="ignore"):
        root = np.where(x == -np.inf, np.inf, np.sqrt(x) + 0)
        for y, exact in [(2, x * x), (0.5, root), (-1, 1 / x)]:
            for exponent in (y, np.full_like(x, y)):
                result, number = local.pow(x, exponent), ~np.isnan(exact)
                np.testing.assert_array_equal(result, exact, strict=True)
                np.testing.assert_equal(np.signbit(result[number]), np.signbit(exact[number]))


def test_bits_depend_on_neither_threads_nor_layout_nor_other_callers():
    rng, clients = np.random.default_rng(1), [LocalClient(threads=n) for n in (1, 2, 5)]
    with ThreadPoolExecutor(3) as callers:
        for _ in range(25):
            tensors = random_inputs(rng, "divide_backward", random_shapes(rng, LENGTHS, 1_500_000))
            expected = clients[0].divide_backward(**{n: relaid(rng, t) for n, t in tensors.items()})
            for call in [callers.submit(gw.divide_backward, **tensors) for gw in 2 * clients]:
                np.testing.assert_equal(call.result(), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("shape", "y"),
    [((2**22,), ()), ((2**21, 2), (2,)), ((2, 2**21), (2, 1)), ((2**11, 2**11), (2**11,))],
)
def test_long_sums_are_accurate(local, dtype, shape, y):
    tenth = np.broadcast_to(np.array(0.1, dtype), shape)
    dy = local.add_backward(tenth, tenth, np.zeros(y, dtype), want="dy").dy
    np.testing.assert_allclose(
        dy, float(tenth.flat[0]) * tenth.size / math.prod(y), np.finfo(dtype).eps
    )


def test_sums_past_the_dtypes_last_whole_number(local):
    for dtype, count in [("float32", 2**25), ("float16", 4096), ("bfloat16", 4096)]:
        ones = np.ones(count, dtype)
        dy = local.add_backward(ones, ones, 0).dy
        assert (dy.dtype, float(dy)) == (dtype, count)


def test_an_infinite_term_gives_an_infinite_sum(local):
    dout = np.ones(100_000)
    dout[777] = np.inf
    assert local.add_backward(dout, dout, 0.0).dy == np.inf


@pytest.mark.parametrize(
    ("x", "y"), [((3000, 3000), (3000,)), ((3000, 1), (3000,)), ((2, 4_500_000), (4_500_000,))]
)
@pytest.mark.cpu_only
def test_memory_beyond_inputs_and_outputs_is_small(local, x, y):
    x, y = np.ones(x, np.float32), np.ones(y, np.float16)
    dout = np.ones(np.broadcast_shapes(x.shape, y.shape), np.float32, order="F")
    local.pow_backward(dout, x, y)
    pool = pa.default_memory_pool()
    before = pool.total_bytes_allocated()
    tracemalloc.start()
    local.pow_backward(dout, x, y)
    used = tracemalloc.get_traced_memory()[1] + pool.total_bytes_allocated() - before
    tracemalloc.stop()
    outputs = x.nbytes + y.nbytes
    assert used - outputs < 0.1 * (dout.nbytes + 2 * outputs)


def test_axis_aligns_the_operand_of_lower_rank(gw):
    big, small = np.arange(24.0).reshape(2, 3, 4), np.array([1.0, 2, 3])
    np.testing.assert_equal(gw.subtract(small, big, axis=1), small[:, None] - big)
    dx, dy = gw.multiply_backward(big, big, small, axis=1)
    np.testing.assert_equal((dx, dy), (big * small[:, None], (big * big).sum((0, 2))))


def test_unwanted_outputs_are_not_sent(gw, http):
    assert gw.multiply_backward(2, 3, 4, want=("dy",)) == (None, 6)
    reply = http.post("/v1/ops/multiply_backward?want=dx", json={"dout": 2, "x": 3, "y": 4})
    assert reply.json() == {"dx": 8}


def test_an_empty_broadcast_gives_zeros(gw):
    dx, dy = gw.divide_backward(np.ones((0, 3)), np.ones((0, 1)), np.float32([0, 1, 2]))
    assert dx.shape == (0, 1)
    np.testing.assert_array_equal(dy, np.zeros(3, np.float32), strict=True)


def tensor(spec):
    return np.full(2, 3).astype(spec) if isinstance(spec, str) else spec


@pytest.mark.parametrize(
    ("op", "inputs", "dtypes"),
    [
        ("add", ("int32", 2), "int32"),
        ("add", ("int32", 2.5), "float64"),
        ("add", (1, 2), "int64"),
        ("add", ("int32", "float32"), "float64"),
        ("add", ("float16", "bfloat16"), "float32"),
        ("add", ("float32", 1j), "complex64"),
        ("add", ("float64", "complex64"), "complex128"),
        ("multiply", ("bool", "float16"), "float16"),
        ("multiply", ("bool", True), "bool"),
        ("divide", ("int32", "int32"), "float64"),
        ("pow", ("int32", "int64"), "int64"),
        ("multiply_backward", ("int64", "int32", "int64"), "int32 int64"),
        ("multiply_backward", ("float32", "int32", "float16"), "float64 float16"),
        ("multiply_backward", ("float32", "bool", "bfloat16"), "float32 bfloat16"),
        ("multiply_backward", ("complex64", "complex64", 2), "complex64 float32"),
        ("maximum_backward", ("int32", "int32", "int32"), "float64 float64"),
        ("fmax_backward", ("int32", "int32", "int32"), "int32 int32"),
        ("add_double_backward", ("int32", "int32", "int32", "float32"), "float64 float64 float64"),
        (
            "add_triple_backward",
            ("float64", "float16", "float32", "bfloat16"),
            "float64 float16 float32 bfloat16 float32",
        ),
    ],
)
def test_result_dtypes_and_values(gw, op, inputs, dtypes):
    tensors = [tensor(spec) for spec in inputs]
    results = getattr(gw, op)(*tensors)
    widened = getattr(gw, op)(
        *(np.asarray(t, complex if np.iscomplexobj(t) else float) for t in tensors)
    )
    if not isinstance(results, tuple):
        results, widened = [results], [widened]
    assert [str(result.dtype) for result in results] == dtypes.split()
    np.testing.assert_equal([result.astype(complex) for result in results], list(widened))


def test_bools_are_summed_by_or(gw):
    dout, x = np.array([[True, False], [True, True]]), np.array([[True, True], [True, False]])
    dy = gw.multiply_backward(dout, x, np.array([False, True])).dy
    np.testing.assert_array_equal(dy, np.array([True, False]), strict=True)


@pytest.mark.parametrize(
    ("op", "arguments", "options", "error", "message"),
    [
        ("add", ([1, 2], [1, 2, 3]), {}, ShapeError, "do not broadcast"),
        (
            "add_backward",
            (1, [1, 2], 3),
            {},
            ShapeError,
            r"dout must have the shape \(2,\), not \(\)",
        ),
        ("add_double_backward", ([1, 2], [1, 2], 3, None, [1, 2]), {}, ShapeError, "ddy must have"),
        ("add", (np.ones((2, 3)), np.ones(3)), {"axis": 2}, ShapeError, "axis = 2"),
        ("add", (1, 2), {"axis": -1}, OptionError, "axis"),
        ("add_backward", (1, 2, 3), {"want": ["ddout"]}, OptionError, "'dx' or 'dy'"),
        ("add_backward", (1, 2, 3), {"want": []}, OptionError, "want"),
        ("add", (True, True), {}, DtypeError, "x has dtype bool"),
        ("maximum", (1, 1j), {}, DtypeError, "y has dtype complex"),
        ("multiply_double_backward", (1j, 1, 1j, 1j), {}, DtypeError, "ddx is complex"),
        ("remainder", (5, [1, 0]), {}, DomainError, r"remainder by zero: y\[1\] is 0"),
        ("remainder_backward", (1, 5, 0), {}, DomainError, "remainder by zero"),
        ("pow", (2, [[1, -3]]), {}, DomainError, r"y\[0, 1\] is -3"),
    ],
)
def test_refusals(gw, op, arguments, options, error, message):
    with pytest.raises(error, match=f"^{op}: .*{message}"):
        getattr(gw, op)(*arguments, **options)


def test_operands_all_in_fortran_order(local):
    tensors = np.random.default_rng(2).normal(size=(4, 30, 7, 50))
    expected = local.divide_double_backward(*tensors, want=["ddout", "dy"])
    result = local.divide_double_backward(*map(np.asfortranarray, tensors), want=["ddout", "dy"])
    np.testing.assert_equal(result, expected)
