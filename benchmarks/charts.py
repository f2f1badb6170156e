"""Draws the manual's charts: `python -m benchmarks.charts SWEEP.csv ERRORS.csv FOLDER`."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from gradwire.ops import OPS
from gradwire.shapes import binary

_COLOURS = {"small": "#999999", "large": "#0072b2"}
_SIZES = {"small": "3,000 elements", "large": "a million"}
_MARKERS = {"gradwire": ("o", "#0072b2"), "PyTorch": ("s", "#d55e00"), "JAX": ("^", "#009e73")}


def _family(name: str) -> str:
    op = OPS[name]
    if op.shapes is binary:
        order = next((word for word in ("triple", "double", "backward") if word in name), "forward")
        return f"elementwise, {order}"
    if "errors" in op.options:
        return "diagonals, triangles" if "diag" in name or "trian" in name else "linear algebra"
    return "samplers" if "seed" in op.options else "distribution gradients"


def _ratios(rows: pd.DataFrame) -> None:
    rows = rows.dropna(subset="ratio").assign(family=lambda each: each.op.map(_family))
    families = list(rows.groupby("family").ratio.median().sort_values().index)
    for shift, (size, colour) in enumerate(_COLOURS.items()):
        own = rows[rows["size"] == size]
        heights = own.family.map(families.index) + 0.15 - 0.3 * shift
        plt.scatter(own.ratio, heights, 12, colour, alpha=0.7, label=_SIZES[size])
    plt.yticks(range(len(families)), families)
    plt.axvline(1, color="black", linewidth=0.8)
    plt.xlabel("the fastest peer's time over ours, in process; a dot for each op")


def _errors(rows: pd.DataFrame) -> None:
    for library, (marker, colour) in _MARKERS.items():
        own = rows[rows.library == library]
        plt.scatter(own.error, own.op + ", " + own.dtype, 30, colour, marker=marker, label=library)
    plt.gca().invert_yaxis()
    plt.xlabel("worst relative error")


def main(sweep: str, errors: str, folder: str) -> None:
    for draw, table, name in [(_ratios, sweep, "ratios"), (_errors, errors, "errors")]:
        plt.figure(figsize=(8, 4), layout="constrained")
        draw(pd.read_csv(table))
        plt.xscale("log")
        plt.grid(axis="x", alpha=0.3)
        plt.figlegend(loc="outside upper right", ncols=3, frameon=False)
        plt.savefig(Path(folder) / f"{name}.png", dpi=100)


main(*sys.argv[1:])
