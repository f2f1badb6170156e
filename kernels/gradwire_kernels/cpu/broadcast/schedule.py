"""Works out, for one layout of one op's tensors, what the driver does to each operand."""

import math
from collections.abc import Sequence

import numpy as np

from ...elementwise.ops import BinaryCall, BinaryOp, Tensor
from ...elementwise.rules import RULES
from ...elementwise.storage import part_dtype, sum_dtype
from ...op import Array, Shape
from ...simd.emit import INT64, Dtype
from ...simd.memory import CACHE_LINE
from ..jit import Tables, routine
from . import routines
from .compute import compute
from .records import Schedule, Sink, Source
from .tiling import TILE, tiling

# With nothing to copy or sum there are no buffers to keep in cache.
_STREAMED_TILE = 8 * TILE
_PADDING = 5 * CACHE_LINE

# By slot: each input with its strides, and each output.
Inputs = dict[int, tuple[Tensor, Shape]]
Outputs = dict[int, Tensor]


def _contiguous_strides(shape: Shape, itemsize: int) -> Shape:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _runs(lengths: Shape, strides: Shape) -> tuple[Array, int, int]:
    """The offsets, length and step of the evenly spaced runs that a tile is made of."""
    axes = [(length, stride) for length, stride in zip(lengths, strides, strict=True) if length > 1]
    run, step = axes.pop() if axes else (1, 0)
    while axes and axes[-1][1] == run * step:
        run *= axes.pop()[0]
    offsets = np.zeros(1, INT64)
    for length, stride in axes:
        offsets = np.add.outer(offsets, np.arange(length) * stride).ravel()
    return offsets, run, step


def _operands(
    op: BinaryOp, call: BinaryCall, strides: Sequence[Shape | None]
) -> tuple[Inputs, Outputs]:
    read, computed = op.needs(call)
    inputs = {
        slot: (tensor, steps)
        for slot, tensor in read.items()
        if (steps := strides[slot]) is not None
    }
    return inputs, {len(call.inputs) + slot: tensor for slot, tensor in computed.items()}


