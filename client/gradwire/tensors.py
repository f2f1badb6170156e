"""Turns what callers pass as tensors into NumPy arrays, and promotes their dtypes."""

from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any, SupportsIndex, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .errors import DomainError, DtypeError, ShapeError, quoted

Array: TypeAlias = NDArray[Any]
Dtype: TypeAlias = np.dtype[Any]

MAX_RANK = 16
FLOATS = ("float16", "float32", "float64")
ALL_FLOATS = ("bfloat16", *FLOATS)
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_REAL = {np.dtype(name) for name in ALL_FLOATS + INTEGERS}


def promote_to_float(dtypes: Iterable[Dtype]) -> Dtype:
    """As NumPy promotes, but every integer counts as float64, and unlike halves give float32."""
    floats = {_FLOAT64 if dtype.kind in "iu" else dtype for dtype in dtypes}
    if len(floats) == 1:
        return floats.pop()
    return _FLOAT32 if floats and _FLOAT64 not in floats else _FLOAT64


def _from_objects(name: str, objects: Array, whole: bool) -> Array:
    """Python objects as float64 or, where they must be `whole`, in a dtype that rounds none."""
    for index, item in np.ndenumerate(objects):
        if isinstance(item, bool) or not isinstance(item, Real):
            raise DtypeError(f"{element(name, index)} must be a number, not {quoted(item)}")
    for dtype in (np.int64, np.uint64, _FLOAT64) if whole else (_FLOAT64,):
        with suppress(OverflowError, ValueError):
            array = objects.astype(dtype)
            if not whole or np.all((array.astype(object) == objects) | np.isnan(array)):
                return array
    raise DomainError(f"{name} holds an integer too large for {'64 bits' if whole else 'float64'}")


def element(name: str, index: Iterable[SupportsIndex]) -> str:
    """How messages name one element: `alpha[2, 0]`, or `alpha` if it has no axes."""
    axes = ", ".join(map(str, index))
    return f"{name}[{axes}]" if axes else name


def _from_array_like(name: str, value: Any, whole: bool) -> Array:
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise DomainError(f"{element(name, np.argwhere(value.mask)[0])} is masked")
    try:
        # A torch tensor will not convert as it is if it requires grad, or if it is bfloat16.
        value = value.detach() if hasattr(value, "detach") else value
        if hasattr(value, "detach") and str(value.dtype) == "torch.bfloat16":
            return np.asarray(value.float()).astype(ml_dtypes.bfloat16)
        array = np.asarray(value)
    except ValueError as error:
        raise ShapeError(f"{name} is not rectangular: {error}") from None
    except (TypeError, RuntimeError) as error:
        raise DtypeError(f"{name} cannot be read as an array: {error}") from None
    # NumPy makes floats of a list that mixes large and small integers, which would round them.
    may_be_rounded = whole and isinstance(value, list | tuple) and array.dtype == _FLOAT64
    return np.array(value, object) if may_be_rounded else array


def as_array(name: str, value: Any, whole: bool = False) -> Array:
    array = value if type(value) is np.ndarray else _from_array_like(name, value, whole)
    if array.dtype.kind == "O":
        return _from_objects(name, array, whole)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def as_arrays(tensors: Mapping[str, Any], whole: Container[str]) -> dict[str, Array]:
    """Python numbers take the dtype of the other tensors, as in NumPy 2, unless `whole`."""
    arrays = {name: as_array(name, value, name in whole) for name, value in tensors.items()}
    promoted = [name for name in tensors if name not in whole]
    if numbers := [name for name in promoted if type(tensors[name]) in (int, float)]:
        others = (arrays[name].dtype for name in promoted if name not in numbers)
        dtype = promote_to_float(dtype for dtype in others if dtype in _REAL)
        with np.errstate(all="ignore"):
            arrays.update({name: arrays[name].astype(dtype) for name in numbers})
    return arrays
