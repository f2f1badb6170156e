"""Transposes blocks in registers."""

from ..simd.control import for_range, when
from ..simd.lanes import lanes_below
from ..simd.memory import Pointer
from ..simd.permutations import rows_of
from ..simd.vector import Vector, at_most
from .jit import register_bytes


def transpose_blocks(
    target: Pointer,
    target_step: Vector,
    source: Pointer,
    source_step: Vector,
    rows: Vector,
    columns: Vector,
    real_rows: Vector,
    upcoming: Pointer | None = None,
) -> None:
    """Of a source of `rows` by `columns`, in which the rows past `real_rows` repeat the last.

    As many numbers are prefetched from `upcoming`. The hardware cannot follow so many rows.
    """
    width = register_bytes() // source.dtype.itemsize
    with for_range(0, rows, width) as top, for_range(0, columns, width) as left:
        across, down = lanes_below(columns - left, width), lanes_below(rows - top, width)
        block = [
            (source + (at_most(top + row, real_rows - 1) * source_step + left)).load_where(across)
            for row in range(width)
        ]
        if upcoming:
            (upcoming + (top + left) * width).prefetch(width * width)
        for column, vector in enumerate(rows_of(block)):
            with when(left + column < columns):
                (target + ((left + column) * target_step + top)).store_where(down, vector)
