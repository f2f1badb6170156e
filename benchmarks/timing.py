"""How a call is timed."""

import statistics
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import pyarrow as pa

# Buffers that are still alive refer to their pool.
_pools: list[Any] = []


def _wait_until_idle() -> None:
    """The threads of the library before may spin on, OpenBLAS's for a tenth of a second."""
    for _ in range(25):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.005:
            return


def median_seconds(call: Callable[[], Any], budget: float = 0.2, pause: bool = True) -> float:
    if pause:
        _wait_until_idle()
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_bytes(call: Callable[[], Any]) -> int:
    """The most that NumPy and Arrow have allocated during the call."""
    _pools.append(pa.proxy_memory_pool(usual := pa.default_memory_pool()))
    pa.set_memory_pool(_pools[-1])
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] + _pools[-1].max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(usual)
