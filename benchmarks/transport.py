"""Times multiply_backward in float32 over loopback, beside other ways to send it."""

import asyncio
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from gradwire import AsyncClient, Client
from gradwire_service import LocalClient
from tests.serving import free_port, memory_bytes, service_process, wait_until_listening

from . import transport_peers as peers
from .timing import median_seconds

SIZES = {"1 KB": 1 << 10, "1 MB": 1 << 20, "64 MB": 64 << 20}
CALLERS, SECONDS = 32, 2.0


@contextmanager
def _peer(kind: str) -> Iterator[int]:
    port = free_port()
    with subprocess.Popen([sys.executable, "-m", peers.__name__, kind, str(port)]) as process:
        try:
            wait_until_listening(port, process)
            yield port
        finally:
            process.terminate()


def _tensors(size: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    return {name: rng.random(size // 4, np.float32) for name in ("dout", "x", "y")}


def _rate_in_threads(call: Callable[[], Any]) -> float:
    def caller(_: int) -> int:
        count = 0
        while time.perf_counter() < start + SECONDS:
            call()
            count += 1
        return count

    with ThreadPoolExecutor(CALLERS) as threads:
        start = time.perf_counter()
        return sum(threads.map(caller, range(CALLERS))) / (time.perf_counter() - start)


async def _times(call: Callable[[], Any]) -> list[float]:
    times, deadline = list[float](), time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < deadline or len(times) < 3:
        await call()
        times.append(time.perf_counter() - start)
    return times


async def _rate_in_tasks(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    counts = map(len, await asyncio.gather(*(_times(call) for _ in range(CALLERS))))
    return sum(counts) / (time.perf_counter() - start)


def main() -> None:
    with ExitStack() as stack, asyncio.Runner() as runner:
        port, logged = free_port(), {"GRADWIRE_LOG_LEVEL": "info"}
        service = stack.enter_context(service_process(port, subprocess.DEVNULL, **logged))
        plain, flight, raw = (stack.enter_context(_peer(x)) for x in ("plain", "flight", "raw"))
        url = f"http://127.0.0.1:{port}"
        blocking = {
            "Client": Client(url).multiply_backward,
            "plain FastAPI and httpx": peers.plain_client(plain),
            "Arrow Flight": peers.flight_client(flight),
        }
        awaited = {
            "AsyncClient": AsyncClient(url).multiply_backward,
            "plain, async": peers.plain_async_client(plain),
        }
        floors = {"raw socket": peers.raw_client(raw), "kernel": LocalClient().multiply_backward}
        inputs, small = [_tensors(size) for size in SIZES.values()], _tensors(SIZES["1 KB"])
        expected = floors["kernel"](**small)
        for call in blocking.values():
            np.testing.assert_equal(list(call(**small)), list(expected))
        before = memory_bytes(service, "VmRSS")
        blocking["Client"](**inputs[-1])
        peak = (memory_bytes(service, "VmHWM") - before) / (5 * SIZES["64 MB"])

        print(f"{'ms':24}", *(f"{size:>8}" for size in SIZES), f" calls/s from {CALLERS} callers")
        for name, call in (blocking | awaited | floors).items():
            calls = [partial(call, **tensors) for tensors in inputs]
            if name in awaited:
                seconds = [statistics.median(runner.run(_times(each))) for each in calls]
                rate = f"{runner.run(_rate_in_tasks(calls[0])):8.0f}"
            else:
                seconds = [median_seconds(each, SECONDS) for each in calls]
                rate = f"{_rate_in_threads(calls[0]):8.0f}" if name in blocking else ""
            print(f"{name:24}", *(f"{1e3 * each:8.3g}" for each in seconds), rate, flush=True)
        print(f"One 64 MB call raised the service's memory by {peak:.2f}x its inputs and outputs.")


main()
