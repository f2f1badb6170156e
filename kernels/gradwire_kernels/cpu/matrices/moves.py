"""Moves matrices into lanes and out of them, and transposes single ones."""

from ...linalg.matrix import Matrix
from ...simd.control import for_range, when
from ...simd.lanes import from_lanes, lanes_below
from ...simd.vector import Vector, at_most, where
from ..transposition import transpose_blocks


def transpose(target: Matrix, source: Matrix) -> None:
    """Both have contiguous rows."""
    sizes = source.rows, source.columns, source.rows
    transpose_blocks(target.data, target.row_step, source.data, source.row_step, *sizes)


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
        source, upcoming = (
            array.data + row * length,
            array.data + (item_step + row * length) * lanes,
        )
        transpose_blocks(group.at(row, 0), lanes, source, item_step, lanes, length, items, upcoming)


def gather_column(group: Matrix, array: Matrix, item_step: Vector, items: Vector) -> None:
    """For entries that lie far apart, such as a diagonal's."""
    starts = [at_most(items - 1, lane) * item_step for lane in range(group.lanes)]
    with for_range(0, array.rows) as i:
        # The driver has given the array's steps as if it too were in lanes.
        entry = array.data + i * (array.row_step / group.lanes)
        group[i, 0] = from_lanes([entry[start] for start in starts])


def out_of_lanes(group: Matrix, array: Matrix, item_step: Vector, items: Vector) -> None:
    (count, length), lanes = _stretches(group), items.full(group.lanes)
    direct = count * length == 1
    with when(direct):
        array.data.store_where(lanes_below(items, group.lanes), group[0, 0])
    with when(~direct), for_range(0, count) as row:
        target, upcoming = (
            array.data + row * length,
            array.data + (item_step + row * length) * lanes,
        )
        transpose_blocks(
            target, item_step, group.at(row, 0), lanes, length, items, length, upcoming
        )
