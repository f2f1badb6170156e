"""The digamma function psi in float64, and differences of it that do not cancel.

Each steps up by the recurrence DLMF 5.5.2 to where the expansion of psi(z + 1/2) in even powers
of 1 / z (the derivative of DLMF 5.11.8 with h = 1/2) meets the tolerance.
"""

import math

from ..simd.vector import Vector
from .elementary import log_positive
from .series import bernoulli, polynomial

ROUNDING = 1e-16


def _expansion(smallest_z: float, tolerance: float) -> list[float]:
    """The c_j of psi(z + 1/2) - log z ~ sum of c_j / z**(2 j), from j = 1."""
    coefficients: list[float] = []
    for power in range(2, int(2 * math.pi * smallest_z), 2):
        coefficient = (1 - 2.0 ** (1 - power)) * float(bernoulli(power)) / power
        if coefficients and abs(coefficient) / smallest_z**power < tolerance:
            return coefficients
        coefficients.append(coefficient)
    raise ValueError(f"the expansion cannot reach {tolerance} at z = {smallest_z}")


def _steps(tolerance: float) -> int:
    return round(-math.log10(tolerance) / 2)


def digamma_excess(reciprocal: Vector, smallest_z: float, tolerance: float = ROUNDING) -> Vector:
    """psi(z + 1/2) - log z, given 1 / z."""
    square = reciprocal * reciprocal
    return square * polynomial(square, _expansion(smallest_z, tolerance))


def _sum_of_reciprocals(terms: list[Vector]) -> Vector:
    """With one division; the product of the terms must stay in range."""
    numerator, denominator = terms[0].full(1), terms[0].rounded()
    for term in terms[1:]:
        numerator, denominator = numerator * term + denominator, (denominator * term).rounded()
    return numerator / denominator


def digamma(x: Vector, tolerance: float = ROUNDING) -> Vector:
    """psi(x) for a finite x > 0. Near its zero at 1.46 the error is absolute, not relative."""
    steps = _steps(tolerance)
    z = x + (steps + 0.5)
    reciprocal = 1 / z
    scaled = (x * reciprocal).rounded()
    stepped_over = _sum_of_reciprocals([k * reciprocal + scaled for k in range(1, steps + 1)])
    excess = digamma_excess(reciprocal, steps + 0.5, tolerance)
    return log_positive(z) + (excess - stepped_over * reciprocal) - 1 / x


def digamma_gap(a: Vector, b: Vector, tolerance: float = ROUNDING) -> tuple[Vector, Vector]:
    """(scale, rest) with psi(a + b + 1) - psi(a + 1) = log1p(b scale) + b scale rest.

    For a, b >= 0. Both parts keep their relative accuracy however small b is, and the caller
    can merge the logarithm with one of its own.
    """
    steps = _steps(tolerance)
    low = 1 / (a + (steps + 0.5))
    high = low / (b * low + 1)
    a_scaled, sum_scaled = (a * low).rounded(), a * high + b * high
    stepped_over = _sum_of_reciprocals(
        [(k * low + a_scaled) * (k * high + sum_scaled) for k in range(1, steps + 1)]
    )
    # The expansion's divided difference, by Horner's rule on the quotient polynomial.
    low_square, high_square = low * low, high * high
    *lower_terms, top = _expansion(steps + 0.5, tolerance)
    partial = divided = a.full(top)
    for coefficient in reversed(lower_terms):
        partial = partial * low_square + coefficient
        divided = divided * high_square + partial
    return low, high * (stepped_over - divided * (low + high))
