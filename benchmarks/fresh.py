"""A case for any op in the registry, with its dtype, shapes, layout and values from a seed."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gradwire.ops import OPS
from gradwire.shapes import binary
from tests.matrices import flag_combinations

from . import elementwise, gradients, linalg, samplers
from .case import Case, log_uniform

_LAYOUTS = ("C", "C", "C", "Fortran", "strided")


def _laid_out(array: Any, layout: str) -> Any:
    if not np.ndim(array) or layout == "C":
        return array
    return np.asfortranarray(array) if layout == "Fortran" else array.repeat(2, -1)[..., ::2]


def _broadcast(rng: np.random.Generator, size: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    shares = rng.dirichlet(np.full(rng.integers(1, 4), 2))
    others = [max(2, round(size**share)) for share in shares[1:]]
    x = (max(2, size // math.prod(others)), *others)
    return x, tuple(length if rng.random() < 0.6 else 1 for length in x)


def _matrix_form(name: str, rng: np.random.Generator, side: int, layout: str) -> linalg.Form:
    flags, inputs = flag_combinations(name), list(OPS[name].inputs)
    extra = int(rng.integers(side)) if rng.random() < 0.5 else 0
    shared = str(rng.choice(inputs)) if len(inputs) > 1 and rng.random() < 0.4 else ""
    return linalg.Form(flags[rng.integers(len(flags))], extra, shared, layout != "C")


def fresh_case(name: str, rng: np.random.Generator, about: int) -> tuple[Case, str]:
    op, size = OPS[name], round(about * log_uniform(rng, 0.5, 2, None))
    dtype, layout = str(rng.choice(["float32", "float64"])), str(rng.choice(_LAYOUTS))
    if op.shapes is binary:
        x, y = _broadcast(rng, size)
        tensors = elementwise.operands(name, rng, x, y, dtype)
        case = elementwise.case(name, {n: _laid_out(t, layout) for n, t in tensors.items()})
        return replace(case, variant=f"{x} {y} {layout}"), dtype
    if "errors" in op.options:
        side = round(log_uniform(rng, 2, min(100, math.sqrt(size / 2)), None))
        form = _matrix_form(name.removesuffix("_backward"), rng, side, layout)
        return linalg.case(name, rng, max(1, size // (2 * side**2)), side, dtype, form), dtype
    family = samplers if "seed" in op.options else gradients
    least = log_uniform(rng, 0.1, 100, None)
    shapes = least, least * log_uniform(rng, 3, 1000, None)
    cases = [case for case in family.cases(rng, size, dtype, shapes) if case.op == name]
    case = cases[rng.integers(len(cases))]
    return replace(case, variant=f"{case.variant} [{shapes[0]:.2g}, {shapes[1]:.2g}]"), dtype
