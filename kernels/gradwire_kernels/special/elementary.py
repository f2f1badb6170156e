"""log, exp, sin and cos in float32 and float64, to about two units in the last place."""

import math
from decimal import Decimal
from itertools import count, takewhile

import numpy as np

from ..simd.control import where_rare
from ..simd.emit import INT32, Dtype
from ..simd.vector import Vector, at_least, at_most, constant, where
from .series import polynomial

LN2 = math.log(2)


def _integer_dtype(x: Vector) -> Dtype:
    return np.dtype(f"i{x.dtype.itemsize}")


def _split_normal(x: Vector) -> tuple[Vector, Vector]:
    fraction_bits = np.finfo(x.dtype).nmant
    bits = x.view(_integer_dtype(x))
    exponent = (bits - constant(math.sqrt(0.5), x.dtype).view(bits.dtype)) >> fraction_bits
    mantissa = (bits - (exponent << fraction_bits)).view(x.dtype)
    # Only AVX-512 converts 64-bit integers in one instruction.
    return mantissa, exponent.astype(INT32).astype(x.dtype)


def split(x: Vector) -> tuple[Vector, Vector]:
    """(m, k) with x = m 2**k and m in [sqrt(1/2), sqrt(2)), for a finite x > 0."""
    info = np.finfo(x.dtype)
    subnormal = x < float(info.smallest_normal)
    mantissa, exponent = _split_normal(where(subnormal, x * 2.0**info.nmant, x))
    return mantissa, where(subnormal, exponent - info.nmant, exponent)


def _log_of_split(
    mantissa: Vector, exponent: Vector, minus_one: Vector | None, tolerance: float = 0
) -> Vector:
    """log m = 2 atanh((m - 1) / (m + 1)), by its Taylor series (DLMF 4.6.4)."""
    excess = mantissa - 1
    if minus_one is not None:
        excess = where(exponent == 0, minus_one, excess)
    ratio = excess / (excess + 2)
    largest_square = (3 - 2 * math.sqrt(2)) ** 2
    negligible = tolerance or float(np.finfo(mantissa.dtype).eps) / 4
    powers = takewhile(lambda n: largest_square**n / (2 * n + 1) > negligible, count(1))
    square = ratio * ratio
    tail = square * polynomial(square, [2 / (2 * n + 1) for n in powers])
    # 2 ratio = excess - ratio excess, which keeps the division's rounding out of the first term.
    return exponent * LN2 + (excess - ratio * (excess - tail))


def log_positive(x: Vector, minus_one: Vector | None = None) -> Vector:
    """log x for a finite x > 0. Pass x - 1 too where it is known better than x is."""
    return _log_of_split(*split(x), minus_one)


def rough_log(x: Vector, tolerance: float) -> Vector:
    """log x to this relative error, for a positive x that is not subnormal."""
    return _log_of_split(*_split_normal(x), None, tolerance)


def log_product(x: Vector, y: Vector, minus_one: Vector | None = None) -> Vector:
    """`log_positive(x * y)`, also where the product would overflow or underflow."""
    (x_mantissa, x_exponent), (y_mantissa, y_exponent) = split(x), split(y)
    mantissa, carry = _split_normal(x_mantissa * y_mantissa)
    return _log_of_split(mantissa, x_exponent + y_exponent + carry, minus_one)


def log1p(x: Vector) -> Vector:
    """log(1 + x) for a finite x > -1."""
    x = x.rounded()
    return log_positive(x + 1, x)


def log1p_remainder(x: Vector, order: int) -> Vector:
    """log1p(x) less its Taylor terms below x**order, over x**order. Nothing cancels at 0."""
    x, small = x.rounded(), 1 / 16
    terms = math.ceil(math.log(np.finfo(x.dtype).eps, small))
    taylor = [(-1) ** (n + 1) / n for n in range(1, order + terms)]

    def direct() -> Vector:
        leading = x * polynomial(x, taylor[: order - 1])
        return (log1p(x) - leading) / math.prod([x] * (order - 1), start=x)

    return where_rare(abs(x) > small, direct, polynomial(x, taylor[order - 1 :]))


def sin_cos_of_quarter_turns(turns: Vector) -> tuple[Vector, Vector]:
    """The sine and cosine of turns pi / 2, for |turns| <= 1/2."""
    negligible = float(np.finfo(turns.dtype).eps) / 4
    powers = takewhile(lambda n: (math.pi / 4) ** n / math.factorial(n) > negligible, count())
    taylor = [(-1) ** (n // 2) * (math.pi / 2) ** n / math.factorial(n) for n in powers]
    square = turns * turns
    return (turns * polynomial(square, taylor[1::2])).rounded(), polynomial(square, taylor[::2])


def _shifter(dtype: Dtype) -> float:
    """Adding this rounds to a whole number, which is then in the low bits of the sum."""
    return float(1.5 * 2.0 ** np.finfo(dtype).nmant)


def nearest_whole(x: Vector) -> Vector:
    """For |x| far below 1 / eps."""
    return (x + _shifter(x.dtype)) - _shifter(x.dtype)


def power_of_two(whole: Vector) -> Vector:
    """For a whole number within the exponents of normal numbers."""
    info = np.finfo(whole.dtype)
    biased = whole + (_shifter(whole.dtype) + (info.maxexp - 1))
    return (biased.view(_integer_dtype(whole)) << info.nmant).view(whole.dtype)


def ln2_parts(dtype: Dtype) -> tuple[float, float]:
    head = float(dtype.type(LN2))
    return head, float(Decimal(2).ln() - Decimal(head))


def exp_coefficients(dtype: Dtype, tolerance: float = 0) -> list[float]:
    """Enough of the Taylor series for |x| <= log(2) / 2."""
    negligible = tolerance or float(np.finfo(dtype).eps) / 8
    powers = takewhile(lambda n: (LN2 / 2) ** n / math.factorial(n) > negligible, count())
    return [1 / math.factorial(n) for n in powers]


def exp_parts(x: Vector, tolerance: float = 0) -> tuple[Vector, Vector]:
    """(m, k) with exp(x) = m 2**k, for |x| far below 1 / eps."""
    whole, (head, tail) = nearest_whole(x * (1 / LN2)), ln2_parts(x.dtype)
    return polynomial(x - whole * head - whole * tail, exp_coefficients(x.dtype, tolerance)), whole


def exp(x: Vector) -> Vector:
    info = np.finfo(x.dtype)
    x = at_least(at_most(x, (info.maxexp + 1) * LN2), (info.minexp - info.nmant - 2) * LN2)
    mantissa, whole = exp_parts(x)
    # Two factors reach the subnormals and infinity, which one exponent field cannot.
    half = nearest_whole(whole * 0.5)
    return (mantissa * power_of_two(half) * power_of_two(whole - half)).rounded()
