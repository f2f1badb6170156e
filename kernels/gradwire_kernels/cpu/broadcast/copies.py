"""Brings a tile of an operand into a buffer, which has room for a vector past its end."""

from functools import partial

from ...elementwise.storage import load, store
from ...simd.control import for_range, for_vectors, when
from ...simd.emit import INT64, UINT8, Dtype
from ...simd.lanes import lanes_below
from ...simd.memory import Pointer, Variable
from ...simd.permutations import load_vectors, picked, rows_of, store_vectors
from ...simd.vector import Vector, at_most
from ..jit import register_bytes

_PREFETCH_BYTES = 4096


def prefetch(address: Vector, dtype: Dtype, start: Vector, lanes: int) -> None:
    """Ahead of these elements, as the hardware's prefetcher rests during a tile's other steps."""
    ahead = Pointer.at(address + start * dtype.itemsize, UINT8) + _PREFETCH_BYTES
    ahead.prefetch(lanes * dtype.itemsize)


def convert(
    source_dtype: Dtype, dtype: Dtype, target: Vector, source: Vector, count: Vector
) -> None:
    def step(start: Vector, lanes: int) -> None:
        prefetch(source, source_dtype, start, lanes)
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


def gather_each(
    word: Dtype, target: Vector, source: Vector, count: Vector, offsets: Vector
) -> None:
    """`gather`, where runs are so short that each word has an offset of its own."""
    buffer, table = Pointer.at(target, word), Pointer.at(offsets, INT64)

    def copy(at: Vector, lanes: int) -> None:
        for lane in range(lanes):
            buffer[at + lane] = Pointer.at(source + table[at + lane], word)[0]

    for_vectors(count, 8, copy)


def rearrange(
    word: Dtype,
    span: int,
    places: tuple[int, ...],
    target_at: Vector,
    source_at: Vector,
    count: Vector,
) -> None:
    """`gather`, where each few words are those at `places` in the source's next `span`."""
    target, source = Pointer.at(target_at, word), Pointer.at(source_at, word)
    last = count / len(places) - 1

    def copy(first_row: Vector, lanes: int) -> None:
        start = source + first_row * span
        prefetch(source_at, word, first_row * span, span * lanes)
        wanted = [row * span + place for row in range(lanes) for place in places]
        vectors = picked(load_vectors(start, span, lanes), wanted)
        store_vectors(target + first_row * len(places), vectors)

    for_vectors(last, register_bytes() // word.itemsize, copy)
    # The array may end before the last span does.
    for position, place in enumerate(places):
        target[last * len(places) + position] = source[last * span + place]


def interleave(
    word: Dtype, columns: int, target_at: Vector, source: Vector, count: Vector, offsets: Vector
) -> None:
    """`gather`, of a few columns that are each contiguous, and start at the given byte offsets."""
    target, table = Pointer.at(target_at, word), Pointer.at(offsets, INT64)
    starts = [Pointer.at(source + table[column], word) for column in range(columns)]

    def copy(row: Vector, lanes: int) -> None:
        for start in starts:
            (start + (row + _PREFETCH_BYTES // (4 * word.itemsize))).prefetch(lanes)
        store_vectors(target + row * columns, rows_of([(x + row).load(lanes) for x in starts]))

    for_vectors(count / columns, register_bytes() // word.itemsize, copy)
