"""Lists of a tile's elements, so that those in one regime can be run in full vectors."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..simd.control import for_range
from ..simd.emit import INT64, UINT16
from ..simd.lanes import count_bits, mask_bits
from ..simd.memory import Pointer, Variable, stack_buffer, table
from ..simd.vector import Vector, constant

_GROUP = 8

# Row m lists the set bits of the byte m. One look-up packs eight lanes on any instruction set.
_SET_BITS = np.array(
    [sorted(range(_GROUP), key=lambda lane: not mask >> lane & 1) for mask in range(1 << _GROUP)],
    dtype=UINT16,
)


class Queue:
    def __init__(self, capacity: int, lanes: int) -> None:
        self._lanes = lanes
        self._positions = stack_buffer(UINT16, capacity + max(lanes, _GROUP))
        self._length = Variable(constant(0, INT64))

    @property
    def length(self) -> Vector:
        return self._length.get()

    def clear(self) -> None:
        self._length.set(constant(0, INT64))

    def push(self, start: Vector, mask: Vector) -> None:
        """Append start + lane for each lane in which the mask holds."""
        bits = mask_bits(mask)
        for first_lane in range(0, mask.lanes, _GROUP):
            group = bits >> first_lane & (1 << _GROUP) - 1
            lanes = (table(_SET_BITS) + group * _GROUP).load(_GROUP)
            self._positions[self.length] = lanes + (start + first_lane).astype(UINT16)
            self._length.set(self.length + count_bits(group))

    @contextmanager
    def vectors(self) -> Iterator[tuple[Vector, Pointer]]:
        """A loop over the queue, giving each vector's first slot and its positions.

        Spare lanes of the last vector repeat the first position.
        """
        self._positions[self.length] = self._positions[0].splat(self._lanes)
        with for_range(0, self.length, self._lanes) as slot:
            yield slot, self._positions + slot

    def keep(self, slots: "Queue") -> None:
        """Drop every entry but those in the given slots."""
        with for_range(0, slots.length) as kept:
            self._positions[kept] = self._positions[slots._positions[kept]]
        self._length.set(slots.length)
