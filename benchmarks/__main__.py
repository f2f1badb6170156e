"""Times each op beside its peers, on the same inputs and CPUs, and checks that they agree."""

import argparse
import os
import re
import statistics
import sys
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

import numpy as np

from gradwire import Client
from gradwire_service import LocalClient
from tests.serving import serving

from .timing import median_seconds

_FAMILIES = ("gradients", "samplers", "elementwise", "linalg")


@cache
def _copy_seconds(moved: int) -> float:
    """For one thread to copy so that it reads and writes this many bytes in all."""
    source, target = np.ones((2, moved // 2), np.uint8)
    return median_seconds(partial(np.copyto, target, source))


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("ops", nargs="?", default="", help="a regular expression; default: all")
    parser.add_argument("--family", nargs="+", choices=_FAMILIES, help="default: all")
    parser.add_argument(
        "--sides", nargs="+", type=int, default=[2, 7, 16, 29, 100], help="of matrices"
    )
    parser.add_argument("--seconds", type=float, default=0.2, help="to time each call for")
    parser.add_argument("--size", type=int, default=10**6, help="elements per call")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "float64"])
    parser.add_argument("--threads", type=int, help="CPUs for every library (Linux); default: all")
    parser.add_argument("--http", action="store_true", help="use Client, not LocalClient")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def _compare(gw: Any, case: Any, dtype: str, budget: float) -> tuple[float, bool]:
    """Prints the case's row. Returns its ratio to the fastest peer, and whether all agree."""
    ours = partial(getattr(gw, case.op), **case.tensors, **case.options)
    result, peers = ours(), case.peers()
    disagreement = max(case.disagreement(result, peer()) for peer in peers.values())
    seconds = median_seconds(ours, budget)
    peer_seconds = {name: median_seconds(peer, budget) for name, peer in peers.items()}
    ratio, agrees = min(peer_seconds.values()) / seconds, disagreement <= case.agrees_within
    notes = ", ".join(f"{name} {1e3 * value:.3g}" for name, value in peer_seconds.items())
    verdict = "" if agrees else f"  DISAGREES by {disagreement:.2g}"
    if case.bound_by_memory:
        moved = sum(array.nbytes for array in (*case.tensors.values(), *result))
        notes += f"; {_copy_seconds(moved) / seconds:.0%} of copy bandwidth"
    case.report(dtype, seconds, ratio, notes + verdict)
    return ratio, agrees


def main() -> None:
    arguments = _arguments()
    if arguments.threads:
        # The one control that all the libraries heed, if it is set before they load.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.threads])
    from . import elementwise, gradients, linalg, samplers

    compare: Any = _compare
    if arguments.device == "cuda":
        from .gpu import compare

    families = {
        "gradients": gradients.cases,
        "samplers": samplers.cases,
        "elementwise": elementwise.cases,
        "linalg": partial(linalg.cases, sides=arguments.sides),
    }
    print(f"{'op':42} {'dtype':8} {'ours, ms':>9} {'ratio':>7}  peers, ms")
    all_agree = True
    with ExitStack() as stack:
        gw = (
            Client(stack.enter_context(serving()))
            if arguments.http
            else LocalClient(arguments.device)
        )
        for family in map(families.get, arguments.family or families):
            rows = [
                row
                for dtype in arguments.dtypes
                for case in family(np.random.default_rng(arguments.seed), arguments.size, dtype)
                if re.search(arguments.ops, f"{case.op} {case.variant}")
                and (row := compare(gw, case, dtype, arguments.seconds))
            ]
            if rows:
                ratios, agreements = zip(*rows, strict=True)
                mean = statistics.geometric_mean(ratios)
                print(f"geometric mean {mean:.1f}x, least {min(ratios):.1f}x\n")
                all_agree &= all(agreements)
    sys.exit(0 if all_agree else "some results disagree with a peer's")


main()
