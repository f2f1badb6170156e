"""The dtypes that ops take, and how they promote."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

Dtype: TypeAlias = np.dtype[Any]

FLOATS = ("float16", "float32", "float64")
ALL_FLOATS = ("bfloat16", *FLOATS)
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
COMPLEX = ("complex64", "complex128")

BFLOAT16, FLOAT32, FLOAT64 = map(np.dtype, (ml_dtypes.bfloat16, np.float32, np.float64))


def is_number(dtype: Dtype) -> bool:
    return dtype.kind in "biufc" or dtype == BFLOAT16


def real_part(dtype: Dtype) -> Dtype:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def promote_to_float(dtypes: Iterable[Dtype]) -> Dtype:
    """As NumPy promotes, but every integer counts as float64, and unlike halves give float32."""
    floats = {FLOAT64 if dtype.kind in "iu" else dtype for dtype in dtypes if dtype.kind != "b"}
    if len(floats) <= 1:
        return floats.pop() if floats else FLOAT64
    return np.result_type(*(FLOAT32 if dtype.itemsize == 2 else dtype for dtype in floats))


def promote(dtypes: Iterable[Dtype]) -> Dtype:
    """The same, unless all are integers or bools."""
    given = set(dtypes)
    if given and all(dtype.kind in "biu" for dtype in given):
        return np.result_type(*given)
    return promote_to_float(given)


@lru_cache(maxsize=256, typed=True)
def python_number_dtype(number: complex, others: tuple[Dtype, ...], keeps_integers: bool) -> Dtype:
    """A Python number widens nothing, as in NumPy 2. One that is real stays real."""
    numbers = [dtype for dtype in others if is_number(dtype) and dtype.kind != "b"]
    if keeps_integers and isinstance(number, int) and all(dtype.kind in "iu" for dtype in numbers):
        for dtype in (*sorted(numbers, key=lambda each: -each.itemsize)[:1], np.dtype(np.int64)):
            if np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
                return dtype
    real = real_part(promote_to_float(numbers))
    return promote_to_float([real, np.dtype(np.complex64)]) if isinstance(number, complex) else real
