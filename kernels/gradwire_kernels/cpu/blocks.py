"""Cuts a broadcast into rectangular blocks, each a contiguous run of the output."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..formula import Array
from ..simd.emit import Dtype


class Extent(NamedTuple):
    index: tuple[int | slice, ...]  # type: ignore[assignment]
    start: int
    stop: int


def extents(shape: tuple[int, ...], most: int, whole_rows: bool) -> Iterator[Extent]:
    """Blocks of at most `most` elements, or of one row if a whole row is longer."""
    axis, inner = len(shape) - 1 - whole_rows, shape[-1] if whole_rows else 1
    while axis >= 0 and inner * shape[axis] <= most:
        inner *= shape[axis]
        axis -= 1
    if axis < 0:
        yield Extent((), 0, inner)
        return
    length = shape[axis]
    step = math.ceil(length / math.ceil(length / max(1, most // inner)))
    for position, outer in enumerate(np.ndindex(shape[:axis])):
        for first in range(0, length, step):
            last = min(first + step, length)
            start, stop = ((position * length + edge) * inner for edge in (first, last))
            yield Extent((*outer, slice(first, last)), start, stop)


def flat_input(tensor: Array, shape: tuple[int, ...], extent: Extent, dtype: Dtype) -> Array:
    """The block's part of an input: a view if its layout and dtype allow, else a small copy."""
    if tensor.size != 1:
        whole = tensor if tensor.shape == shape else np.broadcast_to(tensor, shape)
        tensor = whole[extent.index]
    return tensor.astype(dtype, order="C", copy=not tensor.flags.aligned).ravel()
