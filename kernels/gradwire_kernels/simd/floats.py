"""Floating-point operations that are single instructions."""

import math

import numpy as np

from .emit import dialect
from .vector import Operand, Vector, align


def sqrt(x: Vector) -> Vector:
    return x.like(dialect().function("sqrt", x.value))


def floor(x: Vector) -> Vector:
    return x.like(dialect().function("floor", x.value))


def copysign(magnitude: Operand, sign: Vector) -> Vector:
    magnitude, sign = align(magnitude, sign)
    return sign.like(dialect().function("copysign", magnitude.value, sign.value))


def sign_bit(x: Vector) -> Vector:
    return x.view(np.dtype(f"i{x.dtype.itemsize}")) < 0


def is_nan(x: Vector) -> Vector:
    return x != x


def is_finite(x: Vector) -> Vector:
    return abs(x) < math.inf
