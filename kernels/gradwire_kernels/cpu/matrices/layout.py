"""Lays out an op's program in memory, for the driver."""

from functools import lru_cache
from typing import Any

import numpy as np

from ...linalg.ops import MatrixOp
from ...linalg.program import Step, View
from ...linalg.recording import record
from ...op import Array, Shape
from ...simd.emit import INT64, Dtype
from ...simd.memory import CACHE_LINE
from ...workspace import offsets_by_lifetime
from ..allocation import address
from ..jit import routine
from .driver import ABSOLUTE, FIRST_ARRAY, WORKSPACE, Action, Placed, take_step
from .lanes import LaneProgram
from .lapack import LapackProgram

_UNROLLED_UP_TO = 4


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
        record(op, program, cores, options)
        self.lanes, self.uses_blas, self._dtype = program.lanes, program.uses_blas, dtype
        self._tables: list[Array] = []
        self._offsets, self.group_bytes = offsets_by_lifetime(
            [step.temporaries for step in program.steps],
            lambda buffer: (
                (buffer.size * self.lanes * dtype.itemsize // CACHE_LINE + 1) * CACHE_LINE
            ),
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
        placed = [self._placed(view) for view in step.all_views]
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
