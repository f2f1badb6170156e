"""Cuts a batch into rectangular blocks, each a contiguous run of the output."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..op import Array, Shape
from ..simd.emit import Dtype


class Extent(NamedTuple):
    key: tuple[int | slice, ...]
    start: int
    stop: int


def extents(batch: Shape, most: int) -> Iterator[Extent]:
    """Blocks of at most `most` items."""
    axis, inner = len(batch) - 1, 1
    while axis >= 0 and inner * batch[axis] <= most:
        inner *= batch[axis]
        axis -= 1
    if axis < 0:
        yield Extent((), 0, inner)
        return
    length = batch[axis]
    step = math.ceil(length / math.ceil(length / (most // inner)))
    for position, outer in enumerate(np.ndindex(batch[:axis])):
        for first in range(0, length, step):
            last = min(first + step, length)
            start, stop = ((position * length + edge) * inner for edge in (first, last))
            yield Extent((*outer, slice(first, last)), start, stop)


def block_of(tensor: Array, batch: Shape, row: Shape, extent: Extent, dtype: Dtype) -> Array:
    """The block's part of an input: a view if its layout and dtype allow, else a small copy."""
    if tensor.shape == batch + row:
        tensor = tensor[(*extent.key, ...)]
    elif math.prod(tensor.shape[: tensor.ndim - len(row)]) > 1:
        tensor = np.broadcast_to(tensor, batch + row)[extent.key]
    elif row:
        tensor = np.broadcast_to(tensor.reshape(tensor.shape[-len(row) :]), row)
    if tensor.dtype != dtype or not tensor.flags.aligned:
        # A value that overflows becomes infinite, which the bounds then refuse.
        with np.errstate(all="ignore"):
            tensor = tensor.astype(dtype, order="C")
    return tensor.ravel().reshape(math.prod(tensor.shape[: tensor.ndim - len(row)]), *row)
