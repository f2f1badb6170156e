"""Floored division: the remainder has the sign of y, and the quotient is the one that gives it."""

from functools import cached_property

from ..simd.control import where_rare
from ..simd.floats import copysign, floor, is_finite
from ..simd.formats import FORMATS
from ..simd.vector import Vector, fma, where
from .point import Point


def _floored(truncated: Vector, remainder: Vector, y: Vector) -> tuple[Vector, Vector]:
    steps_down = (remainder != 0) & ((remainder < 0) ^ (y < 0))
    return where(steps_down, truncated - 1, truncated), where(steps_down, remainder + y, remainder)


def _of_integers(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    # The instruction traps on 0, which callers refuse, and on the least integer over -1.
    divisor = where((y == 0) | (y == -1), 1, y)
    return _floored(where(y == -1, -x, x / divisor), x % divisor, y)


def _by_long_division(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    remainder = x % y
    quotient, remainder = _floored((x - remainder) / y, remainder, y)
    whole = floor(quotient)
    return where(y == 0, x / y, where(quotient - whole > 0.5, whole + 1, whole)), remainder


def _of_floats(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """x / y may round up to a whole number, which the sign of the exact remainder shows."""
    guess = floor(x / y)
    quotient, _ = _floored(guess, fma(-guess, y, x), y)
    hard = ~((abs(guess) < 2.0 ** (FORMATS[x.dtype].digits - 2)) & is_finite(y))
    remainder = where_rare(hard, lambda: _by_long_division(x, y)[1], fma(-quotient, y, x))
    return where_rare(hard, lambda: _by_long_division(x, y)[0], quotient), copysign(remainder, y)


class RemainderPoint(Point):
    @cached_property
    def division(self) -> tuple[Vector, Vector]:
        """The quotient and the remainder."""
        return (_of_floats if self.x.dtype.kind == "f" else _of_integers)(self.x, self.y)
