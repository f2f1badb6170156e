"""Runs one call of an elementwise op."""

from collections.abc import Sequence
from functools import lru_cache
from math import inf

import numpy as np

from ...elementwise.ops import BinaryCall, BinaryOp, Tensor
from ...op import Array, Shape
from ...simd.emit import INT64, UINT8
from ..allocation import address, allocate
from ..crew import run_together
from ..jit import routine
from . import driver
from .records import MOST_SLOTS, Job
from .schedule import Planned


@lru_cache(maxsize=512)
def _planned(op: BinaryOp, call: BinaryCall, *strides: Shape | None) -> tuple[Planned, int, int]:
    return Planned(op, call, strides), routine(driver.work), routine(driver.finish)


@lru_cache(maxsize=512)
def _in_memory_order(
    call: BinaryCall, *strides: Shape | None
) -> tuple[BinaryCall, list[int]] | None:
    """The call with its axes as its first whole operand has them in memory, if that is not C's.

    Not if anything is summed, as its bits would change.
    """
    wholes = [
        x for t, x in zip(call.inputs, strides, strict=True) if t and x and t.shape == call.shape
    ]
    if not wholes or any(tensor and tensor.shape != call.shape for tensor in call.outputs):
        return None
    axes = range(len(call.shape))
    order = sorted(axes, key=lambda axis: -abs(wholes[0][axis]) if call.shape[axis] > 1 else -inf)
    long = [axis for axis in order if call.shape[axis] > 1]
    if long == sorted(long) or not all(wholes[0][axis] for axis in long):
        return None

    def permuted(tensors: tuple[Tensor | None, ...]) -> tuple[Tensor | None, ...]:
        return tuple(x and Tensor(tuple(x.shape[axis] for axis in order), x.dtype) for x in tensors)

    shape = tuple(call.shape[axis] for axis in order)
    return BinaryCall(shape, call.dtype, permuted(call.inputs), permuted(call.outputs)), order


def run_binary(
    op: BinaryOp, call: BinaryCall, inputs: Sequence[Array | None], threads: int
) -> list[Array | None]:
    if 0 in call.shape:
        return [tensor and np.zeros(*tensor) for tensor in call.outputs]
    inputs = [x if x is None or x.flags.aligned else x.copy() for x in inputs]
    strides = [None if x is None else x.strides for x in inputs]
    if len(call.shape) > 1 and (reordered := _in_memory_order(call, *strides)):
        (call, order), back = reordered, np.argsort(reordered[1])
        results = run_binary(
            op, call, [x if x is None else x.transpose(order) for x in inputs], threads
        )
        return [x if x is None else x.transpose(back) for x in results]
    planned, work, finish = _planned(op, call, *strides)
    outputs = [
        tensor and (allocate if computed else np.zeros)(*tensor)
        for tensor, computed in zip(call.outputs, planned.computed, strict=True)
    ]
    if any(planned.computed):
        workers = min(threads, planned.tasks)
        workspaces = workers * planned.workspace_bytes
        scratch = allocate((workspaces + planned.partial_bytes,), UINT8)
        start = address(scratch)
        arrays = [0 if x is None else address(x) for x in (*inputs, *outputs)]
        zeros = [0] * (MOST_SLOTS - len(arrays) + workers)
        job = np.array(
            [*Job(workers, planned.address, start, start + workspaces), *arrays, *zeros], INT64
        )
        run_together(work, finish, job, workers, threads)
    return outputs
