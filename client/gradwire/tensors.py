"""Turns what callers pass as tensors into NumPy arrays, and promotes their dtypes."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .errors import DomainError, DtypeError, ShapeError, quoted

Array: TypeAlias = NDArray[Any]
Dtype: TypeAlias = np.dtype[Any]

MAX_RANK = 16
FLOATS = ("float16", "float32", "float64")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))

_FLOAT64 = np.dtype(np.float64)


def promote_to_float(dtypes: Iterable[Dtype]) -> Dtype:
    """As NumPy promotes, except that every integer counts as float64."""
    floats = [dtype if dtype.kind == "f" else _FLOAT64 for dtype in dtypes]
    return max(floats, key=lambda dtype: dtype.itemsize, default=_FLOAT64)


def _from_objects(name: str, objects: Array) -> Array:
    """NumPy leaves integers past 64 bits, and columns of mixed types, as Python objects."""
    for index, item in np.ndenumerate(objects):
        if not isinstance(item, Real):
            raise DtypeError(f"{element(name, index)} must be a number, not {quoted(item)}")
    try:
        return objects.astype(_FLOAT64)
    except OverflowError:
        raise DomainError(f"{name} holds an integer too large for float64") from None


def element(name: str, index: Iterable[SupportsIndex]) -> str:
    """How messages name one element: `alpha[2, 0]`, or `alpha` if it has no axes."""
    axes = ", ".join(map(str, index))
    return f"{name}[{axes}]" if axes else name


def as_array(name: str, value: Any) -> Array:
    if type(value) is not np.ndarray:
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise DomainError(f"{element(name, np.argwhere(value.mask)[0])} is masked")
        try:
            # A torch tensor that requires grad will not convert as it is.
            value = np.asarray(value.detach() if hasattr(value, "detach") else value)
        except ValueError as error:
            raise ShapeError(f"{name} is not rectangular: {error}") from None
        except (TypeError, RuntimeError) as error:
            raise DtypeError(f"{name} cannot be read as an array: {error}") from None
    if value.dtype.kind == "O":
        return _from_objects(name, value)
    array: Array = value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))
    return array


def as_arrays(tensors: Mapping[str, Any]) -> dict[str, Array]:
    """Python numbers take the dtype of the other tensors, as in NumPy 2."""
    arrays = {name: as_array(name, value) for name, value in tensors.items()}
    if numbers := [name for name, value in tensors.items() if type(value) in (int, float)]:
        dtype = promote_to_float(arrays[name].dtype for name in arrays if name not in numbers)
        with np.errstate(all="ignore"):
            arrays.update({name: arrays[name].astype(dtype) for name in numbers})
    return arrays
