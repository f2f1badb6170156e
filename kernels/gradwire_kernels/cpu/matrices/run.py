"""Runs one call of a linear algebra op."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from ...elementwise.ops import BinaryCall, BinaryOp, Tensor
from ...linalg.ops import MatrixCall, MatrixOp
from ...op import Array, Shape
from ...simd.emit import FLOAT64
from ...simd.memory import CACHE_LINE
from ..allocation import allocate
from ..blocks import Extent, block_of, extents
from ..broadcast.run import run_binary
from .launch import Launch
from .layout import layout

_PIECE_ELEMENTS = 1 << 22  # The most of a broadcast input, or a gradient before its sum, to hold.
_ALWAYS_IN_LANES_UP_TO = 12


@lru_cache(maxsize=512)
def _pieces(op: MatrixOp, call: MatrixCall, threads: int) -> list[tuple[Extent, Launch]]:
    cores = tuple(operand.core for operand in call.inputs)
    longest = max(max(core, default=0) for core in cores)
    sizes = [math.prod(operand.core) for operand in call.inputs + call.outputs]
    # Lanes that are mostly empty are slower than LAPACK, unless the matrices are small anyway.
    filled = 2 * math.prod(call.batch) >= longest or longest <= _ALWAYS_IN_LANES_UP_TO
    program = layout(op, call.dtype, cores, call.options, filled and longest <= op.lanes_up_to)
    launch = cache(
        lambda items: Launch(program, items, sum(sizes) * call.dtype.itemsize, longest, threads)
    )
    most = max(threads * program.lanes, _PIECE_ELEMENTS // max(*sizes, 1))
    return [(extent, launch(extent.stop - extent.start)) for extent in extents(call.batch, most)]


def _summed(full: Array, shape: Shape, threads: int) -> Array:
    whole, part = Tensor(full.shape, full.dtype), Tensor(shape, full.dtype)
    call = BinaryCall(full.shape, full.dtype, (whole, part, whole), (None, Tensor(shape, FLOAT64)))
    _, total = run_binary(
        BinaryOp("add", 1), call, (full, np.broadcast_to(full.flat[0], shape), full), threads
    )
    assert total is not None
    return total


def _add_piece(total: Array, piece: Array, batch: Shape, extent: Extent, threads: int) -> None:
    """Adds one extent's gradients to the items of `total` that they belong to."""
    key = tuple(
        (at if isinstance(at, slice) else slice(at, at + 1)) if length > 1 else slice(None)
        for at, length in zip(extent.key, total.shape, strict=False)
    )
    outer = len(extent.key)
    shape = (*[1] * (outer - 1), -1, *batch[outer:]) if outer else batch
    flat = total.reshape(*total.shape[: len(batch)], -1)[key]
    flat += _summed(piece.reshape(*shape, flat.shape[-1]), flat.shape, threads)


def run_matrices(
    op: MatrixOp, call: MatrixCall, inputs: Sequence[Array], threads: int
) -> tuple[list[Array], Array | None]:
    """The outputs, still to be reshaped, and if any item has no answer, a flag for each item."""
    batch, dtype, items = call.batch, call.dtype, math.prod(call.batch)
    sums = [output.batch != batch for output in call.outputs]
    outputs = [
        np.zeros(output.batch + output.core, FLOAT64)
        if is_sum
        else allocate((items, *output.core), dtype)
        for output, is_sum in zip(call.outputs, sums, strict=True)
    ]
    faults, alarm = (
        allocate((items if op.fault else 0,), dtype),
        np.zeros((1, CACHE_LINE // dtype.itemsize), dtype),
    )
    for extent, launch in _pieces(op, call, threads) if items else ():
        part = slice(extent.start, extent.stop)
        given = [
            block_of(x, batch, each.core, extent, dtype)
            for x, each in zip(inputs, call.inputs, strict=True)
        ]
        pieces = [
            allocate((extent.stop - extent.start, *operand.core), dtype) if is_sum else output[part]
            for output, operand, is_sum in zip(outputs, call.outputs, sums, strict=True)
        ]
        launch([*given, *pieces, faults[part], alarm] if op.fault else given + pieces)
        for output, piece, is_sum in zip(outputs, pieces, sums, strict=True):
            if is_sum and piece.size:
                with np.errstate(all="ignore"):
                    _add_piece(output, piece, batch, extent, threads)
    if any(sums):
        with np.errstate(over="ignore"):
            outputs = [output.astype(dtype, copy=False) for output in outputs]
    return outputs, faults.reshape(batch) if alarm[0, 0] else None
