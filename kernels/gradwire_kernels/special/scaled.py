"""Floats with an exponent of its own, for products whose factors are in range only together."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..simd.floats import copysign, is_finite
from ..simd.vector import Vector, at_least, at_most, where
from .elementary import nearest_whole, power_of_two, split


@dataclass(frozen=True, eq=False)
class Scaled:
    """mantissa * 2**exponent. Mantissas start near 1, so a dozen products need no renormalising."""

    mantissa: Vector
    exponent: Vector

    @staticmethod
    def of(x: Vector) -> Scaled:
        ordinary = is_finite(x) & (x != 0)
        mantissa, exponent = split(abs(x))
        return Scaled(where(ordinary, copysign(mantissa, x), x), where(ordinary, exponent, 0))

    def to_float(self) -> Vector:
        most = 3 * (np.finfo(self.mantissa.dtype).maxexp - 4)
        exponent = at_least(at_most(self.exponent, most), -most)
        third = nearest_whole(exponent * (1 / 3))
        factor = power_of_two(third)
        return (self.mantissa * factor * factor * power_of_two(exponent - 2 * third)).rounded()

    def _lifted(self, other: Scaled | float) -> Scaled:
        if isinstance(other, Scaled):
            return other
        return Scaled(self.mantissa.full(other), self.mantissa.full(0))

    def __add__(self, other: Scaled | float) -> Scaled:
        terms, least = (self, self._lifted(other)), np.finfo(self.mantissa.dtype).minexp
        top = at_least(*(where(each.mantissa == 0, -math.inf, each.exponent) for each in terms))
        top = where(is_finite(top), top, 0)
        left, right = (
            each.mantissa * power_of_two(at_most(at_least(each.exponent - top, least), 0))
            for each in terms
        )
        return Scaled(left + right, top)

    def __neg__(self) -> Scaled:
        return Scaled(-self.mantissa, self.exponent)

    def __sub__(self, other: Scaled | float) -> Scaled:
        return self + -other

    def __mul__(self, other: Scaled | float) -> Scaled:
        other = self._lifted(other)
        return Scaled(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def __truediv__(self, other: Scaled) -> Scaled:
        return Scaled(self.mantissa / other.mantissa, self.exponent - other.exponent)

    def __rtruediv__(self, other: float) -> Scaled:
        return self._lifted(other) / self

    __radd__ = __add__
    __rmul__ = __mul__
