"""The last step of every gradient."""

from ..simd.vector import Vector, where


def times_ratio(value: Vector, numerator: Vector, shape: Vector) -> Vector:
    """value * numerator / shape, which is 0 at numerator = 0.

    A subnormal numerator must be multiplied last to keep its digits, but a tiny shape must
    divide it first, or the quotient overflows.
    """
    tiny = shape < 1e-100
    product = where(tiny, numerator, value) / shape * where(tiny, value, numerator)
    return where(numerator == 0, 0, product)
