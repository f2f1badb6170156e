"""Floating-point operations that are single instructions."""

import math

from .emit import call_intrinsic
from .vector import Operand, Vector, align


def sqrt(x: Vector) -> Vector:
    return x.like(call_intrinsic("sqrt", x.value))


def floor(x: Vector) -> Vector:
    return x.like(call_intrinsic("floor", x.value))


def copysign(magnitude: Operand, sign: Vector) -> Vector:
    magnitude, sign = align(magnitude, sign)
    return sign.like(call_intrinsic("copysign", magnitude.value, sign.value))


def is_finite(x: Vector) -> Vector:
    return abs(x) < math.inf
