"""Real and complex numbers in memory."""

import numpy as np

from ..simd.emit import FLOAT64, INT64, Dtype
from ..simd.lanes import deinterleave, interleave
from ..simd.memory import Index, Pointer
from ..simd.vector import Vector
from ..special.complex import Complex
from .numbers import Number, parts


def part_dtype(dtype: Dtype) -> Dtype:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def sum_dtype(dtype: Dtype) -> Dtype:
    return {"i": INT64, "f": FLOAT64, "c": np.dtype(np.complex128)}[dtype.kind]


def load(address: Vector, dtype: Dtype, start: Index, lanes: int) -> Number:
    data = Pointer.at(address, part_dtype(dtype))
    if dtype.kind == "c":
        return Complex(*deinterleave((data + 2 * start).load(2 * lanes)))
    return (data + start).load(lanes)


def store(address: Vector, dtype: Dtype, start: Index, number: Number) -> None:
    """Converts too; a real dtype takes the real part."""
    data, (real, *imag) = Pointer.at(address, part_dtype(dtype)), parts(number)
    if dtype.kind == "c":
        data[2 * start] = interleave([real, imag[0] if imag else real.full(0)])
    else:
        data[start] = real
