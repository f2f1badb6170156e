"""The float dtypes as they are stored. The two half-precision ones are computed in float32."""

import math

import ml_dtypes
import numpy as np
from llvmlite import ir

from .emit import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    UINT16,
    UINT32,
    Dtype,
    builder,
    dialect,
    llvm_type,
)
from .vector import Vector, at_least, at_most, constant, where

HALVES = (FLOAT16, BFLOAT16)


def carrier(dtype: Dtype) -> Dtype:
    """The dtype that holds these bits for Numba, which has no half-precision arrays."""
    return UINT16 if dtype in HALVES else dtype


class Format:
    def __init__(self, dtype: Dtype) -> None:
        info = ml_dtypes.finfo(dtype)
        self.working = FLOAT32 if dtype in HALVES else dtype
        self.digits = int(info.nmant) + 1
        self.largest = float(info.max)
        self.smallest_normal = float(info.smallest_normal)
        self.smallest_subnormal = float(info.smallest_subnormal)
        self.below_one = 1 - float(info.epsneg)
        self._bits = np.dtype(f"u{dtype.itemsize}")

    def encode(self, x: Vector) -> Vector:
        """The bits of the nearest number in this format."""
        return x.astype(self.working).view(self._bits)

    def decode(self, bits: Vector) -> Vector:
        return bits.view(self.working)

    def nearest(self, x: Vector) -> Vector:
        return self.decode(self.encode(x))

    def previous(self, x: Vector) -> Vector:
        """The number just below x, which is in this format."""
        bits, sign = self.encode(x), 1 << 8 * self._bits.itemsize - 1
        return self.decode(where(x > 0, bits - 1, (bits | sign) + 1))

    def round_down(self, x: Vector) -> Vector:
        nearest = self.nearest(x)
        return where(nearest.astype(x.dtype) > x, self.previous(nearest), nearest)

    def round_up(self, x: Vector) -> Vector:
        return 0 - self.round_down(-x)

    def finite(self, x: Vector) -> Vector:
        return at_least(at_most(x, self.largest), -self.largest)

    def positive(self, x: Vector) -> Vector:
        return at_least(x, self.smallest_normal)

    def inside_unit_interval(self, x: Vector) -> Vector:
        return at_most(self.positive(x), self.below_one)


def _shifted_to_nearest_even(bits: Vector, places: int) -> Vector:
    return (bits + ((1 << places - 1) - 1) + (bits >> places & 1)) >> places


class _Bfloat16(Format):
    def encode(self, x: Vector) -> Vector:
        x = x.astype(FLOAT32)
        return where(x == x, _shifted_to_nearest_even(x.view(UINT32), 16), 0x7FC0).astype(UINT16)

    def decode(self, bits: Vector) -> Vector:
        return (bits.astype(UINT32) << 16).view(FLOAT32)


class _Float16(Format):
    """In integer arithmetic, where the processor cannot convert it."""

    _DROPPED_BITS = 13
    _BIAS_GAP = (127 - 15) << 23
    _INFINITY = 0x7C00

    def _half_type(self, lanes: int) -> ir.Type:
        return ir.HalfType() if lanes == 1 else ir.VectorType(ir.HalfType(), lanes)

    def encode(self, x: Vector) -> Vector:
        x = x.astype(FLOAT32)
        if dialect().converts_float16:
            half = builder().fptrunc(x.value, self._half_type(x.lanes))
            bits = Vector(builder().bitcast(half, llvm_type(UINT16, x.lanes)), UINT16)
            return where(x == x, bits, bits & 0x8000 | 0x7E00)
        size = abs(x)
        normal = _shifted_to_nearest_even(size.view(UINT32) - self._BIAS_GAP, self._DROPPED_BITS)
        # Just above 1/2, float32 has the spacing of float16's subnormals.
        subnormal = (size + 0.5).view(UINT32) - constant(0.5, FLOAT32).view(UINT32)
        bits = where(size < self.smallest_normal, subnormal, at_most(normal, self._INFINITY))
        return (where(x == x, bits, 0x7E00) | x.view(UINT32) >> 16 & 0x8000).astype(UINT16)

    def decode(self, bits: Vector) -> Vector:
        if dialect().converts_float16:
            half = builder().bitcast(bits.value, self._half_type(bits.lanes))
            return Vector(builder().fpext(half, llvm_type(FLOAT32, bits.lanes)), FLOAT32)
        wide = bits.astype(UINT32)
        size = wide & 0x7FFF
        moved = size << self._DROPPED_BITS
        special = moved | constant(math.inf, FLOAT32).view(UINT32)
        normal = where(size >= self._INFINITY, special, moved + self._BIAS_GAP)
        subnormal = (size.view(np.dtype(np.int32)).astype(FLOAT32) * 2.0**-24).view(UINT32)
        return (where(size < 0x400, subnormal, normal) | (wide & 0x8000) << 16).view(FLOAT32)


FORMATS = {
    FLOAT16: _Float16(FLOAT16),
    BFLOAT16: _Bfloat16(BFLOAT16),
    FLOAT32: Format(FLOAT32),
    FLOAT64: Format(FLOAT64),
}
