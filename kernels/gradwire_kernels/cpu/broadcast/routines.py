"""What the driver does to one operand of a tile. Buffers have room for a vector past their end."""

from functools import partial

from ...elementwise.storage import load, store, sum_dtype
from ...simd.control import for_range, for_vectors, when
from ...simd.emit import FLOAT64, INT64, Dtype
from ...simd.lanes import lanes_below
from ...simd.memory import Pointer, Variable
from ...simd.vector import Vector, at_most, where
from ...special.summation import corrected, two_sum
from ..jit import register_bytes


def convert(
    source_dtype: Dtype, dtype: Dtype, target: Vector, source: Vector, count: Vector
) -> None:
    def step(start: Vector, lanes: int) -> None:
        store(target, dtype, start, load(source, source_dtype, start, lanes))

    for_vectors(count, register_bytes() // 4, step)


def _strided(buffer: Pointer, start: Vector, step: Vector, at: Vector, lanes: int) -> None:
    for lane in range(lanes):
        buffer[at + lane] = Pointer.at(start + (at + lane) * step, buffer.dtype)[0]


def gather(
    word: Dtype,
    target: Vector,
    source: Vector,
    count: Vector,
    offsets: Vector,
    run: Vector,
    step: Vector,
) -> None:
    """Copies `count` words, in runs that start at the given byte offsets and have one byte step."""
    lanes, buffer = register_bytes() // word.itemsize, Pointer.at(target, word)
    for kind, applies in enumerate(
        [step == 0, step == word.itemsize, (step != 0) & (step != word.itemsize)]
    ):
        next_offset = Variable(offsets)
        with when(applies), for_range(0, count, run) as first:
            start = source + Pointer.at(next_offset.get(), INT64)[0]
            next_offset.set(next_offset.get() + INT64.itemsize)
            length = at_most(run, count - first)
            if kind == 2:
                for_vectors(length, lanes, partial(_strided, buffer + first, start, step))
                continue
            with for_range(0, length, lanes) as at:
                if kind == 0:
                    buffer[first + at] = Pointer.at(start, word)[0].splat(lanes)
                else:
                    wanted = lanes_below(length - at, lanes)
                    buffer[first + at] = (Pointer.at(start, word) + at).load_where(wanted)


def accumulate(
    dtype: Dtype,
    sums: Vector,
    source: Vector,
    count: Vector,
    size: Vector,
    first: Vector,
    last: Vector,
) -> None:
    """Adds `count` numbers to `size` sums, which `first` starts afresh and `last` completes.

    A float32 is summed in float64. A float64's rounding errors are kept after the sums.
    """
    lanes, wide = register_bytes() // 4, sum_dtype(dtype)
    totals, terms = Pointer.at(sums, wide), Pointer.at(source, dtype)
    errors = totals + (size + (lanes - 1) & -lanes)

    def term(at: Vector) -> Vector:
        return where(lanes_below(count - at, lanes), (terms + at).load(lanes), 0).astype(wide)

    with when(first != 0), for_range(0, size, lanes) as at:
        totals[at] = value = term(at)
        if dtype == FLOAT64:
            errors[at] = value.full(0)
    with when(first == 0), for_range(0, count, lanes) as at:
        if dtype == FLOAT64:
            totals[at], error = two_sum((totals + at).load(lanes), term(at))
            errors[at] = (errors + at).load(lanes) + error
        else:
            totals[at] = (totals + at).load(lanes) + term(at)
    if dtype == FLOAT64:
        with when(last != 0), for_range(0, size, lanes) as at:
            totals[at] = corrected((totals + at).load(lanes), (errors + at).load(lanes))


def fold(dtype: Dtype, data: Vector, spare: Vector, halvings: Vector, count: Vector) -> Vector:
    """Sums over axes of a tile, pairwise. Returns which of the two buffers has the result.

    Each halving is (rows, length, kept): in every row, what follows the first `kept` numbers is
    added onto them.
    """
    lanes, table = register_bytes() // dtype.itemsize, Pointer.at(halvings, INT64)
    current, other = Variable(data), Variable(spare)
    with for_range(0, 3 * count, 3) as entry:
        rows, length, kept = (table[entry + field] for field in range(3))
        source, target = Pointer.at(current.get(), dtype), Pointer.at(other.get(), dtype)

        def add(row: Vector, at: Vector | int) -> None:
            first = source + (row * length + at)
            added = where(lanes_below(length - kept - at, lanes), (first + kept).load(lanes), 0)
            target[row * kept + at] = first.load(lanes) + added

        with when(kept <= lanes), for_range(0, rows) as row:
            add(row, 0)
        with when(kept > lanes), for_range(0, rows) as row, for_range(0, kept, lanes) as at:
            add(row, at)
        current.set(target.as_integer())
        other.set(source.as_integer())
    return current.get()
