"""One block of a call on the CPU: finds each formula's kernel and launches it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from ..formula import Formula, RowFormula
from ..op import Array, Bound, Call, OutOfDomainError, RefusedError, Shape
from ..random.streams import stream_state
from ..simd.emit import INT64, Dtype
from .allocation import allocate
from .jit import Kernel, compile_kernel
from .map_kernel import OUT_OF_BOUNDS, SUCCEEDED, emit_map, takes_random
from .row_kernel import emit_rows


@cache
def _map_kernel(
    formula: Formula, bounds: tuple[Bound, ...], all_scalars: bool, inputs: int, *dtypes: Dtype
) -> Kernel:
    emit = partial(emit_map, formula, bounds, all_scalars)
    identity = f"map {bounds} {all_scalars}"
    return compile_kernel(formula, identity, emit, dtypes[:inputs], dtypes[inputs:])


@cache
def _row_kernel(formula: RowFormula, inputs: int, *dtypes: Dtype) -> Kernel:
    emit = partial(emit_rows, formula)
    return compile_kernel(formula, "rows", emit, dtypes[:inputs], dtypes[inputs:])


def _flat(array: Array, shape: Shape) -> Array:
    if array.size == 1 or array.shape == shape:
        return array.ravel()
    return np.broadcast_to(array, shape).ravel()


@dataclass(slots=True)
class CpuBlock:
    call: Call
    options: Mapping[str, Any]
    first_item: int

    empty = staticmethod(allocate)

    def map(
        self,
        formula: Formula,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        refusal: Callable[[int], str] | str = "",
    ) -> None:
        shape = outputs[0].shape
        per_item = outputs[0].size // shape[0]
        arrays = [_flat(array, shape) for array in inputs]
        # Only samplers are commonly called on scalars alone, so only they get a kernel for it.
        all_scalars = False
        if takes_random(formula):
            all_scalars = all(array.size == 1 for array in arrays)
            arrays.append(self._stream_state(per_item))
        count = len(arrays)
        arrays += [array.ravel() for array in outputs]
        dtypes = [array.dtype for array in arrays]
        status = _map_kernel(formula, self.call.bounds, all_scalars, count, *dtypes)(tuple(arrays))
        if status == OUT_OF_BOUNDS:
            raise OutOfDomainError
        if status != SUCCEEDED:
            reason = refusal if isinstance(refusal, str) else refusal(status)
            raise RefusedError(reason, self.first_item + status // per_item)

    def _stream_state(self, per_item: int) -> Array:
        position = (self.options["offset"] + self.first_item) * per_item
        return stream_state(self.call.stream, self.options["seed"], position)

    def map_rows(
        self, formula: RowFormula, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> None:
        operands = (*inputs, *outputs)
        layout = np.array([len(outputs[0]), *[array.shape[1] for array in operands]], INT64)
        arrays = (layout, *[array.ravel() for array in operands])
        _row_kernel(formula, 1 + len(inputs), *[array.dtype for array in arrays])(arrays)
