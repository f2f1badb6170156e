"""Times every op through every interface, on fresh inputs, and sorts by the ratio to the peers."""

import argparse
import asyncio
import csv
import re
import secrets
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import httpx
import numpy as np

from gradwire import AsyncClient, Client, arrow
from gradwire.ops import OPS
from gradwire_service import LocalClient
from tests.records import RECORDS
from tests.serving import serving

from .case import Case
from .fresh import fresh_case
from .timing import median_seconds, peak_bytes

SIZES = {"one": 1, "small": 3_000, "large": 1_000_000, "tenfold": 10_000_000}
BESIDE_PEERS = ("small", "large")  # The last size shows how time and memory grow.
INTERFACES = ("LocalClient", "Client", "AsyncClient", "HTTP")
Row = dict[str, Any]


def _raw(http: httpx.Client, name: str, tensors: dict[str, Any], options: dict[str, Any]) -> Any:
    """As a caller without our client would, with the body made beforehand."""
    arrays, query = OPS[name]._bind(LocalClient("cpu"), (), tensors | options)
    body, headers = b"".join(arrow.encode(arrays)), {"Content-Type": arrow.MEDIA_TYPE}
    size = {"Content-Length": str(len(body))}
    return lambda: http.post(
        f"/v1/ops/{name}",
        params=query,
        content=arrow.slices([memoryview(body)]),
        headers=headers | size,
    ).raise_for_status()


def _interfaces(stack: ExitStack, url: str) -> Callable[..., list[Callable[[], Any]]]:
    local, runner = LocalClient("cpu"), stack.enter_context(asyncio.Runner())
    blocking, awaited, http = Client(url), AsyncClient(url), httpx.Client(base_url=url, timeout=300)

    def calls(
        name: str, tensors: dict[str, Any], options: dict[str, Any]
    ) -> list[Callable[[], Any]]:
        ours = [
            partial(getattr(gw, name), **tensors, **options) for gw in (local, blocking, awaited)
        ]
        return [
            *ours[:2],
            lambda: runner.get_loop().run_until_complete(ours[2]()),
            _raw(http, name, tensors, options),
        ]

    return calls


def _beside_peers(case: Case, result: Any, budget: float) -> Row:
    peers = case.peers()
    worst = max(case.disagreement(result, peer()) for peer in peers.values())
    fastest, peer = min((median_seconds(call, budget), peer) for peer, call in peers.items())
    return {"peer": peer, "peer seconds": fastest, "agrees": worst <= case.agrees_within}


def _measure(calls: Any, name: str, size: str, rng: np.random.Generator, budget: float) -> Row:
    row: Row = {"op": name, "size": size}
    if size == "one":
        ours = calls(name, RECORDS[name].inputs(int(rng.integers(99)), 1), RECORDS[name].options)
        start = time.perf_counter()
        ours[1]()
        row["first call"] = time.perf_counter() - start
    else:
        case, dtype = fresh_case(name, rng, SIZES[size])
        ours = calls(name, case.tensors, case.options)
        result = ours[0]()
        arrays = [*case.tensors.values(), *(result if isinstance(result, tuple) else [result])]
        row["case"] = f"{dtype} {case.variant}"
        row["bytes"] = sum(np.asarray(array).nbytes for array in arrays)
        row["peak"] = peak_bytes(ours[0]) / row["bytes"]
        row |= _beside_peers(case, result, budget) if size in BESIDE_PEERS else {}
    for interface, call in zip(INTERFACES, ours, strict=True):
        call()
        row[interface] = median_seconds(call, budget, pause=interface == "LocalClient")
    return row | ({"ratio": row["peer seconds"] / row["LocalClient"]} if "peer" in row else {})


def _report(rows: list[Row], size: str) -> None:
    mean = statistics.geometric_mean
    print(f"\n{size}: the median and the most, in ms")
    for key in (key for key in (*INTERFACES, "first call") if key in rows[0]):
        times = [1e3 * row[key] for row in rows]
        line = f"  {key:12} {statistics.median(times):9.3g} {max(times):9.3g}"
        if size in BESIDE_PEERS:
            line += f"   mean ratio {mean(row['peer seconds'] / row[key] for row in rows):.2f}"
        print(line)
    if size != "one":
        per_byte = mean(1e9 * row["LocalClient"] / row["bytes"] for row in rows)
        peak = max(row["peak"] for row in rows)
        print(f"  {per_byte:.3f} ns a byte; at most {peak:.2f} bytes allocated for each")
    ranked = sorted(rows, key=lambda row: row["ratio"]) if size in BESIDE_PEERS else []
    for row in ranked[:20] + [row for row in ranked[20:] if not row["agrees"]]:
        line = f"  {row['ratio']:5.2f}x {row['peer']:8} {1e3 * row['LocalClient']:8.3g} ms"
        print(line, row["op"], row["case"], "DISAGREES" * (not row["agrees"]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("ops", nargs="?", default="", help="a regular expression; default: all")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--seconds", type=float, default=0.05, help="to time each call for")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: fresh")
    parser.add_argument("--csv", help="a file for every row")
    arguments = parser.parse_args()
    print(f"seed {arguments.seed}")
    names, every = [name for name in OPS if re.search(arguments.ops, name)], list[Row]()
    with ExitStack() as stack:
        cache = {"NUMBA_CACHE_DIR": stack.enter_context(tempfile.TemporaryDirectory())}
        calls = _interfaces(
            stack, stack.enter_context(serving(**cache if "one" in arguments.sizes else {}))
        )
        for size in arguments.sizes:
            # An op's seed is its own, so that one can be timed again alone.
            seeds = {
                name: np.random.default_rng([arguments.seed, *name.encode()]) for name in names
            }
            every += (
                rows := [_measure(calls, n, size, seeds[n], arguments.seconds) for n in names]
            )
            _report(rows, size)
    if arguments.csv:
        with open(arguments.csv, "w", newline="") as file:
            writer = csv.DictWriter(file, list({key: 0 for row in every for key in row}))
            writer.writeheader()
            writer.writerows(every)


main()
