"""Sums, extremes and products over axes."""

import math
from typing import Any

from ..dtypes import promote_to_float
from ..errors import ShapeError
from ..graph.tracer import Tracer
from ..ops import OPS
from . import elementwise
from .arranging import reshape
from .nodes import Axes, axes_of, declared, node, traced

_gemm2 = declared(OPS["gemm2"])


def _reduced(op: str, x: Any, axis: Axes, keepdims: bool) -> Tracer:
    x = traced(x)
    result = node(op, x, axes=(axes := axes_of(x.ndim, axis)))
    kept = [1 if n in axes else length for n, length in enumerate(x.shape)]
    return reshape(result, kept) if keepdims else result


def sum(x: Any, axis: Axes = None, keepdims: bool = False) -> Tracer:
    return _reduced("sum", x, axis, keepdims)


def mean(x: Any, axis: Axes = None, keepdims: bool = False) -> Tracer:
    x = traced(x)
    return sum(x, axis, keepdims) / math.prod(x.shape[n] for n in axes_of(x.ndim, axis))


def max(x: Any, axis: Axes = None, keepdims: bool = False) -> Tracer:
    """NaN wins. A tie shares the gradient equally."""
    return _reduced("max", x, axis, keepdims)


def min(x: Any, axis: Axes = None, keepdims: bool = False) -> Tracer:
    return -max(-traced(x), axis, keepdims)


def logsumexp(x: Any, axis: Axes = None, keepdims: bool = False) -> Tracer:
    x = traced(x)
    x = x.astype(promote_to_float([x.dtype]))
    if not x.size:
        return elementwise.log(sum(x, axis, keepdims))
    largest = elementwise.stop_gradient(max(x, axis, keepdims=True))
    shift = elementwise.where(abs(largest) < math.inf, largest, 0)
    total = sum(elementwise.exp(x - shift), axis, keepdims)
    return elementwise.log(total) + reshape(shift, total.shape)


def matmul(a: Any, b: Any) -> Tracer:
    """As NumPy's, in floats."""
    a, b = traced(a), traced(b)
    if not a.ndim or not b.ndim:
        raise ShapeError(f"matmul: a scalar is no matrix: {a.shape} and {b.shape}")
    product: Tracer = _gemm2(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    *batch, rows, columns = product.shape
    return reshape(product, batch + [rows] * (a.ndim > 1) + [columns] * (b.ndim > 1))
