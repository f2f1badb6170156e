"""The kernel that applies a formula to each row of the last axis."""

from dataclasses import dataclass

from ..formula import RowFormula
from ..simd.control import for_range
from ..simd.memory import Pointer, Span
from ..simd.vector import Vector, where


@dataclass(frozen=True)
class _Row:
    data: Pointer
    start: Vector
    size: Vector
    index_mask: Vector  # Zero broadcasts a one-element input.

    def __getitem__(self, index: Vector) -> Vector:
        return self.data[(self.start + index) & self.index_mask]

    def __setitem__(self, index: Vector, value: Vector) -> None:
        self.data[self.start + index] = value


def emit_rows(formula: RowFormula, inputs: list[Span], outputs: list[Span]) -> Vector:
    """The first input holds the length of a row."""
    length, *inputs = inputs
    size = length.data[0]
    spans = [(span.data, where(span.size == 1, 0, size.full(-1))) for span in inputs + outputs]
    with for_range(0, outputs[0].size, size) as start:
        formula(*(_Row(data, start, size, mask) for data, mask in spans))
    return size.full(0)
