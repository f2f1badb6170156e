"""Transposition in registers, which is also how matrices get into lanes and out of them."""

from ...linalg.matrix import Matrix
from ...simd.control import for_range, when
from ...simd.lanes import lanes_below, zipped
from ...simd.memory import Pointer
from ...simd.vector import Vector, at_most, where
from ..jit import register_bytes


def _transpose(
    target: Pointer,
    target_step: Vector,
    source: Pointer,
    source_step: Vector,
    rows: Vector,
    columns: Vector,
    real_rows: Vector,
) -> None:
    """Of a source of `rows` by `columns`, in which the rows past `real_rows` repeat the last."""
    width = register_bytes() // source.dtype.itemsize
    with for_range(0, rows, width) as top, for_range(0, columns, width) as left:
        across, down = lanes_below(columns - left, width), lanes_below(rows - top, width)
        block = [
            (source + (at_most(top + row, real_rows - 1) * source_step + left)).load_where(across)
            for row in range(width)
        ]
        for _ in range(width.bit_length() - 1):
            pairs = zip(block[: width // 2], block[width // 2 :], strict=True)
            block = [half for pair in pairs for half in zipped(*pair)]
        for column, vector in enumerate(block):
            with when(left + column < columns):
                (target + ((left + column) * target_step + top)).store_where(down, vector)


def transpose(target: Matrix, source: Matrix) -> None:
    """Both have contiguous rows."""
    _transpose(
        target.data,
        target.row_step,
        source.data,
        source.row_step,
        source.rows,
        source.columns,
        source.rows,
    )


def _stretches(group: Matrix) -> tuple[Vector, Vector]:
    """The number and length of the contiguous stretches of entries: one, or one for each row."""
    padded = group.row_step > group.columns * group.lanes
    return where(padded, group.rows, 1), where(padded, group.columns, group.rows * group.columns)


def into_lanes(group: Matrix, array: Matrix, item_step: Vector, items: Vector) -> None:
    (count, length), lanes = _stretches(group), items.full(group.lanes)
    # Single numbers are in lanes already.
    direct = (item_step == 1) & (items == lanes) & (length == 1)
    with when(direct):
        group[0, 0] = array.data.load(group.lanes)
    with when(~direct), for_range(0, count) as row:
        _transpose(
            group.at(row, 0), lanes, array.data + row * length, item_step, lanes, length, items
        )


def out_of_lanes(group: Matrix, array: Matrix, item_step: Vector, items: Vector) -> None:
    (count, length), lanes = _stretches(group), items.full(group.lanes)
    direct = count * length == 1
    with when(direct):
        array.data.store_where(lanes_below(items, group.lanes), group[0, 0])
    with when(~direct), for_range(0, count) as row:
        _transpose(
            array.data + row * length, item_step, group.at(row, 0), lanes, length, items, length
        )
