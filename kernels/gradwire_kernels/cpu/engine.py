"""Runs an op on the CPU."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..elementwise.ops import BinaryCall, BinaryOp
from ..linalg.ops import MatrixCall, MatrixOp
from ..op import Array, Call, Op
from .allocation import allocate
from .blocks import Extent, block_of, extents
from .broadcast.run import run_binary
from .launch import CpuBlock
from .matrices.run import run_matrices
from .pool import for_each

# Several blocks a thread even out the load; a few grains a block keep temporaries in cache.
_BLOCKS_PER_THREAD = 4
_MOST_GRAINS_PER_BLOCK = 4


class CpuEngine:
    device = "cpu"

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def run_binary(
        self, op: BinaryOp, call: BinaryCall, inputs: Sequence[Array | None]
    ) -> list[Array | None]:
        return run_binary(op, call, inputs, self.threads)

    def run_matrices(
        self, op: MatrixOp, call: MatrixCall, inputs: Sequence[Array]
    ) -> tuple[list[Array], Array | None]:
        return run_matrices(op, call, inputs, self.threads)

    def run(
        self, op: Op, call: Call, inputs: Sequence[Array], options: Mapping[str, Any]
    ) -> list[Array]:
        items = math.prod(call.batch)
        outputs = [allocate((items, *row), dtype) for dtype, row in call.outputs]

        def run_block(extent: Extent) -> None:
            op.compute(
                CpuBlock(call, options, extent.start),
                *[
                    block_of(tensor, call.batch, call.row, extent, dtype)
                    for tensor, dtype in zip(inputs, call.input_dtypes, strict=True)
                ],
                *[output[extent.start : extent.stop] for output in outputs],
            )

        grain = max(1, op.grain(call, inputs, options))
        if items > grain:
            share = items // (_BLOCKS_PER_THREAD * self.threads)
            most = min(max(share, grain), _MOST_GRAINS_PER_BLOCK * grain)
            for_each(run_block, extents(call.batch, most), self.threads)
        elif items:
            run_block(Extent((), 0, items))
        return [output.reshape(call.batch + output.shape[1:]) for output in outputs]
