"""The backward passes of the binary ops, under each kind of broadcast.

First order is timed beside PyTorch's autograd and jitted JAX, each for its backward pass alone;
higher orders beside autograd. PyTorch returns dout itself as a sum's gradient, at no cost, so
there its results are copied, to be arrays of their own as ours are.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import torch

import gradwire_kernels as kernels
from gradwire.ops import OPS
from gradwire.shapes import Shape, shaped_like

from .autograd import torch_backward
from .case import Call, Case, with_jax, with_torch

FIRST_ORDER = ("add", "multiply", "divide", "pow", "maximum", "remainder")
HIGHER_ORDERS = ("multiply", "divide", "pow")


def _broadcasts(size: int) -> dict[str, tuple[tuple[int, ...], tuple[int, ...]]]:
    side, edge = math.isqrt(size), round(size ** (1 / 3))
    return {
        "same": ((size,), (size,)),
        "scalar": ((size,), ()),
        "row": ((side, side), (side,)),
        "column": ((side, side), (side, 1)),
        "middle": ((edge, edge, edge), (edge, 1, edge)),
        "short row": ((size // 3, 3), (3,)),
        "short column": ((size // 3, 3), (size // 3, 1)),
        "short middle": ((size // 40, 10, 4), (size // 40, 1, 4)),
    }


def _difference(ours: Any, theirs: Any) -> float:
    ours, theirs = (x if isinstance(x, tuple | list) else [x] for x in (ours, theirs))
    pairs = [(mine, np.asarray(other)) for mine, other in zip(ours, theirs, strict=True)]
    return max(float(abs(a - b).mean() / (abs(a).mean() + 1)) for a, b in pairs)


def _jax_order(name: str, order: int) -> Any:
    """With the arguments in our order: the operands of the order below, and then its cotangents."""
    if not order:
        return getattr(jax.numpy, name)
    below, count = _jax_order(name, order - 1), (2, 3, 5)[order - 1]
    if order == 1:
        return lambda dout, x, y: jax.vjp(below, x, y)[1](dout)
    return lambda *given: jax.vjp(below, *given[:count])[1](given[count:])


def _peers(name: str, order: int, tensors: dict[str, Any]) -> dict[str, Call]:
    arrays = tensors.values()
    jitted = {"JAX": with_jax(_jax_order(name, order), *arrays)}
    if not order:
        numpy = partial(getattr(np, name), *arrays)
        return {"NumPy": numpy, "PyTorch": with_torch(getattr(torch, name), *arrays), **jitted}
    if name == "heaviside":  # PyTorch has no derivative of it.
        return jitted
    autograd = torch_backward(name, order, tensors)

    def owned() -> Any:
        return [g.clone() if g.shape == tensors["dout"].shape else g for g in autograd()]

    peers = {"PyTorch": owned if name in ("add", "subtract") else autograd}
    return peers if order > 1 else peers | jitted


def operands(op: str, rng: np.random.Generator, x: Shape, y: Shape, dtype: str) -> dict[str, Any]:
    shapes = {"x": x, "y": y, "out": x}
    return {
        name: np.asarray(rng.random(shapes[shaped_like(name)], dtype) * 1.5 + 0.5, dtype)
        for name in OPS[op].inputs
    }


def case(op: str, tensors: dict[str, Any], variant: str = "") -> Case:
    name, order = kernels.OPS[op]
    peers = partial(_peers, name, order, tensors)
    return Case(op, tensors, peers, _difference, 1e-2, variant, bound_by_memory=order > 0)


def cases(rng: np.random.Generator, size: int, dtype: str) -> Iterator[Case]:
    for order, suffix in enumerate(("_backward", "_double_backward", "_triple_backward"), start=1):
        for name in FIRST_ORDER if order == 1 else HIGHER_ORDERS:
            for variant, (x, y) in _broadcasts(max(size, 40)).items():
                yield case(name + suffix, operands(name + suffix, rng, x, y, dtype), variant)
