"""The bytes of a stream that are not its tensors' elements.

They depend only on names, dtypes and shapes. So once pyarrow has read or written one stream,
another with the same framing needs no parser, which would cost more than a small op does.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ..dtypes import Dtype
from ..shapes import Shape
from ..tensors import Array

_MOST_BYTES = 8192


class Framing(NamedTuple):
    gaps: list[tuple[int, int, bytes]]  # One before each tensor, and one after the last.
    tensors: list[tuple[str, Shape, Dtype, int]]

    @staticmethod
    def of(body: Array, tensors: Mapping[str, Array]) -> Framing | None:
        """None unless the tensors are views of the body, one after another."""
        edges, places = [0], []
        for name, tensor in tensors.items():
            start = tensor.ctypes.data - body.ctypes.data
            if not edges[-1] <= start <= body.size - tensor.nbytes or not tensor.size:
                return None
            edges += start, start + tensor.nbytes
            places.append((name, tensor.shape, tensor.dtype, start))
        spans = list(zip(edges[::2], [*edges[1::2], body.size], strict=True))
        if sum(stop - start for start, stop in spans) > _MOST_BYTES:
            return None
        return Framing([(*span, body[slice(*span)].tobytes()) for span in spans], places)

    def read(self, body: Array) -> dict[str, Array] | None:
        """The tensors, if the body, which has the right size, has this framing."""
        view = body.data
        for start, stop, expected in self.gaps:
            if view[start:stop].tobytes() != expected:
                return None
        return {name: np.ndarray(shape, dtype, view, at) for name, shape, dtype, at in self.tensors}

    def around(self, tensors: Iterable[Array]) -> list[memoryview]:
        parts = [memoryview(self.gaps[0][2])]
        for tensor, (_, _, gap) in zip(tensors, self.gaps[1:], strict=True):
            parts += tensor.ravel().view(np.uint8).data, memoryview(gap)
        return parts
