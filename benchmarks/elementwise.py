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

from gradwire.ops import OPS
from gradwire.shapes import shaped_like

from .autograd import torch_backward
from .case import Call, Case, with_jax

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
    pairs = [(mine, np.asarray(other)) for mine, other in zip(ours, theirs, strict=True)]
    return max(float(abs(a - b).mean() / (abs(a).mean() + 1)) for a, b in pairs)


def _peers(name: str, order: int, tensors: dict[str, Any]) -> dict[str, Call]:
    autograd = torch_backward(name, order, tensors)
    if order > 1:
        return {"PyTorch": autograd}

    def owned() -> Any:
        return [g.clone() if g.shape == tensors["dout"].shape else g for g in autograd()]

    def vjp(dout: Any, x: Any, y: Any) -> Any:
        return jax.vjp(getattr(jax.numpy, name), x, y)[1](dout)

    return {
        "PyTorch": owned if name == "add" else autograd,
        "JAX": with_jax(vjp, *tensors.values()),
    }


def cases(rng: np.random.Generator, size: int, dtype: str) -> Iterator[Case]:
    size = max(size, 40)
    pool = [(rng.random(2 * size, dtype) * 1.5 + 0.5) for _ in range(8)]
    for order, suffix in enumerate(("_backward", "_double_backward", "_triple_backward"), start=1):
        for name in FIRST_ORDER if order == 1 else HIGHER_ORDERS:
            for variant, (x, y) in _broadcasts(size).items():
                shapes = {"x": x, "y": y, "out": x}
                tensors = {
                    key: numbers[: math.prod(shape := shapes[shaped_like(key)])].reshape(shape)
                    for key, numbers in zip(OPS[name + suffix].inputs, pool, strict=False)
                }
                peers = partial(_peers, name, order, tensors)
                yield Case(
                    name + suffix, tensors, peers, _difference, 1e-2, variant, bound_by_memory=True
                )
