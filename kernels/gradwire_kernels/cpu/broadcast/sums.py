"""Sums the tiles of a gradient. Buffers have room for a vector past their end."""

from ...elementwise.storage import sum_dtype
from ...simd.control import for_range, for_vectors, when
from ...simd.emit import Dtype
from ...simd.lanes import lanes_below
from ...simd.memory import Pointer
from ...simd.permutations import load_vectors, picked, store_vectors
from ...simd.vector import Vector, where
from ...special.summation import RunningSum, limb_count
from ..jit import register_bytes


def accumulate(
    dtype: Dtype,
    sums: Vector,
    source: Vector,
    count: Vector,
    size: Vector,
    first: Vector,
    last: Vector,
) -> None:
    """Deals `count` numbers out to `size` sums, which `first` starts afresh and `last` completes.

    A float32 is summed in float64. A float64's rounding errors are kept after the sums.
    """
    lanes, wide = register_bytes() // 4, sum_dtype(dtype)
    totals, terms = Pointer.at(sums, wide), Pointer.at(source, dtype)
    limbs = [totals, totals + (size + (lanes - 1) & -lanes)][: limb_count(dtype)]
    with for_range(0, size, lanes) as at:
        running = RunningSum([where(first != 0, 0, (limb + at).load(lanes)) for limb in limbs])
        with for_range(at, count, size) as start:
            running.add(where(lanes_below(count - start, lanes), (terms + start).load(lanes), 0))
        for limb, value in zip(limbs, running.limbs(), strict=True):
            limb[at] = value
        with when(last != 0):
            totals[at] = running.value()


def halve(
    dtype: Dtype, target_at: Vector, source_at: Vector, rows: Vector, length: Vector, kept: Vector
) -> None:
    """In every row, adds what follows the first `kept` numbers onto them."""
    lanes = register_bytes() // dtype.itemsize
    source, target = Pointer.at(source_at, dtype), Pointer.at(target_at, dtype)

    def add(row: Vector, at: Vector | int) -> None:
        first = source + (row * length + at)
        added = where(lanes_below(length - kept - at, lanes), (first + kept).load(lanes), 0)
        target[row * kept + at] = first.load(lanes) + added

    with when(kept <= lanes), for_range(0, rows) as row:
        add(row, 0)
    with when(kept > lanes), for_range(0, rows) as row, for_range(0, kept, lanes) as at:
        add(row, at)


def halve_short(
    dtype: Dtype, length: int, kept: int, target_at: Vector, source_at: Vector, rows: Vector
) -> None:
    """The same, for rows so short that several share a vector."""
    source, target = Pointer.at(source_at, dtype), Pointer.at(target_at, dtype)

    def add(first_row: Vector, lanes: int) -> None:
        given = load_vectors(source + first_row * length, length, lanes)
        places = [row * length + at for row in range(lanes) for at in range(kept)]
        zero = length * lanes
        partners = [at + kept if at % length + kept < length else zero for at in places]
        pairs = zip(
            picked(given, places), picked([*given, given[0].full(0)], partners), strict=True
        )
        store_vectors(target + first_row * kept, [left + right for left, right in pairs])

    for_vectors(rows, register_bytes() // dtype.itemsize, add)
