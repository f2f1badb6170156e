"""x**y in float64, near enough to correct rounding that exact cases such as 3**2 are exact."""

import math
from fractions import Fraction
from typing import NamedTuple

from ..simd.emit import FLOAT64
from ..simd.vector import Vector, at_least, at_most, where
from .elementary import (
    LN2,
    exp_coefficients,
    exp_parts,
    ln2_parts,
    nearest_whole,
    rough_log,
    split,
)
from .series import polynomial
from .summation import two_product

LARGEST_LOG = 2.0**30  # Of a power; any more overflows just the same.


class Power(NamedTuple):
    """x**y = mantissa * 2**exponent."""

    mantissa: Vector
    exponent: Vector
    log_x: Vector


def _ordered_sum(larger: Vector, smaller: Vector) -> tuple[Vector, Vector]:
    """The rounded sum and its rounding error, by Dekker's method."""
    larger, smaller = larger.rounded(), smaller.rounded()
    total = larger + smaller
    return total, smaller - (total - larger)


def _log_and_error(x: Vector) -> tuple[Vector, Vector]:
    """The series of `log_positive`, with its first two terms in twice the precision."""
    mantissa, exponent = split(x)
    excess = mantissa - 1
    divisor, divisor_error = _ordered_sum(x.full(2), excess)
    reciprocal = 1 / divisor
    s = (excess * reciprocal).rounded()
    s_error = (excess - s * divisor - s * divisor_error) * reciprocal
    square, square_error = two_product(s, s)
    cube, cube_error = two_product(s, square)
    second, second_error = two_product(cube, 2 / 3)
    rest = square * polynomial(square, [2 / n for n in range(5, 27, 2)])
    small = cube * (rest + float(Fraction(2, 3) - Fraction(2 / 3))) + second_error
    small = (s * square_error + cube_error) * (2 / 3) + ((2 * square + 2) * s_error + small)
    head, tail = ln2_parts(FLOAT64)
    whole, whole_error = two_product(exponent, head)
    series, series_error = _ordered_sum(2 * s, second)
    total, total_error = _ordered_sum(whole, series)
    return _ordered_sum(total, exponent * tail + whole_error + (small + series_error + total_error))


def clipped_log(log: Vector) -> Vector:
    return at_least(at_most(log, LARGEST_LOG), -LARGEST_LOG)


def power(x: Vector, y: Vector) -> Power:
    """For a finite x > 0 and a finite y. The error in log x grows by y, hence its extra digits."""
    log_x, log_x_error = _log_and_error(x)
    log, log_error = two_product(y, log_x)
    log_error = where(abs(log) < LARGEST_LOG, y * log_x_error + log_error, 0)
    log = clipped_log(log)
    whole, (head, tail) = nearest_whole(log * (1 / LN2)), ln2_parts(FLOAT64)
    r, r_error = _ordered_sum(log - whole * head, log_error - whole * tail)
    leading, leading_error = _ordered_sum(x.full(1), r)
    higher = [*exp_coefficients(FLOAT64)[2:], 1 / math.factorial(len(exp_coefficients(FLOAT64)))]
    small = r * r * polynomial(r, higher) + (r_error * leading + leading_error)
    return Power(leading + small, whole, log_x)


def rough_power(x: Vector, y: Vector) -> Power:
    """As `power`, for float32 values and to two digits more than float32 has."""
    log_x = rough_log(x, tolerance=1e-11)
    return Power(*exp_parts(clipped_log(y * log_x), tolerance=1e-9), log_x)
