"""Runs a piecewise formula in full vectors, by sorting a tile's elements into its regimes."""

from collections.abc import Callable, Sequence

import numpy as np

from ..formula import Results, as_tuple
from ..simd.control import for_range, when
from ..simd.emit import INT64, UINT16
from ..simd.memory import Pointer, Span, Variable, stack_buffer, table
from ..simd.vector import Vector, constant, count_bits, mask_bits

TILE = 8192
_GROUP = 8

# Row m lists the set bits of the byte m. One look-up packs eight lanes on any instruction set.
_SET_BITS = np.array(
    [sorted(range(_GROUP), key=lambda lane: not mask >> lane & 1) for mask in range(1 << _GROUP)],
    dtype=UINT16,
)


class Queue:
    """The positions, within a tile, of the elements that are in one regime."""

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self.positions = stack_buffer(UINT16, TILE + max(lanes, _GROUP))
        self.length = Variable(constant(0, INT64))

    def push(self, start: Vector, mask: Vector) -> None:
        """Append start + lane for each lane in which the mask holds."""
        bits = mask_bits(mask).astype(INT64)
        for first_lane in range(0, mask.lanes, _GROUP):
            group = bits >> first_lane & (1 << _GROUP) - 1
            lanes = (table(_SET_BITS) + group * _GROUP).load(_GROUP)
            self.positions[self.length.get()] = lanes + (start + first_lane).astype(UINT16)
            self.length.set(self.length.get() + count_bits(group))

    def drain(
        self,
        compute: Callable[..., Results],
        inputs: Sequence[Span],
        outputs: Sequence[Span],
        tile: Vector,
    ) -> None:
        """Gather the queued elements, compute on full vectors, and scatter the results."""
        length = self.length.get()
        # Spare lanes compute the first element again.
        self.positions[length] = self.positions[0].splat(self._lanes)
        with for_range(0, length, self._lanes) as start:
            queued = self.positions + start
            results = compute(*(_gather(span, tile, queued, self._lanes) for span in inputs))
            for span, result in zip(outputs, as_tuple(results), strict=True):
                (span.data + tile).scatter(queued, result.splat(self._lanes))
        self.length.set(constant(0, INT64))


def _gather(span: Span, tile: Vector, positions: Pointer, lanes: int) -> Vector:
    gathered = Variable(span.data[0].splat(lanes))
    with when(span.size > 1):
        gathered.set((span.data + tile).gather(positions, lanes))
    return gathered.get()
