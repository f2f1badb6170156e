"""Makes a tile's first-attempt random numbers in bulk, ahead of the formula that uses them."""

from collections.abc import Callable

from ..simd.emit import INT64, UINT64, Dtype
from ..simd.lanes import interleave, lane_numbers
from ..simd.memory import Pointer
from ..simd.teams import for_share
from ..simd.vector import Vector
from .streams import Counter, Source, shared_counter


class Variates:
    """The numbers for one of a formula's draws."""

    def __init__(
        self,
        source: Source,
        draw: int,
        first: Counter,
        tile: int,
        lanes: int,
        buffer: Callable[[Dtype, int], Pointer],
    ) -> None:
        trial = source(first)
        self._source, self._draw, self._first, self._lanes = source, draw, first, lanes
        self._per_counter = len(trial)
        self._buffer = buffer(trial[0].dtype, tile + 2 * self._per_counter * lanes)
        # A tile may start part of the way through a counter's numbers.
        self._skipped = (first.low & self._per_counter - 1).astype(INT64)

    def fill(self, tile: Vector, count: Vector) -> None:
        counters = shared_counter(self._first + tile, self._draw, self._per_counter)
        with for_share(count + self._skipped, self._per_counter * self._lanes) as slot:
            done = (slot >> self._per_counter.bit_length() - 1).astype(UINT64)
            numbers = self._source(counters + (lane_numbers(UINT64, self._lanes) + done))
            if self._lanes > 1:
                numbers = [interleave(numbers)]
            for place, number in enumerate(numbers):
                self._buffer[slot + place] = number

    def read(self, position: Vector, lanes: int) -> Vector:
        return (self._buffer + (self._skipped + position)).load(lanes)
