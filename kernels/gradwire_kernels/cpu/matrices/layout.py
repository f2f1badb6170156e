"""Records an op's program for one shape of matrices, and lays it out in memory for the driver."""

from collections import defaultdict
from functools import lru_cache
from typing import Any

import numpy as np

from ...linalg import entries
from ...linalg.ops import MatrixOp
from ...linalg.program import Buffer, Step, View
from ...op import Array, Shape
from ...simd.emit import INT64, Dtype
from ...simd.memory import CACHE_LINE
from ..allocation import address
from ..jit import routine
from .driver import ABSOLUTE, FIRST_ARRAY, WORKSPACE, Placed, take_step
from .lanes import LaneProgram
from .lapack import LapackProgram


def _record(
    op: MatrixOp, dtype: Dtype, cores: tuple[Shape, ...], options: dict[str, Any]
) -> LaneProgram | LapackProgram:
    """The arrays are the inputs, the outputs, and then the flags of items with no answer."""
    longest = max(length for core in cores for length in (*core, 0))
    program = LaneProgram(dtype) if longest <= op.lanes_up_to else LapackProgram(dtype)
    inputs = []
    for slot, core in enumerate(cores):
        rows, columns, *_ = *core, 1, 1
        inputs.append(program.read(View(Buffer(rows * columns, slot), rows, columns, columns)))
    results = op.build(program, *inputs, **options)
    outputs = results if isinstance(results, tuple) else (results,)
    if op.fault:
        with program.only_if(program.fault):
            for output in outputs:
                stored = output.T if output.T.is_row_major else output
                program.entrywise(entries.nan_if, stored, program.fault, into=stored)
            program.write(program.copy(program.fault), len(cores) + len(outputs))
    for slot, output in enumerate(outputs, start=len(cores)):
        program.write(output, slot)
    return program


def _views(step: Step) -> list[View]:
    return [*step.views, step.guard] if step.guard else list(step.views)


def _workspace_offsets(steps: list[Step], entry_bytes: int) -> tuple[dict[Buffer, int], int]:
    """Each temporary's offset, and their total bytes. Those that are done with are reused."""
    last_use = {view.buffer: step for step in steps for view in _views(step)}
    offsets, free, total = dict[Buffer, int](), defaultdict[int, list[int]](list), 0
    for step in steps:
        buffers = dict.fromkeys(view.buffer for view in _views(step))
        temporaries = [each for each in buffers if each.slot is None and each.constant is None]
        for buffer in temporaries:
            if buffer not in offsets and free[buffer.size]:
                offsets[buffer] = free[buffer.size].pop()
            elif buffer not in offsets:
                offsets[buffer] = total
                total += (buffer.size * entry_bytes // CACHE_LINE + 1) * CACHE_LINE
        for buffer in temporaries:
            if last_use[buffer] is step:
                free[buffer.size].append(offsets[buffer])
    return offsets, total


class Layout:
    def __init__(
        self, op: MatrixOp, dtype: Dtype, cores: tuple[Shape, ...], options: dict[str, Any]
    ) -> None:
        program = _record(op, dtype, cores, options)
        self.lanes, self.uses_blas, self._dtype = program.lanes, program.uses_blas, dtype
        self._tables: list[Array] = []
        self._offsets, self.group_bytes = _workspace_offsets(
            program.steps, self.lanes * dtype.itemsize
        )
        self.step_count = len(program.steps)
        rows = [
            (
                routine(
                    take_step,
                    step.routine,
                    step.constants,
                    len(step.views),
                    step.guard is not None,
                    dtype,
                    self.lanes,
                ),
                self._table(np.array([self._placed(view) for view in _views(step)], INT64)),
            )
            for step in program.steps
        ]
        self.steps = self._table(np.array(rows, INT64))

    def _table(self, values: Array) -> int:
        self._tables.append(values)
        return address(values)

    def _placed(self, view: View) -> Placed[int]:
        buffer, lanes = view.buffer, self.lanes
        if buffer.constant is not None:
            kind = None if isinstance(buffer.constant, np.generic) else self._dtype
            with np.errstate(over="ignore"):
                place, start = ABSOLUTE, self._table(np.full(lanes, buffer.constant, kind))
        elif buffer.slot is None:
            place, start = WORKSPACE, self._offsets[buffer]
        else:
            place, start = FIRST_ARRAY + buffer.slot, 0
        offset = start + view.offset * lanes * self._dtype.itemsize
        return Placed(
            place, offset, view.rows, view.columns, view.row_step * lanes, view.column_step * lanes
        )


@lru_cache(maxsize=512)
def layout(
    op: MatrixOp, dtype: Dtype, cores: tuple[Shape, ...], options: tuple[tuple[str, Any], ...]
) -> Layout:
    return Layout(op, dtype, cores, dict(options))
