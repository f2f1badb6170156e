"""Operations across the lanes of a vector."""

from collections.abc import Sequence

from llvmlite import ir

from .emit import BOOL, INT32, INT64, Dtype, builder, call_intrinsic, llvm_type
from .vector import Vector, constant


def lane_numbers(dtype: Dtype, lanes: int) -> Vector:
    return Vector(llvm_type(dtype, lanes)(list(range(lanes)) if lanes > 1 else 0), dtype)


def from_lanes(scalars: Sequence[Vector]) -> Vector:
    vector = scalars[0].splat(len(scalars))
    for index, scalar in enumerate(scalars[1:], start=1):
        position = llvm_type(INT32)(index)
        vector = vector.like(builder().insert_element(vector.value, scalar.value, position))
    return vector


def shuffled(first: Vector, second: Vector, order: Sequence[int]) -> Vector:
    """The lanes of the two vectors, counted one after the other, in this order."""
    mask = llvm_type(INT32, len(order))(list(order))
    return first.like(builder().shuffle_vector(first.value, second.value, mask))


def _alternating(lanes: int) -> list[int]:
    return [lane + half for lane in range(lanes) for half in (0, lanes)]


def interleave(vectors: Sequence[Vector]) -> Vector:
    """Lane 0 of each vector, then lane 1 of each, and so on. Their number is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    even, odd = interleave(vectors[::2]), interleave(vectors[1::2])
    if even.lanes == 1:
        return from_lanes([even, odd])
    return shuffled(even, odd, _alternating(even.lanes))


def deinterleave(pairs: Vector) -> tuple[Vector, Vector]:
    """The even lanes and the odd lanes."""
    if pairs.lanes == 2:
        return pairs.lane(0), pairs.lane(1)
    even, odd = (shuffled(pairs, pairs, range(start, pairs.lanes, 2)) for start in (0, 1))
    return even, odd


def lanes_below(count: Vector, lanes: int) -> Vector:
    """The mask of the first `count` lanes."""
    return lane_numbers(INT32, lanes) < count.astype(INT32)


def mask_bits(mask: Vector) -> Vector:
    """A mask of 2 to 64 lanes as one integer, lane 0 in the lowest bit."""
    packed = builder().bitcast(mask.value, ir.IntType(mask.lanes))
    return Vector(builder().zext(packed, llvm_type(INT64)), INT64)


def any_lane(mask: Vector) -> Vector:
    return mask if mask.lanes == 1 else mask_bits(mask) != 0


def count_bits(x: Vector) -> Vector:
    return x.like(call_intrinsic("ctpop", x.value))


def first_lane(mask: Vector) -> Vector:
    """The lowest lane in which the mask holds; there must be one."""
    bits = mask_bits(mask)
    return bits.like(call_intrinsic("cttz", bits.value, constant(True, BOOL).value))
