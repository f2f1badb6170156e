"""The service as an operator runs it: load, deadlines, logs, metrics, TLS, and shutdown."""

import asyncio
import json
import re
import signal
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest
import trustme

from gradwire import AsyncClient, Client, LimitError, OverloadedError, TransportError, arrow
from gradwire.ops import OPS
from tests.serving import GRADWIRE, environment, free_port, memory_bytes, service_process, serving

MIB = 1 << 20
# Minutes of work from a small request.
LONG = {"weights": [1] * 2000, "size": 2_000_000, "num_samples": 2}


def gauge(url, name):
    return float(re.search(rf"\ngradwire_{name} (\S+)", httpx.get(f"{url}/metrics").text)[1])


def wait_for(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise TimeoutError


def post_long(url, **arguments):
    options = {name: LONG[name] for name in ("size", "num_samples")}
    return httpx.post(
        f"{url}/v1/ops/multinomial",
        params=options,
        content=b"".join(arrow.encode({"weights": np.ones(2000)})),
        **arguments,
    )


def test_a_deadline_stops_the_work(url):
    headers = {"Content-Type": arrow.MEDIA_TYPE, "Gradwire-Timeout": "0.3"}
    reply = post_long(url, headers=headers, timeout=60)
    assert (reply.status_code, reply.json()["code"]) == (504, "deadline_exceeded")
    assert gauge(url, "requests_admitted") == gauge(url, "memory_reserved_bytes") == 0


def test_a_deadline_cuts_a_slow_upload_short(url):
    def slowly():
        for _ in range(20):
            yield b" "
            time.sleep(0.05)

    headers = {"Content-Type": "application/json", "Gradwire-Timeout": "0.2"}
    reply = httpx.post(f"{url}/v1/ops/normal", headers=headers, content=slowly())
    assert (reply.status_code, reply.json()["code"]) == (504, "deadline_exceeded")
    assert "the body had not come" in reply.json()["detail"]


def test_small_calls_pass_long_jobs_and_cancelling_those_frees_the_service(url):
    async def scenario():
        async with AsyncClient(url) as gw:
            long = [asyncio.create_task(gw.multinomial(**LONG)) for _ in range(6)]
            await asyncio.sleep(0.5)
            assert await gw.add(1.0, 2.0) == 3
            assert (await gw.normal(size=10**6)).shape == (10**6,)
            assert not any(task.done() for task in long)
            for task in long:
                task.cancel()
            await asyncio.wait(long)

    asyncio.run(scenario())
    wait_for(lambda: gauge(url, "requests_admitted") == 0)


def test_a_timeout_is_not_retried_and_leaves_no_work_behind(url):
    with Client(url, timeout=0.3) as gw, pytest.raises(TransportError, match="ReadTimeout"):
        gw.multinomial(**LONG)
    wait_for(lambda: gauge(url, "requests_admitted") == 0)


def test_too_much_work_is_refused(url):
    with Client(url) as gw, pytest.raises(LimitError, match="work is estimated at"):
        gw.multinomial(np.ones(10**6), size=10**7, num_samples=2)


@pytest.mark.cpu_only
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_at_ten_times_the_admitted_load_memory_holds_and_answers_are_right():
    budget, x, port = 200 * MIB, np.arange(2.0 * MIB), free_port()  # Each call takes 48 MiB.

    def call(n):
        try:
            return np.array_equal(gw.add(x, x[::-1]), np.full(x.size, x.size - 1))
        except OverloadedError:
            return None

    with (
        service_process(port, GRADWIRE_MAX_MEMORY_BYTES=budget) as process,
        Client(f"http://127.0.0.1:{port}", retries=0) as gw,
        ThreadPoolExecutor(40) as threads,
    ):
        gw.add(x[:99_999], x[:99_999])
        idle = memory_bytes(process, "VmRSS")
        assert set(threads.map(call, range(160))) == {True, None}
        assert memory_bytes(process, "VmHWM") - idle < budget


def test_the_client_waits_out_an_overload(local):
    with serving(GRADWIRE_QUEUE_SIZE=1) as url, Client(url) as gw, ThreadPoolExecutor(3) as threads:
        draws = list(threads.map(lambda seed: gw.normal(size=10**6, seed=seed)[-1], range(6)))
    assert draws == [local.normal(seed=seed, offset=10**6 - 1) for seed in range(6)]


def test_logs_and_metrics_hold_ids_but_no_values_keys_or_callers_text(tmp_path):
    port, log = free_port(), tmp_path / "log"
    variables = {"GRADWIRE_API_KEY": "the-secret", "GRADWIRE_LOG_LEVEL": "info"}
    headers = {"Authorization": "Bearer the-secret"}
    with (
        log.open("w") as stderr,
        service_process(port, stderr, **variables),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60) as http,
    ):
        http.post("/v1/ops/exponential", json={"rate": -98765.5}, headers={"X-Request-ID": "mine"})
        made = http.post("/v1/ops/odd%0Aname", headers={"X-Request-ID": 'a "b"'})
        metrics = http.get("/metrics").text
    entries = [json.loads(line) for line in log.read_text().splitlines()]
    assert {e["request_id"]: (e["op"], e["code"]) for e in entries if "request_id" in e} == {
        "mine": ("exponential", "invalid_value"),
        made.headers["x-request-id"]: ("unknown", "unknown_op"),
    }
    assert 'gradwire_calls_total{code="invalid_value",op="exponential"} 1.0' in metrics
    assert re.search(r'gradwire_device_info\{device="(cpu|cuda)"', metrics)
    assert not re.search(r'the-secret|98765\.5|odd|"b', log.read_text() + metrics)


