"""Records an op's program for one shape of matrices, and shares out its workspace."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from ..op import Shape
from . import entries
from .ops import MatrixOp
from .program import Buffer, Program, Step, dense


def record(
    op: MatrixOp, program: Program, cores: tuple[Shape, ...], options: dict[str, Any]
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


def last_uses(steps: Sequence[Step]) -> list[list[Buffer]]:
    """For each step, the temporaries that no later one needs."""
    last = {view.buffer: n for n, step in enumerate(steps) for view in step.all_views}
    ending: list[list[Buffer]] = [[] for _ in steps]
    for buffer, position in last.items():
        if buffer.is_temporary:
            ending[position].append(buffer)
    return ending


def workspace_offsets(
    steps: Sequence[Step], room: Callable[[Buffer], int]
) -> tuple[dict[Buffer, int], int]:
    """Each temporary's offset, and the room for them all. Those that are done with are reused."""
    offsets, free, total = dict[Buffer, int](), defaultdict[int, list[int]](list), 0
    for step, finished in zip(steps, last_uses(steps), strict=True):
        for buffer in (view.buffer for view in step.all_views):
            if buffer in offsets or not buffer.is_temporary:
                continue
            if free[room(buffer)]:
                offsets[buffer] = free[room(buffer)].pop()
            else:
                offsets[buffer], total = total, total + room(buffer)
        for buffer in finished:
            free[room(buffer)].append(offsets[buffer])
    return offsets, total
