"""Runs one call of an elementwise op."""

from collections.abc import Sequence
from functools import lru_cache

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


def _is_transposed(call: BinaryCall, inputs: Sequence[Array | None]) -> bool:
    """Whether to work in Fortran's order. Not if anything is summed, as its bits would change."""
    return len(call.shape) > 1 and all(
        x is None or (x.flags.f_contiguous and not x.flags.c_contiguous and x.shape == call.shape)
        for x in inputs
    )


def _transposed(tensors: tuple[Tensor | None, ...]) -> tuple[Tensor | None, ...]:
    return tuple(tensor and Tensor(tensor.shape[::-1], tensor.dtype) for tensor in tensors)


def run_binary(
    op: BinaryOp, call: BinaryCall, inputs: Sequence[Array | None], threads: int
) -> list[Array | None]:
    if 0 in call.shape:
        return [tensor and np.zeros(*tensor) for tensor in call.outputs]
    if _is_transposed(call, inputs):
        call = BinaryCall(
            call.shape[::-1], call.dtype, _transposed(call.inputs), _transposed(call.outputs)
        )
        results = run_binary(op, call, [None if x is None else x.T for x in inputs], threads)
        return [None if result is None else result.T for result in results]
    inputs = [x if x is None or x.flags.aligned else x.copy() for x in inputs]
    planned, work, finish = _planned(op, call, *[None if x is None else x.strides for x in inputs])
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
