"""Forward-mode differentiation, so that a series or fraction is written without its derivative."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..simd.control import count_down
from ..simd.vector import Operand, Vector


@dataclass(frozen=True, eq=False)
class Dual:
    """A value and its derivative. Plain vectors and numbers count as constants."""

    value: Vector
    slope: Vector

    @staticmethod
    def variable(value: Vector) -> Dual:
        return Dual(value, value.full(1))

    @staticmethod
    def constant(value: Vector) -> Dual:
        return Dual(value, value.full(0))

    def __add__(self, other: Dual | Operand) -> Dual:
        if isinstance(other, Dual):
            return Dual(self.value + other.value, self.slope + other.slope)
        return Dual(self.value + other, self.slope)

    def __neg__(self) -> Dual:
        return Dual(-self.value, -self.slope)

    def __sub__(self, other: Dual | Operand) -> Dual:
        return self + -other

    def __rsub__(self, other: Operand) -> Dual:
        return -self + other

    def __mul__(self, other: Dual | Operand) -> Dual:
        if isinstance(other, Dual):
            slope = self.slope * other.value + self.value * other.slope
            return Dual(self.value * other.value, slope)
        return Dual(self.value * other, self.slope * other)

    def __truediv__(self, other: Dual) -> Dual:
        reciprocal = 1 / other.value
        quotient = self.value * reciprocal
        return Dual(quotient, (-quotient * other.slope + self.slope) * reciprocal)

    __radd__ = __add__
    __rmul__ = __mul__


def count_down_duals(
    count: int, state: tuple[Dual, ...], step: Callable[..., tuple[Dual, ...]]
) -> tuple[Dual, ...]:
    """`count_down` for a state of duals."""

    def split(duals: tuple[Dual, ...]) -> tuple[Vector, ...]:
        return tuple(part for dual in duals for part in (dual.value, dual.slope))

    def join(parts: tuple[Vector, ...]) -> tuple[Dual, ...]:
        return tuple(map(Dual, parts[::2], parts[1::2]))

    return join(count_down(count, split(state), lambda n, *parts: split(step(n, *join(parts)))))
