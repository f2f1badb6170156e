"""The kernel that evaluates an elementwise op, and sums some outputs over the same axes.

A block takes `width` places along the kept axes, and has THREADS / width threads sum each one.
No sum is atomic, so its bits depend on the shapes alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ..elementwise.numbers import Number, parts
from ..elementwise.ops import BinaryOp, Evaluation, evaluated
from ..elementwise.storage import load, part_dtype, store, sum_dtype
from ..simd.control import for_range, loop_while, unrolling, when
from ..simd.emit import BOOL, INT64, Dtype
from ..simd.memory import Pointer, Variable
from ..simd.vector import Vector, constant
from ..special.complex import Complex
from ..special.summation import RunningSum, limb_count
from .device import THREADS, Arguments, ThreadBlock


class Pass(NamedTuple):
    """All that the kernel's code depends on. Operands are (position in the op, dtype)."""

    op: BinaryOp
    operand_dtype: Dtype
    dtype: Dtype
    inputs: tuple[tuple[int, Dtype], ...]
    whole: tuple[tuple[int, Dtype], ...]
    summed: tuple[tuple[int, Dtype], ...]
    kept_axes: int
    summed_axes: int
    partial: bool  # Several blocks share each sum, and write a row for each of their limbs.


def _joined(components: Sequence[Vector]) -> Number:
    return Complex(*components) if len(components) == 2 else components[0]


def _converted(number: Number, dtype: Dtype) -> Number:
    components = [part.astype(part_dtype(dtype)) for part in parts(number)]
    if dtype.kind == "c" and len(components) == 1:
        components.append(components[0].full(0))
    return _joined(components)


def _evaluated(plan: Pass, loaded: dict[int, Number]) -> dict[int, Number]:
    """The outputs that are not always zero, by position."""
    op, dtype = plan.op, plan.dtype
    given = {name: constant(n in loaded, BOOL) for n, name in enumerate(op.inputs)}
    values = {
        name: _converted(loaded.get(n, constant(0, INT64)), plan.operand_dtype if n < 2 else dtype)
        for n, name in enumerate(op.inputs)
    }

    def outputs(evaluation: Evaluation) -> list[Number]:
        results = evaluation.outputs()
        return [_converted(results[n], dtype) for n in positions]

    positions = [n for n, _ in plan.whole + plan.summed]
    return dict(zip(positions, evaluated(op, dtype, values, given, outputs), strict=True))


def _moved(addresses: list[Vector], index: Vector, axes: list[list[Vector]]) -> list[Vector]:
    """Each axis is a length and then each operand's stride. The innermost comes first."""
    for number, (length, *strides) in enumerate(axes, start=1):
        along, index = (index, index) if number == len(axes) else (index % length, index / length)
        addresses = [at + along * stride for at, stride in zip(addresses, strides, strict=True)]
    return addresses


def _put(cells: list[Pointer], thread: Vector, total: RunningSum) -> None:
    for cell, limb in zip(cells, total.limbs(), strict=True):
        cell[thread] = limb


class _Task:
    def __init__(self, plan: Pass, block: ThreadBlock, task: Vector, arguments: Arguments) -> None:
        self._plan, self._block = plan, block
        self._kept, self._terms, self._splits, self._width, self._place_step, self._lane_step = (
            next(arguments) for _ in range(6)
        )
        self._strided = [next(arguments) for _ in plan.inputs + plan.whole]
        self._targets = [next(arguments) for _ in plan.summed]
        self._kept_axes, self._summed_axes = (
            [[next(arguments) for _ in range(1 + len(self._strided))] for _ in range(count)]
            for count in (plan.kept_axes, plan.summed_axes)
        )
        self._task, self._lanes = task, task.full(THREADS) / self._width
        self._split = task % self._splits

    def _evaluate(self, addresses: list[Vector]) -> dict[int, Number]:
        plan = self._plan
        reads = zip(plan.inputs, addresses, strict=False)
        results = _evaluated(plan, {n: load(at, dtype, 0, 1) for (n, dtype), at in reads})
        for (n, dtype), at in zip(plan.whole, addresses[len(plan.inputs) :], strict=True):
            store(at, dtype, 0, results[n])
        return results

    def emit_unsummed(self) -> None:
        with self._block.each_thread() as thread:
            place = self._task * THREADS + thread
            with when(place < self._kept):
                self._evaluate(_moved(self._strided, place, self._kept_axes))

    def _position(self, thread: Vector) -> tuple[Vector, Vector]:
        """The thread's place along the kept axes, and its lane among those that sum there."""
        first = self._task / self._splits * self._width
        return (
            first + thread / self._place_step % self._width,
            thread / self._lane_step % self._lanes,
        )

    def emit_summed(self) -> None:
        plan, block = self._plan, self._block
        part, wide = part_dtype(plan.dtype), part_dtype(sum_dtype(plan.dtype))
        components = 2 if plan.dtype.kind == "c" else 1
        # For each component of each output, a cell per limb and thread.
        cells = [
            [block.shared(wide, THREADS) for _ in range(limb_count(part))]
            for _ in range(len(plan.summed) * components)
        ]
        with block.each_thread() as thread:
            for limbs, total in zip(cells, self._own_sums(thread, len(cells)), strict=True):
                _put(limbs, thread, total)
        half = Variable(self._lanes >> 1)
        with loop_while(lambda: half.get() > 0):
            with block.each_thread() as thread, when(self._position(thread)[1] < half.get()):
                for limbs in cells:
                    total = RunningSum([cell[thread] for cell in limbs])
                    total.add(*[cell[thread + half.get() * self._lane_step] for cell in limbs])
                    _put(limbs, thread, total)
            half.set(half.get() >> 1)
        with block.each_thread() as thread:
            place, lane = self._position(thread)
            with when((lane == 0) & (place < self._kept)):
                sums = (RunningSum([cell[thread] for cell in limbs]) for limbs in cells)
                for (_, dtype), target in zip(plan.summed, self._targets, strict=True):
                    self._write(target, dtype, place, [next(sums) for _ in range(components)])

    def _own_sums(self, thread: Vector, count: int) -> list[RunningSum]:
        plan, (place, lane) = self._plan, self._position(thread)
        sums = [RunningSum.of_terms(part_dtype(plan.dtype)) for _ in range(count)]
        with when(place < self._kept):
            starts = _moved(self._strided, place, self._kept_axes)
            first, step = self._split * self._lanes + lane, self._splits * self._lanes
            with unrolling(True), for_range(first, self._terms, step) as term:
                results = self._evaluate(_moved(starts, term, self._summed_axes))
                terms = [part for n, _ in plan.summed for part in parts(results[n])]
                for total, value in zip(sums, terms, strict=True):
                    total.add(value)
        return sums

    def _write(self, target: Vector, dtype: Dtype, place: Vector, sums: list[RunningSum]) -> None:
        if not self._plan.partial:
            store(target, dtype, place, _joined([total.value() for total in sums]))
            return
        rows = list(zip(*[total.parts() for total in sums], strict=True))
        for limb, values in enumerate(rows):
            row = self._split * len(rows) + limb
            store(target, dtype, row * self._kept + place, _joined(values))


def emit_pass(plan: Pass, block: ThreadBlock, task: Vector, arguments: Arguments) -> None:
    work = _Task(plan, block, task, arguments)
    if plan.summed:
        work.emit_summed()
    else:
        work.emit_unsummed()
