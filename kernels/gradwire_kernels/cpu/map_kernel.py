"""The kernel that applies a formula to each element, and checks the inputs as it reads them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..formula import Bound, Piecewise, Results, as_tuple
from ..guard import Guard
from ..simd.control import for_range
from ..simd.emit import INT64
from ..simd.memory import Span, table
from ..simd.vector import Vector, at_most
from .jit import register_bytes
from .regimes import TILE, Queue
from .streams import Reader, Writer

# A step of a series waits for the one before, so several registers' worth run side by side.
_REGISTERS_PER_VECTOR = 4
_SORTING_LANES = 16


def _lanes() -> int:
    return _REGISTERS_PER_VECTOR * register_bytes() // 8


def _sort(piecewise: Piecewise, queues: Sequence[Queue], start: Vector, remaining: Vector) -> None:
    lane = table(np.arange(_SORTING_LANES, dtype=INT64)).load(_SORTING_LANES)
    unclaimed = lane < remaining
    for mask, queue in zip(piecewise.masks[:-1], queues, strict=False):
        queue.push(start, unclaimed & mask)
        unclaimed &= ~mask
    queues[-1].push(start, unclaimed)


def _emit_plain(
    formula: Callable[..., Results], guard: Guard, inputs: list[Span], outputs: list[Span]
) -> None:
    lanes = _lanes()
    readers = [Reader(span, lanes) for span in inputs]
    writers = [Writer(span, lanes) for span in outputs]
    with for_range(0, outputs[0].size, lanes) as start:
        results = formula(*guard.check([reader.read(start) for reader in readers]))
        for writer, result in zip(writers, as_tuple(results), strict=True):
            writer.write(start, result)
    for writer in writers:
        writer.flush()


def _emit_piecewise(
    formula: Callable[..., Piecewise],
    regimes: int,
    guard: Guard,
    inputs: list[Span],
    outputs: list[Span],
) -> None:
    def compute(regime: int, *values: Vector) -> Results:
        return formula(*values).branches[regime]()

    size = outputs[0].size
    readers = [Reader(span, _SORTING_LANES) for span in inputs]
    queues = [Queue(_lanes()) for _ in range(regimes)]
    with for_range(0, size, TILE) as tile:
        with for_range(tile, at_most(tile + TILE, size), _SORTING_LANES) as start:
            values = guard.check([reader.read(start) for reader in readers])
            _sort(formula(*values), queues, start - tile, size - start)
        for regime, queue in enumerate(queues):
            queue.drain(partial(compute, regime), inputs, outputs, tile)


def emit_map(
    formula: Callable[..., Any], bounds: Sequence[Bound], inputs: list[Span], outputs: list[Span]
) -> Vector:
    guard = Guard(formula, bounds)
    # LLVM drops this trial, which only tells what kind of formula it is.
    trial = formula(*(span.data[0] for span in inputs))
    if isinstance(trial, Piecewise):
        _emit_piecewise(formula, len(trial.branches), guard, inputs, outputs)
    else:
        _emit_plain(formula, guard, inputs, outputs)
    return guard.failed.get()