class Planned:
    """A Schedule in memory."""

    def __init__(self, op: BinaryOp, call: BinaryCall, strides: Sequence[Shape | None]) -> None:
        self._table = Tables().add
        self.workspace_bytes = self.partial_bytes = 0
        operand_dtype, self._dtype = op.working_dtypes(call)
        inputs, outputs = _operands(op, call, strides)
        shape, (x, y) = call.shape, (inputs[slot][0] for slot in (0, 1))
        if all(_is_flat(*operand, shape) for operand in inputs.values()):
            flat = (math.prod(shape),)
            inputs = {
                n: (Tensor(flat, t.dtype), (t.dtype.itemsize,)) for n, (t, _) in inputs.items()
            }
            outputs = {n: Tensor(flat, t.dtype) for n, t in outputs.items()}
            tensors = [*(tensor for tensor, _ in inputs.values()), *outputs.values()]
            converts = any(tensor.dtype != self._dtype for tensor in tensors)
            self._tiling = tiling(flat, flat, flat, TILE if converts else _STREAMED_TILE)
        else:
            self._tiling = tiling(shape, *((x.shape, y.shape) if op.order else (shape, shape)))
        self.address = self._table(self._schedule(op, operand_dtype, inputs, outputs))

    def _schedule(
        self, op: BinaryOp, operand_dtype: Dtype, inputs: Inputs, outputs: Outputs
    ) -> Schedule[int]:
        grid, edges = self._tiling, self._tiling.task_edges()
        self.tasks = len(edges) - 1
        sources = [
            self._source(slot, *operand, operand_dtype if slot < 2 else self._dtype)
            for slot, operand in inputs.items()
            if slot >= 2 or not (op.order and RULES[op.name].linear)
        ]
        sinks = [self._sink(slot, tensor) for slot, tensor in outputs.items()]
        spare = self._buffer(16)
        axes = grid.grid_axes
        return Schedule(
            compute=routine(compute, op, operand_dtype, self._dtype),
            tasks=self.tasks,
            task_edges=self._table(edges),
            segments=grid.segments(),
            axes=len(axes),
            steps=self._table([grid.steps(axis) for axis in axes]),
            major_tiles=grid.tiles(grid.major),
            minor_tiles=grid.tiles(grid.minor),
            split=axes.index(grid.split) if grid.split in axes else len(axes),
            split_length=grid.shape[grid.split],
            chunk=grid.chunk,
            inner=math.prod(grid.tile[1:]),
            source_count=len(sources),
            sources=self._table(sources),
            sink_count=len(sinks),
            sinks=self._table(sinks),
            workspace_bytes=self.workspace_bytes,
            spare=spare,
        )

    def _bytes_for_tile(self, itemsize: int) -> int:
        size = math.prod(self._tiling.tile) * itemsize
        return size + -size % CACHE_LINE + _PADDING

    def _buffer(self, itemsize: int, count: int = 1) -> int:
        start = self.workspace_bytes
        self.workspace_bytes += count * self._bytes_for_tile(itemsize)
        return start

    def _grid_strides(self, strides: Shape) -> int:
        grid = self._tiling
        return self._table(
            [strides[a] * (grid.chunk if a == grid.split else 1) for a in grid.grid_axes]
        )

    def _source(self, slot: int, tensor: Tensor, strides: Shape, dtype: Dtype) -> Source[int]:
        strides = tuple(
            0 if n == 1 else step for n, step in zip(tensor.shape, strides, strict=True)
        )
        word = np.dtype(f"u{min(tensor.dtype.itemsize, 8)}")
        words = tensor.dtype.itemsize // word.itemsize
        tile, tile_strides = (
            (*self._tiling.tile, words),
            (*strides[self._tiling.split :], word.itemsize),
        )
        offsets, run, step = _runs(tile, tile_strides)
        in_place = len(offsets) == 1 and (step == word.itemsize or run == 1)
        converts = tensor.dtype != dtype
        return Source(
            slot=slot,
            strides=self._grid_strides(strides),
            gather=0 if in_place else routine(routines.gather, word),
            words=words,
            run_offsets=self._table(offsets),
            run_length=run,
            run_step=step,
            convert=routine(routines.convert, tensor.dtype, dtype) if converts else 0,
            buffer=0 if in_place and not converts else self._buffer(dtype.itemsize),
        )

    def _sink(self, slot: int, tensor: Tensor) -> Sink[int]:
        grid, part = self._tiling, part_dtype(self._dtype)
        parts = self._dtype.itemsize // part.itemsize
        over_major, over_minor = (
            any(tensor.shape[axis] == 1 for axis in axes) for axes in (grid.major, grid.minor)
        )
        accumulates, halvings = over_major or over_minor, grid.halvings(tensor.shape, parts)
        summed = sum_dtype(self._dtype) if accumulates else self._dtype
        in_place = not accumulates and not halvings and tensor.dtype == self._dtype
        open_tiles = grid.tiles(grid.minor) if over_major else int(accumulates)
        merges, partials = over_major and grid.segments() > 1, self.partial_bytes
        # Twice the room, for the rounding errors.
        sums_bytes = self._bytes_for_tile(2 * summed.itemsize)
        self.partial_bytes += merges * self.tasks * open_tiles * sums_bytes
        strides = _contiguous_strides(tensor.shape, tensor.dtype.itemsize)
        summed_part = part_dtype(summed)
        return Sink(
            slot=slot,
            strides=self._grid_strides(
                tuple(s * (n > 1) for n, s in zip(tensor.shape, strides, strict=True))
            ),
            buffer=0 if in_place else self._buffer(self._dtype.itemsize),
            parts=parts,
            accumulate=routine(routines.accumulate, part) if accumulates else 0,
            over_major=over_major,
            sums=self._buffer(2 * summed.itemsize, 1 if merges else open_tiles),
            sums_bytes=sums_bytes,
            partials=partials,
            merge=routine(routines.accumulate, summed_part) if merges else 0,
            fold=routine(routines.fold, summed_part) if halvings else 0,
            halvings=self._table(halvings),
            halving_count=len(halvings),
            convert=0 if in_place else routine(routines.convert, summed, tensor.dtype),
            kept_inner=math.prod(tensor.shape[grid.split + 1 :]),
            keeps_split=tensor.shape[grid.split] > 1,
        )


def _is_flat(tensor: Tensor, strides: Shape, shape: Shape) -> bool:
    axes = zip(shape, strides, _contiguous_strides(shape, tensor.dtype.itemsize), strict=True)
    return tensor.shape == shape and all(n == 1 or given == flat for n, given, flat in axes)
