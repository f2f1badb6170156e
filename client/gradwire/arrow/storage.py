"""The Arrow value type that carries each dtype."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..dtypes import FLOATS, INTEGERS, Dtype


class Storage(NamedTuple):
    name: str
    dtype: Dtype
    arrow_type: pa.DataType


def _storage(dtype: Dtype, carrier: str) -> Storage:
    return Storage(dtype.name, dtype, pa.from_numpy_dtype(np.dtype(carrier)))


_STORAGES = [
    *(_storage(np.dtype(name), name) for name in FLOATS + INTEGERS),
    _storage(np.dtype(bool), "uint8"),
    _storage(np.dtype("bfloat16"), "uint16"),
    _storage(np.dtype("complex64"), "float32"),
    _storage(np.dtype("complex128"), "float64"),
]
BY_NAME = {storage.name: storage for storage in _STORAGES}
BY_DTYPE = {storage.dtype: storage for storage in _STORAGES}
