"""What formulas do alike to real and complex numbers, whether plain or Scaled."""

from collections.abc import Callable
from typing import Any

from ..simd.vector import Vector, where
from ..special.complex import Complex
from ..special.scaled import Scaled

# A Vector or a Scaled, or a Complex of either.
Number = Any


def partwise(function: Callable[..., Any], *numbers: Number) -> Number:
    if isinstance(numbers[0], Complex):
        return Complex(function(*(z.real for z in numbers)), function(*(z.imag for z in numbers)))
    return function(*numbers)


def parts(number: Number) -> list[Any]:
    return [number.real, number.imag] if isinstance(number, Complex) else [number]


def conjugate(number: Number) -> Number:
    return number.conjugate() if isinstance(number, Complex) else number


def only_where(mask: Vector, number: Number) -> Number:
    """Zero elsewhere, even if the number is infinite or NaN there."""

    def select(part: Vector | Scaled) -> Vector | Scaled:
        if isinstance(part, Scaled):
            return Scaled(where(mask, part.mantissa, 0), where(mask, part.exponent, 0))
        return where(mask, part, 0)

    return partwise(select, number)


def equals(number: Number, value: float) -> Vector:
    if isinstance(number, Complex):
        return (number.real == value) & (number.imag == 0)  # type: ignore[no-any-return]
    return number == value  # type: ignore[no-any-return]
