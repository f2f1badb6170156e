"""The int64 records that a schedule is made of. Python fills them, and the driver reads them.

A routine's address is 0 where the step is not needed. Buffers are offsets into a thread's
workspace, and tables are addresses.
"""

from typing import Generic, NamedTuple

from ..jit import Field

MOST_SLOTS = 13  # Third order has eight inputs and five outputs.
WIDEST_STEP = 64  # The most elements that `compute` reads at once.


class Schedule(NamedTuple, Generic[Field]):
    compute: Field
    tasks: Field
    task_edges: Field
    segments: Field
    axes: Field  # Of the grid of tiles.
    steps: Field  # A table: the grid's length along each axis.
    major_tiles: Field
    minor_tiles: Field
    split: Field  # Which axis of the grid is the split one, or `axes` if none is.
    split_length: Field
    chunk: Field
    inner: Field  # Elements for each step along the split axis.
    source_count: Field
    sources: Field
    sink_count: Field
    sinks: Field
    workspace_bytes: Field
    spare: Field  # A buffer for any step's own use.


class Source(NamedTuple, Generic[Field]):
    slot: Field  # Its place among the op's inputs and outputs.
    strides: Field  # A table: bytes for each step along each axis of the grid.
    mask: Field  # Of an element's index: 0 if the whole tile is one number, and else all ones.
    gather: Field
    words: Field  # For each element.
    run_offsets: Field
    run_length: Field
    run_step: Field
    convert: Field
    buffer: Field


class Halving(NamedTuple, Generic[Field]):
    routine: Field
    rows: Field
    length: Field
    kept: Field


class Sink(NamedTuple, Generic[Field]):
    slot: Field
    strides: Field
    buffer: Field
    parts: Field  # Real numbers for each element.
    accumulate: Field
    over_major: Field  # Whether it is summed along the major axes, and not the minor ones.
    sums: Field
    sums_count: Field  # Of real numbers.
    sums_bytes: Field
    partials: Field  # Its offset among the partial sums that tasks leave.
    merge: Field  # Accumulates those partial sums.
    halvings: Field  # A table.
    halving_count: Field
    convert: Field
    kept_inner: Field  # Elements that it keeps of `inner`.
    keeps_split: Field
