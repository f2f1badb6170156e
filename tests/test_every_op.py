"""What holds for every op, run from its record."""

import numpy as np
import pytest

import gradwire_kernels
from gradwire import DomainError
from gradwire.ops import OPS
from gradwire_service import LocalClient
from tests.records import EXACT, RECORDS, SAMPLERS, TOLERANCE, relative_error, stacked

every_op = pytest.mark.parametrize("name", RECORDS)
every_exact_op = pytest.mark.parametrize("name", EXACT)
wide_floats = pytest.mark.parametrize("dtype", ["float32", "float64"])


def test_each_op_has_a_declaration_a_kernel_and_a_record():
    assert set(OPS) == set(gradwire_kernels.OPS) == set(RECORDS)


@every_exact_op
@wide_floats
def test_matches_the_oracle(local, name, dtype):
    record = RECORDS[name]
    inputs = record.inputs(seed=np.dtype(dtype).itemsize, count=100, dtype=dtype)
    result = stacked(getattr(local, name)(**inputs))
    assert result.dtype == dtype
    assert relative_error(result, record.expected(inputs)).max() <= TOLERANCE[dtype]


@every_exact_op
def test_float16_is_the_rounded_float32_result(gw, name):
    half = {key: np.float16(value) for key, value in OPS[name].example.items()}
    single = {key: np.float32(value) for key, value in half.items()}
    with np.errstate(over="ignore"):
        expected = stacked(getattr(gw, name)(**single)).astype(np.float16)
    np.testing.assert_array_equal(stacked(getattr(gw, name)(**half)), expected, strict=True)


@every_op
@wide_floats
def test_every_client_gives_the_same_writable_bits(gw, local, name, dtype):
    inputs = RECORDS[name].inputs(seed=1, count=50, dtype=dtype)
    before = {key: tensor.copy() for key, tensor in inputs.items()}
    options = RECORDS[name].options
    result = getattr(gw, name)(**inputs, **options)
    expected = getattr(local, name)(*inputs.values(), **options)
    assert type(result) is type(expected)
    np.testing.assert_array_equal(stacked(result), stacked(expected), strict=True)
    for output in result if isinstance(result, tuple) else [result]:
        output[...] = 0
    np.testing.assert_equal(inputs, before)


@every_exact_op
@wide_floats
def test_bits_depend_on_neither_neighbours_nor_threads(local, name, dtype):
    inputs = RECORDS[name].inputs(seed=2, count=301, dtype=dtype)
    whole = stacked(getattr(local, name)(**inputs))
    rng = np.random.default_rng(3)
    for threads, count in [(1, 1), (1, 7), (1, 33), (1, 4097), (3, 70_001), (8, 200_003)]:
        picked = rng.integers(301, size=count)
        method = getattr(LocalClient(threads=threads), name)
        part = method(**{key: tensor[picked] for key, tensor in inputs.items()})
        np.testing.assert_array_equal(stacked(part), whole[picked])


@every_op
def test_empty_batches(gw, name):
    inputs = {key: tensor[:0] for key, tensor in RECORDS[name].inputs(4, 3, "float32").items()}
    result = stacked(getattr(gw, name)(**inputs))
    assert (len(result), result.dtype) == (0, (name in SAMPLERS and OPS[name].dtype) or "float32")


@pytest.mark.parametrize("name", EXACT | SAMPLERS)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_anywhere_is_found(local, name, bad):
    inputs = RECORDS[name].inputs(seed=5, count=40)
    picked = np.arange(40_001) % 40
    for key in (key for key in inputs if OPS[name].inputs[key].domain):
        for position in (0, 20_011, 40_000):
            spoiled = {each: tensor[picked] for each, tensor in inputs.items()}
            spoiled[key] = spoiled[key].astype(float)
            spoiled[key][position] = bad
            with pytest.raises(DomainError, match=rf"^{name}: {key} must .* {key}\[{position}\b"):
                getattr(local, name)(**spoiled)


@every_op
def test_the_openapi_example_works(http, local, name):
    path = f"/v1/ops/{name}"
    body = http.get("/openapi.json").json()["paths"][path]["post"]["requestBody"]
    example = body["content"]["application/json"]["example"]
    reply = http.post(path, json=example, params=RECORDS[name].options).json()
    assert tuple(reply) == OPS[name].outputs
    outputs = [np.array(values) for values in reply.values()]
    np.testing.assert_equal(
        OPS[name].result(outputs), getattr(local, name)(**example, **RECORDS[name].options)
    )
