"""Runs one call of a linear algebra op."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import threadpoolctl

from ...elementwise.ops import BinaryCall, BinaryOp, Tensor
from ...linalg.ops import MatrixCall, MatrixOp
from ...op import Array, Shape
from ...simd.emit import FLOAT64, INT64, UINT8
from ..allocation import address, allocate
from ..blocks import Extent, block_of, extents
from ..broadcast.run import run_binary
from ..crew import run_together
from ..jit import routine
from . import driver
from .layout import Layout, layout

_CHUNK_BYTES = 24 << 10  # Of arrays and temporaries, to stay in the first-level cache.
_TASK_BYTES = 64 << 10
_PIECE_ELEMENTS = 1 << 22  # The most of a broadcast input, or a gradient before its sum, to hold.
_BLAS_THREADS_FROM = 200  # The side at which threads within one matrix pay.
_blas_lock = threading.Lock()


@cache
def _blas_libraries() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def _blas_threads(count: int) -> Iterator[None]:
    """The count belongs to the whole process, so calls take turns, and each puts it back."""
    with _blas_lock:
        before = [(library, library.num_threads) for library in _blas_libraries()]
        for library, _ in before:
            library.set_num_threads(count)
        try:
            yield
        finally:
            for library, previous in before:
                library.set_num_threads(previous)


def _launch(
    program: Layout, arrays: Sequence[Array], items: int, longest: int, threads: int
) -> None:
    """Each array's first axis counts the items, or has a single one for all."""
    steps = [array.nbytes // items if len(array) == items else 0 for array in arrays]
    group_bytes = program.group_bytes + program.lanes * sum(steps) + 1
    groups = max(1, _CHUNK_BYTES // group_bytes)
    chunk = groups * program.lanes
    tasks = max(1, min(-(-items // chunk), items * group_bytes // (program.lanes * _TASK_BYTES)))
    within = program.uses_blas and longest >= _BLAS_THREADS_FROM and items < threads
    workers = 1 if within else min(threads, tasks)
    workspace_bytes = groups * program.group_bytes
    workspace = allocate((workers * workspace_bytes,), UINT8)
    places = [0, 0, address(workspace), program.group_bytes // program.lanes]
    for array, step in zip(arrays, steps, strict=True):
        places += address(array), step
    header = driver.Job(
        workers, items, chunk, tasks, program.step_count, program.steps, workspace_bytes
    )
    job = np.array(
        [*header, *places, *[0] * (2 * driver.MOST_PLACES - len(places) + workers)], INT64
    )
    with _blas_threads(threads if within else 1) if program.uses_blas else nullcontext():
        run_together(routine(driver.work), 0, job, workers, threads)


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
    """The outputs, and if any item has no answer, a flag for each item."""
    batch, dtype, items = call.batch, call.dtype, math.prod(call.batch)
    sums = [output.batch != batch for output in call.outputs]
    outputs = [
        np.zeros(output.batch + output.core, FLOAT64)
        if is_sum
        else allocate((items, *output.core), dtype)
        for output, is_sum in zip(call.outputs, sums, strict=True)
    ]
    faults = np.zeros(items if op.fault else 0, dtype)
    if items:
        cores = tuple([operand.core for operand in call.inputs])
        program = layout(op, dtype, cores, call.options)
        longest = max(max(core, default=0) for core in cores)
        largest = max(math.prod(operand.core) for operand in call.inputs + call.outputs)
        for extent in extents(batch, max(threads, _PIECE_ELEMENTS // max(largest, 1))):
            count = extent.stop - extent.start
            given = [
                block_of(x, batch, core, extent, dtype)
                for x, core in zip(inputs, cores, strict=True)
            ]
            pieces = [
                allocate((count, *operand.core), dtype)
                if is_sum
                else output[extent.start : extent.stop]
                for output, operand, is_sum in zip(outputs, call.outputs, sums, strict=True)
            ]
            _launch(
                program,
                [*given, *pieces, faults[extent.start : extent.stop]],
                count,
                longest,
                threads,
            )
            for output, piece, is_sum in zip(outputs, pieces, sums, strict=True):
                if is_sum and piece.size:
                    with np.errstate(all="ignore"):
                        _add_piece(output, piece, batch, extent, threads)
    with np.errstate(over="ignore") if any(sums) else nullcontext():
        results = [
            output.astype(dtype, copy=False).reshape(operand.batch + operand.core)
            for output, operand in zip(outputs, call.outputs, strict=True)
        ]
    return results, faults.reshape(batch) if op.fault and faults.max(initial=0) else None
