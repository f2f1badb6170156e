"""Memory for results and temporaries."""

import math
from ctypes import c_size_t

import numpy as np
import pyarrow as pa

from ..op import Array, Shape
from ..simd.emit import Dtype

_POOLED_FROM_BYTES = 1 << 15


def allocate(shape: Shape, dtype: Dtype) -> Array:
    """Arrow's pool aligns to cache lines, and reuses freed pages, where fresh ones would fault."""
    size = math.prod(shape) * dtype.itemsize
    if size < _POOLED_FROM_BYTES:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, pa.allocate_buffer(size))


def address(array: Array) -> int:
    """NumPy's C API has it right after the object's header. `array.ctypes` takes a microsecond."""
    return c_size_t.from_address(id(array) + object.__basicsize__).value
