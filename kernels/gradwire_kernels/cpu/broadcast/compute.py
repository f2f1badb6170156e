"""The routine that evaluates one op on a tile whose operands are all contiguous."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ...elementwise.numbers import Number, partwise
from ...elementwise.ops import BinaryOp, Evaluation
from ...elementwise.point import Rule, is_exact_case, with_exact_cases
from ...elementwise.rules import RULES
from ...elementwise.storage import load, part_dtype, store
from ...simd.control import for_vectors, when
from ...simd.emit import BOOL, INT64, Dtype
from ...simd.lanes import any_lane
from ...simd.memory import Pointer, Variable
from ...simd.vector import Vector, constant, where
from ..jit import register_bytes
from .copies import prefetch


class Stored(NamedTuple):
    """The dtypes in which the routine finds its inputs, and leaves its results."""

    operands: Dtype
    cotangents: Dtype
    results: Dtype

    def of_input(self, position: int) -> Dtype:
        return self.operands if position < 2 else self.cotangents


def compute(
    op: BinaryOp,
    stored: Stored,
    dtype: Dtype,
    addresses: Vector,
    masks_at: Vector,
    count: Vector,
) -> None:
    """`addresses` lists the inputs and then the outputs, with 0 for any that is left out.

    An input whose mask is 0 is one number, repeated for the first few elements only.
    """
    table, masks, names = Pointer.at(addresses, INT64), Pointer.at(masks_at, INT64), op.inputs
    given = {name: table[position] != 0 for position, name in enumerate(names)}
    # An omitted cotangent's terms are masked, so any readable numbers can stand in for it.
    sources = [
        (table[n], masks[n]) if n <= 2 else (where(given[name], table[n], table[2]), masks[n])
        for n, name in enumerate(names)
    ]
    targets = [table[len(names) + n] for n in range(len(op.terms(names)))]
    rule, wide, needs_care = RULES[op.name], op.is_wide(dtype), Variable(constant(False, BOOL))

    def evaluation(start: Vector, lanes: int, careful: bool = False) -> Evaluation:
        values = {
            names[n]: load(source, stored.of_input(n), start & mask, lanes)
            for n, (source, mask) in enumerate(sources)
        }
        return Evaluation(op, dtype, values, given, careful)

    def write(start: Vector, results: list[Number | None], ordinary: Vector | None = None) -> None:
        for target, result in zip(targets, results, strict=True):
            if result is not None:
                with when(target != 0):
                    if ordinary is not None:
                        before = load(target, stored.results, start, ordinary.lanes)
                        result = partwise(partial(_unless, ordinary), result, before)
                    store(target, stored.results, start, result)

    def plainly(start: Vector, lanes: int) -> None:
        streams = [(source, stored.of_input(n)) for n, (source, _) in enumerate(sources)]
        for address, kind in streams + [(target, stored.results) for target in targets]:
            prefetch(address, kind, start, lanes)
        plain = evaluation(start, lanes)
        write(start, plain.outputs())
        if wide:
            needs_care.set(needs_care.get() | any_lane(~plain.is_ordinary()))

    def mend(start: Vector, lanes: int) -> None:
        ordinary = evaluation(start, lanes).is_ordinary().splat(lanes)
        with when(any_lane(~ordinary)):
            write(start, evaluation(start, lanes, careful=True).outputs(), ordinary)

    def carefully(start: Vector, lanes: int) -> None:
        write(start, evaluation(start, lanes, careful=True).outputs())

    def generally() -> None:
        lanes = register_bytes() // (8 if wide else part_dtype(dtype).itemsize)
        if op.is_always_careful(dtype):
            for_vectors(count, lanes, carefully)
            return
        for_vectors(count, lanes * rule.registers, plainly)
        if wide:
            with when(needs_care.get()):
                for_vectors(count, lanes, mend)

    if rule.exact_cases and dtype.kind == "f" and not op.order:
        _with_shortcuts(rule, stored, sources, targets[0], count, generally)
    else:
        generally()


def _with_shortcuts(
    rule: Rule,
    stored: Stored,
    sources: list[tuple[Vector, Vector]],
    target: Vector,
    count: Vector,
    generally: Callable[[], None],
) -> None:
    """Exact cases get a pass of their own. In the general one they would crowd the registers."""

    def operands(start: Vector, lanes: int) -> list[Vector]:
        return [load(source, stored.operands, start & mask, lanes) for source, mask in sources]

    def replace(start: Vector, lanes: int) -> None:
        x, y = operands(start, lanes)
        with when(any_lane(is_exact_case(rule, y))):
            before = load(target, stored.results, start, lanes)
            store(target, stored.results, start, with_exact_cases(rule, x, y, before))

    is_one_number, is_exact = sources[1][1] == 0, is_exact_case(rule, operands(count.full(0), 1)[1])
    with when(~(is_one_number & is_exact)):
        generally()
    with when(~is_one_number | is_exact):
        for_vectors(count, register_bytes() // stored.results.itemsize, replace)


def _unless(ordinary: Vector, mended: Vector, before: Vector) -> Vector:
    return where(ordinary, before, mended.astype(before.dtype))
