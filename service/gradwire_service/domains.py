"""Hands an op's domains to the kernels, and finds the element at fault when they refuse."""

import operator
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from gradwire import DomainError
from gradwire.declaration import Op
from gradwire.tensors import Array, Dtype, element
from gradwire_kernels import Bound


@cache
def bounds(op: Op[..., Any]) -> tuple[Bound, ...]:
    """Bounds between two tensors come last, so that a value bad in itself is the one blamed."""
    every = [
        Bound(tensor.name, *condition)
        for tensor in op.inputs.values()
        if tensor.domain
        for condition in tensor.domain.conditions()
    ]
    return tuple(sorted(every, key=lambda bound: isinstance(bound.limit, str)))


def _described(name: str, tensor: Array, broadcast_index: tuple[int, ...]) -> str:
    own_axes = broadcast_index[len(broadcast_index) - tensor.ndim :]
    index = tuple(at % length for at, length in zip(own_axes, tensor.shape, strict=True))
    return f"{element(name, index)} is {tensor[index]!s}"


def check_domains(op: Op[..., Any], tensors: Mapping[str, Array], dtype: Dtype) -> None:
    """Raise for the first element that is out of bounds, as the kernels see it in `dtype`."""
    arrays = {name: tensor.astype(dtype, copy=False) for name, tensor in tensors.items()}
    for name, relation, limit in bounds(op):
        involved = [name, limit] if isinstance(limit, str) else [name]
        other = arrays[limit] if isinstance(limit, str) else limit
        inside = np.asarray(getattr(operator, relation)(arrays[name], other))
        if not inside.all():
            index = tuple(map(int, np.unravel_index(inside.argmin(), inside.shape)))
            found = " and ".join(_described(each, arrays[each], index) for each in involved)
            rounding = "" if dtype == np.float64 else f" in {dtype}"
            raise DomainError(f"{name} must be {op.inputs[name].domain}, but {found}{rounding}")
