"""The standard variates that samplers are built from."""

from functools import partial

from ..simd.control import where_rare
from ..simd.emit import FLOAT32, FLOAT64, INT32, INT64, UINT32, Dtype
from ..simd.floats import copysign, sqrt
from ..simd.vector import Vector, where
from ..special.elementary import log_positive, sin_cos_of_quarter_turns
from .streams import Counter, Source

WORD: Source = Counter.words
LONG: Source = Counter.longs
BITS: dict[Dtype, Source] = {FLOAT32: WORD, FLOAT64: LONG}


def _float_of(bits: Vector) -> Vector:
    """For bits below the sign bit: signed conversions are the ones that every CPU has."""
    signed, dtype = (INT32, FLOAT32) if bits.dtype == UINT32 else (INT64, FLOAT64)
    return bits.view(signed).astype(dtype)


def unit_interval(bits: Vector) -> Vector:
    """Uniform on [0, 1), on an even grid of 2**24 or 2**53 points."""
    width, digits = (32, 24) if bits.dtype == UINT32 else (64, 53)
    return (_float_of(bits >> width - digits) * 2.0**-digits).rounded()


def _centred(bits: Vector, counter: Counter, index: int) -> Vector:
    width = 8 * bits.dtype.itemsize
    size = _float_of(bits & (1 << width - 1) - 1)
    middle = size + 0.5
    if width == 32:

        def refined() -> Vector:
            high, low, *_ = counter.spare(index).words()
            return (_float_of(low >> 1) + 0.5) * 2.0**-62 + _float_of(high >> 1) * 2.0**-31 + size

        middle = where_rare(size < 2**16, refined, middle)
    return copysign(middle * 2.0**-width, bits.view(size.dtype))


def _centred_source(dtype: Dtype, counter: Counter) -> list[Vector]:
    return [_centred(bits, counter, index) for index, bits in enumerate(BITS[dtype](counter))]


def exponential(centred: Vector) -> Vector:
    """A standard exponential variate. Both of its tails come from where `centred` is finest."""
    upper = centred > 0
    return -log_positive(where(upper, centred, centred + 1), where(upper, centred - 1, centred))


def _normal_source(dtype: Dtype, counter: Counter) -> list[Vector]:
    """Box and Muller's pairs. Two bits move the angle from one quadrant to any of the four."""
    bits, normals = BITS[dtype](counter), []
    for index in range(0, len(bits), 2):
        radius = sqrt(2 * exponential(_centred(bits[index], counter, index)))
        angle = bits[index + 1]
        sine, cosine = sin_cos_of_quarter_turns(
            _float_of(angle >> 2) * 2.0 ** (2 - 8 * dtype.itemsize) - 0.5
        )
        swapped, radius = angle & 1 != 0, where(angle & 2 != 0, -radius, radius)
        pair = where(swapped, sine, cosine), where(swapped, cosine, sine)
        normals += [(radius * each).rounded() for each in pair]
    return normals


# Uniform on [-1/2, 1/2] and never 0. It resolves sizes down to 2**-65 or less, in float32 too.
CENTRED: dict[Dtype, Source] = {dtype: partial(_centred_source, dtype) for dtype in BITS}
NORMAL: dict[Dtype, Source] = {dtype: partial(_normal_source, dtype) for dtype in BITS}
