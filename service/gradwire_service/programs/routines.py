"""A linear algebra op as steps on an item in each lane, with no move of its operands."""

from collections.abc import Mapping, Sequence
from typing import Any

import gradwire_kernels as kernels
from gradwire.dtypes import Dtype
from gradwire.shapes import Shape
from gradwire_kernels.cpu.matrices.lanes import LaneProgram
from gradwire_kernels.linalg.program import Buffer, View
from gradwire_kernels.programs.steps import MatrixOperand, Routine, Slot, Step

from .memory import Ref


def as_routines(
    op: kernels.MatrixOp,
    dtype: Dtype,
    inputs: Sequence[Ref],
    options: Mapping[str, Any],
    shapes: Sequence[Shape],
) -> tuple[list[Step], list[Ref], Ref | None]:
    """The steps, the outputs, and if the op can fail, the flag that says it has."""
    program, slots, views = LaneProgram(dtype), dict[Buffer, Slot](), []
    for ref in inputs:
        assert ref.slot
        slots[buffer := Buffer(ref.slot.size)] = ref.slot
        rows, columns, *_ = *ref.shape, 1, 1
        row_step, column_step, *_ = *ref.strides, 1, 1
        views.append(View(buffer, rows, columns, row_step, column_step, ref.offset))
    results = op.build(program, *views, **options)

    def slot_of(view: View) -> Slot:
        return slots.setdefault(view.buffer, Slot(view.buffer.size, dtype, varies=True))

    def ref_of(view: View, shape: Shape) -> Ref:
        return Ref(
            slot_of(view), shape, (view.row_step, view.column_step)[: len(shape)], view.offset
        )

    outputs = list(map(ref_of, results if isinstance(results, tuple) else [results], shapes))
    fault, steps = ref_of(program.fault, ()) if op.fault else None, []
    for step in program.steps:
        used = list(dict.fromkeys(slot_of(x) for x in step.all_views if x.buffer.constant is None))
        operands = tuple(
            MatrixOperand(
                used.index(slot_of(x)), x.offset, x.rows, x.columns, x.row_step, x.column_step
            )
            if x.buffer.constant is None
            else MatrixOperand(None, 0, x.rows, x.columns, 0, 0, repr(float(x.buffer.constant)))
            for x in step.all_views
        )
        steps.append(Step(Routine(*step[:2], dtype, operands, bool(step.guard)), used))
    return steps, outputs, fault
