"""What a fused loop can do to one element, by the name of the graph's node."""

import operator
from collections.abc import Callable
from typing import Any

from ..elementwise.ops import BinaryOp, Evaluation, evaluated
from ..simd.emit import Dtype
from ..simd.floats import sqrt
from ..simd.vector import Vector, where
from ..special import functions
from ..special.elementary import exp


def _partial(name: str, which: str, x: Vector, y: Vector, g: Vector | None = None) -> Vector:
    """A binary op, or g times one of its partial derivatives."""
    op, values = BinaryOp(name, int(g is not None)), {"x": x, "y": y, "dout": g}

    def result(evaluation: Evaluation) -> list[Vector]:
        return [evaluation.partial(which).astype(x.dtype).splat(x.lanes)]

    inputs = {name: values[name] for name in op.inputs}
    return evaluated(op, x.dtype, inputs, {}, result)[0]  # type: ignore[no-any-return]


def _cast(dtype: Dtype, x: Vector) -> Vector:
    return x.astype(dtype)


# Each takes its node's options, and then its operands. Beside it is its cost, in additions.
SCALARS: dict[str, tuple[Callable[..., Any], int]] = {
    "partial": (_partial, 1),
    "cast": (_cast, 1),
    "where": (where, 1),
    "less": (operator.lt, 1),
    "less_equal": (operator.le, 1),
    "equal": (operator.eq, 1),
    "not_equal": (operator.ne, 1),
    "logical_and": (operator.and_, 1),
    "logical_or": (operator.or_, 1),
    "sqrt": (sqrt, 10),
    "exp": (exp, 20),
    "expm1": (functions.expm1, 40),
    "log": (functions.log, 30),
    "log1p": (functions.log1p, 30),
    "sin": (functions.sin, 40),
    "cos": (functions.cos, 40),
    "tanh": (functions.tanh, 50),
    "sigmoid": (functions.sigmoid, 30),
    "softplus": (functions.softplus, 50),
    "lgamma": (functions.lgamma, 100),
    "polygamma": (functions.polygamma, 100),
}
BINARY_COSTS = {"divide": 10, "remainder": 20, "pow": 100}
