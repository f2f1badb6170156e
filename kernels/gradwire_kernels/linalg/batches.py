"""Runs a batch of matrices in pieces, and sums the gradients of inputs that were broadcast."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import numpy as np

from ..blocks import Extent, block_of
from ..elementwise.ops import BinaryCall, BinaryOp, Tensor
from ..engine import Engine
from ..interruption import until_stopped
from ..op import Array, Shape
from ..simd.emit import FLOAT64, Dtype
from ..simd.memory import CACHE_LINE
from .ops import MatrixCall, MatrixOp

# Runs a program on its arrays. Each one's first axis counts the items, or has one for all.
Launch = Callable[..., None]
# The outputs, and if any item has no answer, a flag for each.
Outcome = tuple[list[Array], Array | None]

_ENGINE_COPIES_FROM = 1 << 15  # Elements. It is several times as fast as NumPy on short rows.


@lru_cache(maxsize=64)
def _gradient_of_add(whole: Tensor, own: Tensor) -> BinaryCall:
    inputs = whole, Tensor(own.shape, whole.dtype), whole
    return BinaryCall(whole.shape, whole.dtype, inputs, (None, own))


def _reduced(engine: Engine, full: Array, shape: Shape, dtype: Dtype) -> Array:
    """Summed down to the shape, if that is smaller, and in C order."""
    call = _gradient_of_add(Tensor(full.shape, full.dtype), Tensor(shape, dtype))
    unread = full[(slice(1),) * full.ndim]
    x, y = (np.broadcast_to(unread, each) for each in (full.shape, shape))
    _, total = engine.run_binary(BinaryOp("add", 1), call, (x, y, full))
    assert total is not None
    return total


def _piece_of(engine: Engine, x: Array, call: MatrixCall, core: Shape, extent: Extent) -> Array:
    if x.shape == call.batch + core and x.dtype == call.dtype:
        piece = x[(*extent.key, ...)]
        if piece.size >= _ENGINE_COPIES_FROM and not piece.flags.c_contiguous:
            return _reduced(engine, piece, piece.shape, x.dtype).reshape(-1, *core)
    return block_of(x, call.batch, core, extent, call.dtype)


def _add_piece(engine: Engine, total: Array, piece: Array, batch: Shape, extent: Extent) -> None:
    """Adds one extent's gradients to the items of `total` that they belong to."""
    key = tuple(
        (at if isinstance(at, slice) else slice(at, at + 1)) if length > 1 else slice(None)
        for at, length in zip(extent.key, total.shape, strict=False)
    )
    outer = len(extent.key)
    shape = (*[1] * (outer - 1), -1, *batch[outer:]) if outer else batch
    flat = total.reshape(*total.shape[: len(batch)], -1)[key]
    flat += _reduced(engine, piece.reshape(*shape, flat.shape[-1]), flat.shape, FLOAT64)


def run_in_pieces(
    engine: Engine,
    op: MatrixOp,
    call: MatrixCall,
    inputs: Sequence[Array],
    pieces: Iterable[tuple[Extent, Launch]],
) -> Outcome:
    batch, dtype, items = call.batch, call.dtype, math.prod(call.batch)
    sums = [output.batch != batch for output in call.outputs]
    outputs = [
        engine.zeros(output.batch + output.core, FLOAT64)
        if is_sum
        else engine.empty((items, *output.core), dtype)
        for output, is_sum in zip(call.outputs, sums, strict=True)
    ]
    flags = []
    if op.fault:
        faults = engine.empty((items,), dtype)
        flags = [engine.zeros((1, CACHE_LINE // dtype.itemsize), dtype)]
    for extent, launch in until_stopped(pieces if items else ()):
        part, count = slice(extent.start, extent.stop), extent.stop - extent.start
        given = [
            _piece_of(engine, x, call, each.core, extent)
            for x, each in zip(inputs, call.inputs, strict=True)
        ]
        results = [
            engine.empty((count, *operand.core), dtype) if is_sum else output[part]
            for output, operand, is_sum in zip(outputs, call.outputs, sums, strict=True)
        ]
        launch(*given, *results, *[faults[part], *flags] if flags else ())
        for output, result, is_sum in zip(outputs, results, sums, strict=True):
            if is_sum and result.size:
                with np.errstate(all="ignore"):
                    _add_piece(engine, output, result, batch, extent)
    outputs = [
        output if is_sum else output.reshape(batch + operand.core)
        for output, operand, is_sum in zip(outputs, call.outputs, sums, strict=True)
    ]
    if any(sums):
        with np.errstate(over="ignore"):
            outputs = [output.astype(dtype, copy=False) for output in outputs]
    return outputs, engine.to_host(faults).reshape(batch) if flags and flags[0][0, 0] else None
