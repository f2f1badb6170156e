"""The kernel that applies a formula to each row of the last axis."""

from dataclasses import dataclass

from ..formula import RowFormula
from ..simd.control import for_range
from ..simd.memory import Index, Pointer, Span
from ..simd.vector import Vector, where


@dataclass(frozen=True)
class _Row:
    data: Pointer
    size: Vector

    def __getitem__(self, index: Index) -> Vector:
        return self.data[index]

    def __setitem__(self, index: Index, value: Vector) -> None:
        self.data[index] = value


def emit_rows(formula: RowFormula, inputs: list[Span], outputs: list[Span]) -> Vector:
    """The first input holds the number of rows, and then the row length of each other array."""
    layout, *spans = *inputs, *outputs
    lengths = [layout.data[1 + position] for position in range(len(spans))]
    # An input with a single row serves them all.
    steps = [where(span.size == n, 0, n) for span, n in zip(spans, lengths, strict=True)]
    with for_range(0, layout.data[0]) as row:
        operands = zip(spans, steps, lengths, strict=True)
        formula(*(_Row(span.data + row * step, length) for span, step, length in operands))
    return row.full(0)
