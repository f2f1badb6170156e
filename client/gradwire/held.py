"""Tensors that the service holds, named by their contents."""

import hashlib
from typing import Any

import numpy as np

from .dtypes import Dtype, is_number
from .errors import DtypeError
from .shapes import Shape
from .tensors import Array, as_array


def content_id(tensor: Array) -> str:
    """SHA-256 of a line such as "float64 3 2", and then the elements in C order."""
    digest = hashlib.sha256(f"{' '.join([tensor.dtype.name, *map(str, tensor.shape)])}\n".encode())
    digest.update(tensor.ravel().view(np.uint8).data)
    return digest.hexdigest()


class _Identified(np.ndarray[Any, Any]):
    """A slice or a copy of one has no id."""

    id: str | None = None


def id_of(tensor: Array) -> str | None:
    return tensor.id if type(tensor) is _Identified else None


class Handle:
    """It keeps a copy of its tensor, to send again to a service that lacks it."""

    def __init__(self, tensor: Any) -> None:
        copy = np.array(as_array("the tensor", tensor), order="C")
        if not is_number(copy.dtype):
            raise DtypeError(f"the tensor has dtype {copy.dtype}, which no op takes")
        copy.flags.writeable = False
        self.array = copy.view(_Identified)
        self.id = self.array.id = content_id(copy)
        self.dtype: Dtype = copy.dtype
        self.shape: Shape = copy.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, (np.asarray(self),)

    def __repr__(self) -> str:
        return f"Handle({self.dtype}, {self.shape}, {self.id[:12]})"
