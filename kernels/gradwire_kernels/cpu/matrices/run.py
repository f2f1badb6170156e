"""Runs one call of a linear algebra op."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, lru_cache
from typing import Any

import numpy as np
import threadpoolctl

from ...elementwise.ops import BinaryCall, BinaryOp, Tensor
from ...linalg.ops import MatrixCall, MatrixOp
from ...op import Array, Shape
from ...simd.emit import FLOAT64, INT64, UINT8
from ...simd.memory import CACHE_LINE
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
_ALWAYS_IN_LANES_UP_TO = 12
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


class _Launch:
    """What is the same whenever a program runs on this many items."""

    def __init__(
        self, program: Layout, items: int, item_bytes: int, longest: int, threads: int
    ) -> None:
        group_bytes = program.group_bytes + program.lanes * item_bytes + 1
        groups = max(1, _CHUNK_BYTES // group_bytes)
        chunk = groups * program.lanes
        tasks = max(
            1, min(-(-items // chunk), items * group_bytes // (program.lanes * _TASK_BYTES))
        )
        within = (
            program.uses_blas
            and longest >= _BLAS_THREADS_FROM
            and items < 2 * threads
            and items % threads
        )
        self._program, self._items, self._threads = program, items, threads
        self._workers = 1 if within else min(threads, tasks)
        self._blas_threads = threads if within else 1
        workspace_bytes = groups * program.group_bytes
        self._workspace_shape = (self._workers * workspace_bytes + CACHE_LINE,)
        self._header = driver.Job(
            self._workers, items, chunk, tasks, program.step_count, program.steps, workspace_bytes
        )
        self._work = routine(driver.work)

    def __call__(self, arrays: Sequence[Array]) -> None:
        """Each array's first axis counts the items, or has a single one for all."""
        workspace, program = allocate(self._workspace_shape, UINT8), self._program
        places = [
            0,
            0,
            -(-address(workspace) // CACHE_LINE) * CACHE_LINE,
            program.group_bytes // program.lanes,
        ]
        for array in arrays:
            places += (
                address(array),
                array.nbytes // self._items if len(array) == self._items else 0,
            )
        job = np.zeros(len(self._header) + 2 * driver.MOST_PLACES + self._workers, INT64)
        job[: len(self._header) + len(places)] = *self._header, *places
        with _blas_threads(self._blas_threads) if program.uses_blas else nullcontext():
            run_together(self._work, 0, job, self._workers, self._threads)


@lru_cache(maxsize=512)
def _pieces(op: MatrixOp, call: MatrixCall, threads: int) -> list[tuple[Extent, _Launch]]:
    cores = tuple(operand.core for operand in call.inputs)
    longest = max(max(core, default=0) for core in cores)
    sizes = [math.prod(operand.core) for operand in call.inputs + call.outputs]
    # Lanes that are mostly empty are slower than LAPACK, unless the matrices are small anyway.
    filled = 2 * math.prod(call.batch) >= longest or longest <= _ALWAYS_IN_LANES_UP_TO
    program = layout(op, call.dtype, cores, call.options, filled and longest <= op.lanes_up_to)
    launch = cache(
        lambda items: _Launch(program, items, sum(sizes) * call.dtype.itemsize, longest, threads)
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
    faults, alarm = allocate((items if op.fault else 0,), dtype), np.zeros((1, 16), dtype)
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
