"""The loop that takes a program's steps over a batch, a cache-sized chunk at a time."""

import inspect
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import Generic, NamedTuple

from ...linalg.matrix import Matrix
from ...simd.control import for_range, unrolling, when
from ...simd.emit import INT64, Dtype
from ...simd.lanes import any_lane
from ...simd.memory import Pointer, stack_buffer
from ...simd.vector import Vector, at_most
from ..crew import shared_tasks
from ..jit import Field, call, read

# Where a matrix can be. The call's arrays follow these.
ABSOLUTE, WORKSPACE, FIRST_ARRAY = range(3)
MOST_PLACES = FIRST_ARRAY + 8


class Placed(NamedTuple, Generic[Field]):
    place: Field
    offset: Field  # In bytes.
    rows: Field
    columns: Field
    row_step: Field  # In numbers.
    column_step: Field


class Job(NamedTuple, Generic[Field]):
    """After it come each place's address and its bytes per item, then the workers' claims."""

    workers: Field
    items: Field
    chunk: Field  # Items.
    tasks: Field
    step_count: Field
    steps: Field  # A table: each step's routine, and the address of its guard and operands.
    workspace_bytes: Field


class Action(NamedTuple):
    """All that a step's code depends on."""

    body: Callable[..., None]
    constants: tuple[Hashable, ...]
    operands: int
    guarded: bool
    dtype: Dtype
    lanes: int
    # For tiny matrices, the last four fields of each Placed, so that their loops unroll.
    shapes: tuple[tuple[int, ...], ...] | None


def take_step(action: Action, operands: Vector, places: Vector, items: Vector) -> None:
    """Applies a step to each group of items in a chunk."""
    table, count = Pointer.at(places, INT64), action.operands
    placed: list[Placed[Vector]] = [
        read(Placed, operands, n) for n in range(count + action.guarded)
    ]
    shapes = [each[2:] for each in placed]
    if action.shapes:
        shapes = [tuple(map(items.full, shape)) for shape in action.shapes]  # type: ignore[misc]
    starts = [(table[2 * each.place] + each.offset, table[2 * each.place + 1]) for each in placed]
    with for_range(0, items, action.lanes) as first, unrolling(action.shapes is not None):
        matrices = [
            Matrix(Pointer.at(start + first * item_bytes, action.dtype), *shape, action.lanes)
            for shape, (start, item_bytes) in zip(shapes, starts, strict=True)
        ]
        extras = {}
        if "items" in inspect.signature(action.body).parameters:
            item_step = starts[count - 1][1] / action.dtype.itemsize
            extras = {"item_step": item_step, "items": at_most(items - first, action.lanes)}
        with when(any_lane(matrices[-1][0, 0] != 0)) if action.guarded else nullcontext():
            action.body(*action.constants, *matrices[:count], **extras)


def work(address: Vector, number: Vector) -> None:
    job: Job[Vector] = read(Job, address)
    given, places = (
        Pointer.at(address, INT64) + len(Job._fields),
        stack_buffer(INT64, 2 * MOST_PLACES),
    )
    with for_range(0, 2 * MOST_PLACES) as entry:
        places[entry] = given[entry]
    places[2 * WORKSPACE] = given[2 * WORKSPACE] + number * job.workspace_bytes
    chunks = (job.items + job.chunk - 1) / job.chunk
    with (
        shared_tasks(given + 2 * MOST_PLACES, number, job.workers, job.tasks) as task,
        for_range(task * chunks / job.tasks, (task + 1) * chunks / job.tasks) as chunk,
    ):
        first = chunk * job.chunk
        with for_range(2 * FIRST_ARRAY, 2 * MOST_PLACES, 2) as entry:
            places[entry] = given[entry] + first * given[entry + 1]
        with for_range(0, 2 * job.step_count, 2) as entry:
            step = Pointer.at(job.steps, INT64) + entry
            call(step[0], step[1], places.as_integer(), at_most(job.chunk, job.items - first))
