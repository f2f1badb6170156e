"""Products and triangular solves, on blocks of entries that stay in registers."""

from ..simd.control import for_range
from ..simd.memory import Variable
from ..simd.teams import divisible, for_share, for_share_of_grid
from .matrix import Matrix, block


@divisible
def multiply(
    height: int, width: int, out: Matrix, left: Matrix, right: Matrix, scale: Matrix
) -> None:
    with for_share_of_grid(out.rows, out.columns, height, width) as (top, leftmost):
        rows, columns = block(top, out.rows, height), block(leftmost, out.columns, width)
        sums = [[Variable(out.number(0)) for _ in columns] for _ in rows]
        with for_range(0, left.columns) as k:
            across = [right[k, j] for j in columns]
            for i, row in zip(rows, sums, strict=True):
                factor = left[i, k]
                for total, entry in zip(row, across, strict=True):
                    total.set(factor * entry + total.get())
        factor = scale[0, 0]
        for i, row in zip(rows, sums, strict=True):
            for j, total in zip(columns, row, strict=True):
                out[i, j] = total.get() * factor


@divisible
def solve_lower(width: int, unit: bool, out: Matrix, lower: Matrix, right: Matrix) -> None:
    """out = lower**-1 right, reading only the triangle; with `unit`, not even its diagonal."""
    with for_share(out.columns, width) as leftmost, for_range(0, out.rows) as i:
        columns = block(leftmost, out.columns, width)
        remainders = [Variable(right[i, j]) for j in columns]
        with for_range(0, i) as k:
            factor = lower[i, k]
            for j, remainder in zip(columns, remainders, strict=True):
                remainder.set(remainder.get() - factor * out[k, j])
        reciprocal = out.number(1) if unit else 1 / lower[i, i]
        for j, remainder in zip(columns, remainders, strict=True):
            out[i, j] = remainder.get() * reciprocal
