"""Sums that keep what rounding drops."""

from ..simd.emit import FLOAT64
from ..simd.floats import is_finite
from ..simd.memory import Variable
from ..simd.vector import Vector, constant, fma, where


class CompensatedSum:
    """A float64 sum and its rounding error, by Knuth's two-sum."""

    def __init__(self) -> None:
        self._sum = Variable(constant(0, FLOAT64))
        self._error = Variable(constant(0, FLOAT64))

    def add(self, term: Vector) -> None:
        before = self._sum.get()
        after = before + term
        absorbed = after - before
        self._error.set(self._error.get() + ((before - (after - absorbed)) + (term - absorbed)))
        self._sum.set(after)

    def add_product(self, left: Vector, right: Vector) -> None:
        product = (left * right).rounded()
        self._error.set(self._error.get() + fma(left, right, -product))
        self.add(product)

    def minus(self, term: Vector) -> Vector:
        # An infinite sum has no rounding error, though two-sum makes it NaN.
        error = self._error.get()
        return (self._sum.get() - term) + where(is_finite(error), error, 0)
