"""Cholesky and LU factorisation."""

from collections.abc import Callable

from ..simd.control import for_range, when
from ..simd.floats import sqrt
from ..simd.memory import Variable
from ..simd.vector import Vector, where
from .matrix import Matrix, blocks, first_best, swap_rows


def cholesky(height: int, factor: Matrix, a: Matrix) -> None:
    """Reads the lower triangle. A matrix that is not definite gets a diagonal that is not > 0."""
    with for_range(0, a.rows) as j:
        with blocks(j, a.rows, height) as rows:
            remainders = [Variable(a[i, j]) for i in rows]
            with for_range(0, j) as k:
                above = factor[j, k]
                for i, remainder in zip(rows, remainders, strict=True):
                    remainder.set(remainder.get() - factor[i, k] * above)
            for i, remainder in zip(rows, remainders, strict=True):
                factor[i, j] = remainder.get()
        factor[j, j] = pivot = sqrt(factor[j, j])
        with for_range(j + 1, a.rows) as i:
            factor[i, j], factor[j, i] = factor[i, j] / pivot, a.number(0)


def lu(complete: bool, a: Matrix, row_order: Matrix, column_order: Matrix, sign: Matrix) -> None:
    """In place, with partial or `complete` pivoting.

    Row i and column j of L U are row row_order[i] and column column_order[j] of the input. The
    sign is that of the two permutations.
    """
    n, parity = a.rows, Variable(a.number(1))
    for order in (row_order, column_order):
        order.fill(lambda i, _: a.number(i))

    def exchange(k: Vector, choice: Vector, *matrices: Matrix) -> None:
        swap_rows(k, choice, *matrices)
        parity.set(where(choice == a.number(k), parity.get(), -parity.get()))

    with for_range(0, n) as k:

        def largest_in(column: Vector) -> tuple[Vector, Vector]:
            return first_best(k, n, lambda i: abs(a[i, column]))

        if complete:
            exchange(k, first_best(k, n, lambda j: largest_in(j)[0])[1], a.T, column_order)
        exchange(k, largest_in(k)[1], a, row_order)
        pivot = where(a[k, k] == 0, 1, a[k, k])
        with blocks(k + 1, n, 2) as rows:
            multipliers = [a[i, k] / pivot for i in rows]
            with for_range(k + 1, n) as j:
                # Not fused, so that more singular matrices end in an exact zero.
                updated = [
                    a[i, j] - (m * a[k, j]).rounded()
                    for i, m in zip(rows, multipliers, strict=True)
                ]
                for i, entry in zip(rows, updated, strict=True):
                    a[i, j] = entry
            for i, multiplier in zip(rows, multipliers, strict=True):
                a[i, k] = multiplier
    sign[0, 0] = parity.get()


def order_from_swaps(partner: Callable[[Vector], Vector], order: Matrix, sign: Matrix) -> None:
    """LAPACK's pivots, where row i was exchanged with row partner(i), as `lu` gives them."""
    order.fill(lambda i, _: order.number(i))
    parity = Variable(order.number(1))
    with for_range(0, order.rows) as i:
        other = partner(i)
        with when(other != i):
            order[i, 0], order[other, 0] = order[other, 0], order[i, 0]
            parity.set(-parity.get())
    sign[0, 0] = parity.get()
