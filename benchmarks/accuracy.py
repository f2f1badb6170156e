"""Prints each library's worst relative error, against mpmath, on points from the whole domain."""

import argparse
from pathlib import Path

import numpy as np

from gradwire_service import LocalClient
from tests.records import RECORDS, relative_error, stacked

from .case import with_jax, with_torch
from .gradients import JAX, TORCH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--csv", help="a file for the errors")
    arguments, rows = parser.parse_args(), ["op,dtype,library,error"]
    for op in TORCH:
        for dtype in ("float32", "float64"):
            inputs = RECORDS[op].inputs(arguments.seed, arguments.points, dtype)
            expected = RECORDS[op].expected(inputs)
            results = {
                "gradwire": getattr(LocalClient(), op)(**inputs),
                "PyTorch": with_torch(TORCH[op], *inputs.values())(),
            }
            if op in JAX:
                results["JAX"] = with_jax(JAX[op], *inputs.values())()
            cells = []
            for library, result in results.items():
                errors = relative_error(np.asarray(stacked(result)), expected)
                finite = np.isfinite(errors)
                lost = "" if finite.all() else f" ({1 - finite.mean():.0%} not finite)"
                cells.append(f"{library} {errors[finite].max():.1e}{lost}")
                rows.append(f"{op},{dtype},{library},{errors[finite].max()}")
            print(f"{op:24} {dtype}  {', '.join(cells)}", flush=True)
    if arguments.csv:
        Path(arguments.csv).write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    main()
