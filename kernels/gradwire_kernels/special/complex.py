"""Complex numbers, whose parts are vectors or Scaled values, and their polar form."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from ..simd.floats import copysign, floor, sign_bit
from ..simd.vector import Vector, where
from .elementary import sin_cos_of_quarter_turns
from .series import polynomial


@dataclass(frozen=True, eq=False)
class Complex:
    real: Any
    imag: Any

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def squared_size(self) -> Any:
        return self.real * self.real + self.imag * self.imag

    def __add__(self, other: Complex | float) -> Complex:
        if isinstance(other, Complex):
            return Complex(self.real + other.real, self.imag + other.imag)
        return Complex(self.real + other, self.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __sub__(self, other: Complex | float) -> Complex:
        return self + -other

    def __mul__(self, other: Complex | Vector | float) -> Complex:
        if not isinstance(other, Complex):
            return Complex(self.real * other, self.imag * other)
        real = self.real * other.real - self.imag * other.imag
        return Complex(real, self.real * other.imag + self.imag * other.real)

    def __truediv__(self, other: Complex) -> Complex:
        product, size = self * other.conjugate(), other.squared_size()
        return Complex(product.real / size, product.imag / size)

    def __rtruediv__(self, other: float) -> Complex:
        factor = other / self.squared_size()
        return Complex(self.real * factor, -self.imag * factor)

    __radd__ = __add__
    __rmul__ = __mul__


# Angles are in quarter turns, in which the axes and diagonals are exact.
def angle(z: Complex) -> Vector:
    """In [-2, 2], for float64 parts."""
    across, up = abs(z.real), abs(z.imag)
    steep = up > across
    slope = where(steep, across, up) / where(steep, up, across)
    slope = where(up == 0, 0, where(up == across, 1, slope))
    past_half = slope > math.tan(math.pi / 8)
    t = where(past_half, (slope - 1) / (slope + 1), slope)
    arctangent = t * polynomial(t * t, [(-1) ** n / (2 * n + 1) * 2 / math.pi for n in range(21)])
    turns = arctangent + where(past_half, 0.5, t.full(0))
    turns = where(steep, 1 - turns, turns)
    return copysign(where(sign_bit(z.real), 2 - turns, turns), z.imag)


def unit_at(turns: Vector) -> Complex:
    turns = turns.rounded() - 4 * floor(turns * 0.25 + 0.5)
    quadrant = floor(turns + 0.5)
    sine, cosine = sin_cos_of_quarter_turns(turns - quadrant)
    odd, sign = abs(quadrant) == 1, where(abs(quadrant) == 2, -1, turns.full(1))
    real = where(odd, 0 - quadrant * sine, sign * cosine)
    return Complex(real, where(odd, quadrant * cosine, sign * sine + 0))
