"""Whole-vector access to arrays whose length is not a whole number of vectors."""

from ..simd.control import for_range
from ..simd.memory import Pointer, Span, stack_buffer
from ..simd.vector import Vector, at_most


class _Stream:
    """Redirects the last, partial vector to a buffer, so one copy of the code serves all."""

    def __init__(self, span: Span, lanes: int) -> None:
        self._span = span
        self._lanes = lanes
        self._tail = stack_buffer(span.data.dtype, lanes)
        self._tail_start = span.size & -lanes

    def _at(self, start: Vector) -> Pointer:
        return (self._span.data + start).if_else(start < self._tail_start, self._tail)


class Reader(_Stream):
    """Reads past the end repeat the last element. A one-element input thus broadcasts."""

    def __init__(self, span: Span, lanes: int) -> None:
        super().__init__(span, lanes)
        with for_range(0, lanes) as lane:
            self._tail[lane] = span.data[at_most(self._tail_start + lane, span.size - 1)]

    def read(self, start: Vector) -> Vector:
        return self._at(start).load(self._lanes)


class Writer(_Stream):
    def write(self, start: Vector, vector: Vector) -> None:
        self._at(start).store(vector.splat(self._lanes))

    def flush(self) -> None:
        with for_range(self._tail_start, self._span.size) as index:
            self._span.data[index] = self._tail[index - self._tail_start]