def test_on_sigterm_readiness_turns_off_and_calls_in_hand_finish(local):
    url, call = f"http://127.0.0.1:{(port := free_port())}", LONG | {"size": 100_000, "seed": 1}
    with (
        service_process(port, GRADWIRE_DRAIN_DELAY=2) as process,
        Client(url, retries=0) as gw,
        ThreadPoolExecutor() as threads,
    ):
        running = threads.submit(gw.multinomial, **call)
        wait_for(lambda: gauge(url, "requests_admitted"))
        process.send_signal(signal.SIGTERM)
        wait_for(lambda: httpx.get(f"{url}/health/ready").status_code == 503)
        np.testing.assert_equal(running.result()[:50], local.multinomial(**call | {"size": 50}))
        process.wait(60)


def test_tls(tmp_path):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    authority.configure_trust(trust)
    with serving(GRADWIRE_SSL_CERTFILE=tmp_path / "pem") as plain:
        url, x = plain.replace("http", "https"), np.arange(2e6)
        with Client(url, verify=trust) as gw:
            np.testing.assert_equal(gw.add(x, x), 2 * x)
        with Client(url) as gw, pytest.raises(TransportError, match="CERTIFICATE_VERIFY_FAILED"):
            gw.add(1, 2)


def test_schemathesis_finds_no_server_error(url, tmp_path):
    command = [Path(GRADWIRE).with_name("schemathesis"), "run", f"{url}/openapi.json"]
    # One op for each way of declaring tensors and options.
    ops = "integers|multinomial|dirichlet|beta_grad|pow_double_backward|gemm|maketrian|syevd"
    command += ["--include-path-regex", f"^(?!/v1/ops/)|/({ops})$", "--seed=1", "--max-examples=25"]
    command += ["--checks=not_a_server_error", "--phases=examples,fuzzing", "--request-timeout=60"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout


def test_the_ops_command_lists_every_op():
    listing = subprocess.run([GRADWIRE, "ops"], capture_output=True, text=True, check=True).stdout
    assert re.findall(r"^\w+", listing, re.M) == list(OPS)


@pytest.mark.cpu_only
def test_after_warm_a_first_call_compiles_nothing(tmp_path):
    env = environment(NUMBA_CACHE_DIR=tmp_path)
    command = [GRADWIRE, "warm", "normal", "add_backward", "potrf", "--dtypes", "float64"]
    assert "3/3" in subprocess.run(command, env=env, capture_output=True, text=True).stderr
    cached = set(tmp_path.rglob("*"))
    program = (
        "import numpy as np; from gradwire_service import LocalClient; gw = LocalClient()\n"
        "gw.normal(size=5); gw.potrf(np.eye(3)); gw.add_backward([1.0, 2], [1.0, 2], [3.0, 4])"
    )
    subprocess.run([sys.executable, "-c", program], env=env, check=True)
    assert set(tmp_path.rglob("*")) == cached
