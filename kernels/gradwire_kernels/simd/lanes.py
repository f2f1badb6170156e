"""Operations across the lanes of a vector."""

from collections.abc import Sequence

import numpy as np

from .emit import BOOL, INT32, Dtype, builder, call_intrinsic, llvm_type
from .vector import Vector, constant


def lane_numbers(dtype: Dtype, lanes: int) -> Vector:
    return Vector(llvm_type(dtype, lanes)(list(range(lanes)) if lanes > 1 else 0), dtype)


def from_lanes(scalars: Sequence[Vector]) -> Vector:
    vector = scalars[0].splat(len(scalars))
    for index, scalar in enumerate(scalars[1:], start=1):
        position = llvm_type(INT32)(index)
        vector = vector.like(builder().insert_element(vector.value, scalar.value, position))
    return vector


def interleave(vectors: Sequence[Vector]) -> Vector:
    """Lane 0 of each vector, then lane 1 of each, and so on. Their number is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    even, odd = interleave(vectors[::2]), interleave(vectors[1::2])
    order = [lane + half for lane in range(even.lanes) for half in (0, even.lanes)]
    mask = llvm_type(INT32, len(order))(order)
    return even.like(builder().shuffle_vector(even.value, odd.value, mask))


def mask_bits(mask: Vector) -> Vector:
    """A mask of 8, 16, 32 or 64 lanes as one unsigned integer, lane 0 in the lowest bit."""
    packed = np.dtype(f"u{mask.lanes // 8}")
    return Vector(builder().bitcast(mask.value, llvm_type(packed)), packed)


def any_lane(mask: Vector) -> Vector:
    return mask if mask.lanes == 1 else mask_bits(mask) != 0


def count_bits(x: Vector) -> Vector:
    return x.like(call_intrinsic("ctpop", x.value))


def first_lane(mask: Vector) -> Vector:
    """The lowest lane in which the mask holds; there must be one."""
    bits = mask_bits(mask)
    return bits.like(call_intrinsic("cttz", bits.value, constant(True, BOOL).value))
