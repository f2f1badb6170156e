"""Which Philox counter and key each random number comes from.

The key is a hash of the seed, the op and its dtype. Three words of the counter hold a 96-bit
position, and the fourth a tag that tells apart the numbers that one element needs.
"""

from __future__ import annotations

import hashlib
import itertools
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..simd.emit import UINT32, UINT64
from ..simd.memory import Pointer
from ..simd.vector import Vector
from .philox import LOW_WORD, Words, philox

_TAGS_PER_ATTEMPT = 256
_SPARE_SHIFT = 28


def stream_state(name: str, seed: int, position: int) -> NDArray[Any]:
    """What a kernel needs to know of a stream and of its first element's position there."""
    key = hashlib.blake2b(f"{name} {seed}".encode(), digest_size=8).digest()
    return np.frombuffer(key + struct.pack("<QQ", position % 2**64, position >> 64), "<u8")


@dataclass(frozen=True)
class Counter:
    key: Vector
    low: Vector
    high: Vector
    tag: Vector

    @staticmethod
    def load(state: Pointer) -> Counter:
        return Counter(state[0], state[1], state[2], state[0].full(0))

    def __add__(self, steps: Vector) -> Counter:
        low = self.low + steps.astype(UINT64)
        return replace(self, low=low, high=self.high + (low < self.low).astype(UINT64))

    def shared_by(self, count: int) -> Counter:
        """The counter that `count` neighbours, a power of two above 1, draw from together."""
        shift = count.bit_length() - 1
        return replace(
            self, low=self.low >> shift | self.high << 64 - shift, high=self.high >> shift
        )

    def tagged(self, attempt: Vector | int, draw: int) -> Counter:
        return replace(self, tag=self.tag.full(draw) + attempt * _TAGS_PER_ATTEMPT)

    def _output(self) -> Words:
        return philox((self.low, self.low >> 32, self.high, self.tag), (self.key, self.key >> 32))

    def words(self) -> list[Vector]:
        return [word.astype(UINT32) for word in self._output()]

    def longs(self) -> list[Vector]:
        w0, w1, w2, w3 = self._output()
        return [w0 & LOW_WORD | w1 << 32, w2 & LOW_WORD | w3 << 32]

    def spare(self, number: int) -> Counter:
        """More bits for one of this counter's numbers, in the rare case that it needs them."""
        return replace(self, tag=self.tag | (number + 1) << _SPARE_SHIFT)


# The two or four independent numbers that one counter gives.
Source = Callable[[Counter], list[Vector]]


class Random:
    """A formula's random numbers on one attempt, from each element's own counter."""

    def __init__(self, position: Counter, attempt: Vector | int) -> None:
        self._counters = (position.tagged(attempt, draw) for draw in itertools.count())
        self._unused: dict[Source, Iterator[Vector]] = {}

    def draw(self, source: Source) -> Vector:
        """The next number from the source. Not for use inside a loop or a branch."""
        if (number := next(self._unused.get(source, iter(())), None)) is None:
            self._unused[source] = iter(source(next(self._counters)))
            number = next(self._unused[source])
        return number

    def spare_long(self) -> Vector:
        """64 fresh bits, at a whole counter's cost but only where the code is reached."""
        return next(self._counters).longs()[0]


class SharedRandom(Random):
    """A first attempt, on which neighbours share each counter's numbers and waste none.

    `fetch(n, source)` gives each element its number for the formula's nth draw: element i takes
    number i % count of `shared_counter(...) + i // count`.
    """

    def __init__(self, position: Counter, fetch: Callable[[int, Source], Vector]) -> None:
        super().__init__(position, attempt=1)
        self._fetch = fetch
        self._draws = itertools.count()

    def draw(self, source: Source) -> Vector:
        return self._fetch(next(self._draws), source)


FIRST_UNSHARED_ATTEMPT = 2


def shared_counter(position: Counter, draw: int, count: int) -> Counter:
    return position.shared_by(count).tagged(0, draw)
