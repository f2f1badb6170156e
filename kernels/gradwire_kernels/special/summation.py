"""Sums that keep what rounding drops."""

from collections.abc import Sequence

from ..simd.emit import FLOAT64, INT64, Dtype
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


def limb_count(dtype: Dtype) -> int:
    return 2 if dtype == FLOAT64 else 1


class RunningSum:
    """Held in limbs: the sum, and if there are two, its rounding error."""

    start = 0

    def __init__(self, limbs: Sequence[Vector]) -> None:
        self._sum, *self._errors = map(Variable, limbs)

    @staticmethod
    def of_terms(dtype: Dtype, lanes: int = 1) -> "RunningSum":
        """From zero. Narrower numbers are summed in 64 bits, and float64 with its errors."""
        zero = constant(0, FLOAT64 if dtype.kind == "f" else INT64, lanes)
        return RunningSum([zero] * limb_count(dtype))

    def limbs(self) -> list[Vector]:
        return [limb.get() for limb in (self._sum, *self._errors)]

    def add(self, term: Vector, *term_error: Vector) -> None:
        """One term, or the limbs of another sum."""
        total = self._sum.get()
        if not self._errors:
            self._sum.set(total + term.astype(total.dtype))
            return
        total, error = two_sum(total, term.astype(total.dtype))
        self._sum.set(total)
        self._errors[0].set(sum(term_error, self._errors[0].get() + error))

    def parts(self) -> list[Vector]:
        """The limbs, as terms of a further sum."""
        total, *errors = self.limbs()
        return [total, *(where(is_finite(error), error, 0) for error in errors)]

    def value(self) -> Vector:
        return corrected(*self.limbs()) if self._errors else self._sum.get()

    def minus(self, term: Vector) -> Vector:
        return corrected(self._sum.get() - term, self._errors[0].get())
