"""Records an op's program for one shape of matrices, and lays it out in memory for the driver."""

from collections import defaultdict
from functools import lru_cache
from typing import Any

import numpy as np

from ...linalg import entries
from ...linalg.ops import MatrixOp
from ...linalg.program import Buffer, Step, View, dense
from ...op import Array, Shape
from ...simd.emit import INT64, Dtype
from ...simd.memory import CACHE_LINE
from ..allocation import address
from ..jit import routine
from .driver import ABSOLUTE, FIRST_ARRAY, WORKSPACE, Action, Placed, take_step
from .lanes import LaneProgram
from .lapack import LapackProgram

_UNROLLED_UP_TO = 4


def _record(
    op: MatrixOp,
    program: LaneProgram | LapackProgram,
    cores: tuple[Shape, ...],
    options: dict[str, Any],
) -> None:
    """The arrays are the inputs and the outputs. An op that can fail has two more: a flag for
    each item, and one vector for all, which is set if any flag is.
    """
    inputs = []
    for slot, core in enumerate(cores):
        rows, columns, *_ = *core, 1, 1
        inputs.append(program.read(dense(rows, columns, slot)))
    reads = len(program.steps)
    results = op.build(program, *inputs, **options)
    outputs = results if isinstance(results, tuple) else (results,)
    if op.fault:
        with program.only_if(program.fault):
            for output in outputs:
                stored = output if output.has_contiguous_rows else output.T
                program.entrywise(entries.nan_if, stored, program.fault, into=stored)
            alarm = dense(1, 1, slot=len(cores) + len(outputs) + 1)
            program.entrywise(entries.same, program.number(1), into=alarm)
        outputs = (*outputs, program.fault)
    for slot, output in enumerate(outputs, start=len(cores)):
        program.write(output, slot)
    # Some inputs only give a shape, as c does in gemm_backward.
    used = {view.buffer for step in program.steps[reads:] for view in step.views}
    program.steps[:reads] = [step for step in program.steps[:reads] if step.views[0].buffer in used]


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
        self,
        op: MatrixOp,
        dtype: Dtype,
        cores: tuple[Shape, ...],
        options: dict[str, Any],
        in_lanes: bool,
    ) -> None:
        program = LaneProgram(dtype) if in_lanes else LapackProgram(dtype)
        _record(op, program, cores, options)
        self.lanes, self.uses_blas, self._dtype = program.lanes, program.uses_blas, dtype
        self._tables: list[Array] = []
        self._offsets, self.group_bytes = _workspace_offsets(
            program.steps, self.lanes * dtype.itemsize
        )
        self.step_count = len(program.steps)
        tiny = all(
            max(view.rows, view.columns) <= _UNROLLED_UP_TO
            for step in program.steps
            for view in step.views
        )
        self.steps = self._table(
            np.array([self._entry(step, tiny) for step in program.steps], INT64)
        )

    def _entry(self, step: Step, unrolled: bool) -> tuple[int, int]:
        placed = [self._placed(view) for view in _views(step)]
        # Guarded steps seldom run, so they are not worth a compile of their own.
        shapes = tuple(each[2:] for each in placed) if unrolled and not step.guard else None
        action = Action(
            step.routine,
            step.constants,
            len(step.views),
            bool(step.guard),
            self._dtype,
            self.lanes,
            shapes,
        )
        return routine(take_step, action), self._table(np.array(placed, INT64))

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
    op: MatrixOp,
    dtype: Dtype,
    cores: tuple[Shape, ...],
    options: tuple[tuple[str, Any], ...],
    in_lanes: bool,
) -> Layout:
    return Layout(op, dtype, cores, dict(options), in_lanes)
