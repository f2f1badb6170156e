"""Sums that keep what rounding drops."""

from ..simd.emit import FLOAT64
from ..simd.floats import is_finite
from ..simd.memory import Variable
from ..simd.vector import Operand, Vector, constant, fma, where


def two_sum(left: Vector, right: Vector) -> tuple[Vector, Vector]:
    """The rounded sum and its rounding error, by Knuth's method."""
    left, right = left.rounded(), right.rounded()
    total = left + right
    absorbed = total - left
    return total, (left - (total - absorbed)) + (right - absorbed)


def two_product(left: Vector, right: Operand) -> tuple[Vector, Vector]:
    product = (left * right).rounded()
    return product, fma(left, right, -product)


def corrected(total: Vector, error: Vector) -> Vector:
    """An infinite sum has no rounding error, though two_sum makes it NaN."""
    return where(is_finite(error), total + error, total)


class CompensatedSum:
    """A running float64 sum and its rounding error."""

    def __init__(self) -> None:
        self._sum = Variable(constant(0, FLOAT64))
        self._error = Variable(constant(0, FLOAT64))

    def add(self, term: Vector) -> None:
        total, error = two_sum(self._sum.get(), term)
        self._sum.set(total)
        self._error.set(self._error.get() + error)

    def add_product(self, left: Vector, right: Vector) -> None:
        product, error = two_product(left, right)
        self._error.set(self._error.get() + error)
        self.add(product)

    def minus(self, term: Vector) -> Vector:
        return corrected(self._sum.get() - term, self._error.get())
