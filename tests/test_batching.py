"""Calls that travel or run together, and calls that are sent in parts."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gradwire import AsyncClient, Client, DomainError, LimitError, RequestError, ShapeError, frames
from tests.records import RECORDS, SAMPLERS
from tests.serving import serving


@pytest.fixture(scope="module")
def remote(url):
    with Client(url) as client:
        yield client


def merged_calls(http):
    return float(re.search(r"\ngradwire_merged_calls_total (\S+)", http.get("/metrics").text)[1])


@pytest.mark.parametrize("name", RECORDS)
def test_a_result_has_the_same_bits_merged_or_alone(remote, http, local, name):
    record = RECORDS[name]
    calls = [record.inputs(seed, 3, "float32") | record.options for seed in range(5)]
    getattr(remote, name)(**calls[0])
    before = merged_calls(http)
    with remote.batch() as batch:
        pending = [getattr(batch, name)(**call) for call in calls]
    for call, each in zip(calls, pending, strict=True):
        np.testing.assert_equal(each.result(), getattr(local, name)(**call))
    assert merged_calls(http) - before == (0 if name in SAMPLERS else 5)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("standard_gamma_grad", [(), (4,)]),
        ("pow", [(3, 1), (4,)]),
        ("multiply_backward", [(40, 3), (40, 3), (3,)]),
        ("gemm2", [(2, 3), (4, 3, 2)]),
        ("det", [(20, 20)]),
        ("add", [(), ()]),
    ],
)
def test_merging_under_broadcast(remote, local, name, shapes):
    rng = np.random.default_rng(0)
    calls = [[np.asarray(rng.random(shape)) for shape in shapes] for _ in range(4)]
    getattr(remote, name)(*calls[0])
    with remote.batch() as batch:
        pending = [getattr(batch, name)(*call) for call in calls]
    for call, each in zip(calls, pending, strict=True):
        np.testing.assert_equal(each.result(), getattr(local, name)(*call))


@pytest.mark.parametrize("client", ["remote", "local"])
def test_one_bad_call_fails_no_other(request, local, client):
    gw, alpha = request.getfixturevalue(client), np.ones(3)
    gw.standard_gamma_grad(alpha, 1.0)
    with gw.batch() as batch:
        pending = []
        for value in (2, -1, 3):
            alpha[1] = value
            pending.append(batch.standard_gamma_grad(alpha, 1.0))
        misshapen, large = batch.add([1, 2], [1, 2, 3]), batch.normal(size=10**6, seed=1)
        with pytest.raises(RequestError, match="once its `with` block has ended"):
            pending[0].result()
    for each, value in zip(pending[::2], (2, 3), strict=True):
        np.testing.assert_equal(each.result(), local.standard_gamma_grad([1, value, 1], 1.0))
    with pytest.raises(DomainError, match=r"^standard_gamma_grad: .* alpha\[1\] is -1"):
        pending[1].result()
    with pytest.raises(ShapeError):
        misshapen.result()
    np.testing.assert_equal(large.result(), local.normal(size=10**6, seed=1))


def test_a_long_async_batch(url):
    async def scenario():
        async with AsyncClient(url) as gw, gw.batch() as batch:
            return [batch.add(n, 0.5) for n in range(2 * frames.MOST_CALLS + 1)]

    assert [each.result() for each in asyncio.run(scenario())] == list(np.arange(2049) + 0.5)


def test_threads_that_share_a_client_get_their_own_answers_and_errors(remote, local):
    def outcome(gw, n):
        try:
            return gw.standard_gamma(n % 9 - 1, seed=n, size=[2, 50_000][n % 50 == 0]).tolist()
        except DomainError as error:
            return str(error)

    with ThreadPoolExecutor(16) as threads:
        outcomes = list(threads.map(lambda n: outcome(remote, n), range(600)))
    assert outcomes == [outcome(local, n) for n in range(600)]


def test_damaged_batches_never_get_a_5xx(http):
    intact = b"".join(frames.pack([("normal?seed=1", []), ("add", [memoryview(b"junk")])]))
    for position in range(len(intact)):
        body = bytearray(intact)
        body[position] ^= 0x81
        reply = http.post(
            "/v1/batch", content=bytes(body), headers={"Content-Type": frames.MEDIA_TYPE}
        )
        assert reply.status_code in (200, 400)
        assert b"internal_error" not in reply.content


@pytest.fixture(scope="module")
def cramped():
    limits = {"GRADWIRE_MAX_BODY_BYTES": 60_000, "GRADWIRE_MAX_OUTPUT_BYTES": 50_000}
    with serving(**limits) as url, Client(url, progress=True) as client:
        yield client


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("normal", [], {"size": (1, 300, 100), "seed": 3, "offset": 5}),
        ("normal", [(), (20_000,)], {"size": (2, 20_000), "seed": 3}),
        ("dirichlet", [(5000, 4)], {"seed": 1}),
        ("multinomial", [(7,)], {"size": 9000, "num_samples": 3, "seed": 1}),
        ("beta_grad", [(300, 1), (100,), ()], {}),
        ("pow", [(3, 100, 90), (100,)], {"axis": 1}),
        ("multiply_backward", [(4, 9000), (4, 9000), (9000,)], {}),
        ("multiply_backward", [(30_000,), (30_000,), ()], {"want": ["dx"]}),
        ("gemm2", [(3000, 3, 3), (3, 3)], {"transpose_a": True}),
    ],
)
def test_a_call_past_a_limit_is_sent_in_parts(cramped, local, capsys, name, shapes, options):
    rng = np.random.default_rng(0)
    tensors = [rng.integers(1, 8, shape) / 8 for shape in shapes]
    ours, whole = (getattr(gw, name)(*tensors, **options) for gw in (cramped, local))
    np.testing.assert_equal(ours, whole)
    assert "100%" in capsys.readouterr().err


def test_an_error_in_a_later_part_names_the_index_in_the_whole(cramped):
    alpha, a = np.ones((9000, 2)), np.tile(np.eye(2), (9000, 1, 1))
    alpha[8765, 1] = a[7654, 0, 0] = -1
    with pytest.raises(DomainError, match=r"alpha\[8765, 1\] is -1"):
        cramped.standard_gamma(alpha)
    with pytest.raises(DomainError, match=r"batch index \[7654\]"):
        cramped.potrf(a)


def test_a_result_that_could_never_fit_is_not_sent_in_parts(cramped):
    with pytest.raises(LimitError, match="the limit is 50000"):
        cramped.normal(size=10**15)
