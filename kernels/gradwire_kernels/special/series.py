"""Polynomials and the exact numbers that their coefficients come from."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from math import comb

from ..simd.vector import Operand, Vector, align


@cache
def bernoulli(n: int) -> Fraction:
    """The Bernoulli number B_n, with B_1 = -1/2 (DLMF 24.5.3)."""
    if n == 0:
        return Fraction(1)
    return -sum((comb(n + 1, k) * bernoulli(k) for k in range(n)), Fraction()) / (n + 1)


def polynomial(x: Vector, coefficients: Sequence[Operand]) -> Vector:
    """Horner's rule; the constant term comes first."""
    total, _ = align(coefficients[-1], x)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total
