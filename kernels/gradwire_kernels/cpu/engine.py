"""Runs an op on the CPU, block by block."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pyarrow as pa

from ..formula import Array, Bound, Formula, Op, OutOfDomainError, RowFormula
from ..simd.emit import FLOAT32, INT64, Dtype
from .blocks import Extent, extents, flat_input
from .jit import Kernel, compile_kernel
from .map_kernel import emit_map
from .pool import for_each
from .row_kernel import emit_rows

# Long enough to hide Python's part, short enough for a block's temporaries to stay in cache.
_LARGEST_BLOCK = 65536
_SMALLEST_BLOCK = 16384
_POOLED_FROM_BYTES = 1 << 17


def _allocate(size: int, dtype: Dtype) -> Array:
    """Arrow's pool reuses freed memory, where fresh pages would each cost a fault."""
    if size * dtype.itemsize < _POOLED_FROM_BYTES:
        return np.empty(size, dtype)
    return np.frombuffer(pa.allocate_buffer(size * dtype.itemsize), dtype)


def _kernel_dtype(dtype: Dtype) -> Dtype:
    return FLOAT32 if dtype == np.float16 else dtype


@cache
def _map_kernel(formula: Formula, bounds: tuple[Bound, ...], inputs: int, *dtypes: Dtype) -> Kernel:
    emit = partial(emit_map, formula, bounds)
    return compile_kernel(formula, f"map {bounds}", emit, dtypes[:inputs], dtypes[inputs:])


@cache
def _row_kernel(formula: RowFormula, inputs: int, *dtypes: Dtype) -> Kernel:
    emit = partial(emit_rows, formula)
    return compile_kernel(formula, "rows", emit, dtypes[:inputs], dtypes[inputs:])


@dataclass(slots=True)
class _Block:
    size: int
    row_length: int
    bounds: tuple[Bound, ...]

    def temporary(self, dtype: Dtype) -> Array:
        return _allocate(self.size, dtype)

    def map(self, formula: Formula, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        arrays = (*inputs, *outputs)
        if _map_kernel(formula, self.bounds, len(inputs), *[a.dtype for a in arrays])(arrays):
            raise OutOfDomainError

    def map_rows(
        self, formula: RowFormula, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> None:
        arrays = (np.array([self.row_length], INT64), *inputs, *outputs)
        _row_kernel(formula, 1 + len(inputs), *[a.dtype for a in arrays])(arrays)


class CpuEngine:
    device = "cpu"

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def run(
        self,
        op: Op,
        inputs: Sequence[Array],
        shape: tuple[int, ...],
        dtype: Dtype,
        output_count: int,
        bounds: tuple[Bound, ...],
    ) -> list[Array]:
        """The op's outputs. Each input must broadcast to `shape`, and is converted to `dtype`."""
        size, working = math.prod(shape), _kernel_dtype(dtype)
        outputs = [_allocate(size, dtype) for _ in range(output_count)]

        def run_block(extent: Extent) -> None:
            block = _Block(extent.stop - extent.start, shape[-1] if shape else 1, bounds)
            flat = [flat_input(tensor, shape, extent, working) for tensor in inputs]
            parts = [output[extent.start : extent.stop] for output in outputs]
            if working == dtype:
                op.compute(block, *flat, *parts)
                return
            wide = [block.temporary(working) for _ in parts]
            op.compute(block, *flat, *wide)
            with np.errstate(all="ignore"):
                for part, result in zip(parts, wide, strict=True):
                    part[:] = result

        if size > _SMALLEST_BLOCK:
            most = min(max(size // (4 * self.threads), _SMALLEST_BLOCK), _LARGEST_BLOCK)
            for_each(run_block, extents(shape, most, op.whole_rows), self.threads)
        elif size:
            run_block(Extent((), 0, size))
        return [output.reshape(shape) for output in outputs]
