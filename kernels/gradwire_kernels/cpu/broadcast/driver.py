"""The loop over tiles that follows a schedule."""

from ...simd.control import for_range, when
from ...simd.emit import INT64
from ...simd.memory import Pointer, Variable, stack_buffer
from ...simd.vector import Vector, at_most, constant, where
from ..crew import Job, array_address, shared_tasks
from ..jit import call, read
from .records import MOST_SLOTS, WIDEST_STEP, Halving, Schedule, Sink, Source

_MOST_AXES = 16


def _flag(condition: Vector) -> Vector:
    return condition.astype(INT64)


class _Worker:
    def __init__(self, job: Vector, number: Vector) -> None:
        self.job: Job[Vector] = read(Job, job)
        self.plan: Schedule[Vector] = read(Schedule, self.job.plan)
        self._workspace: Vector = self.job.scratch + number * self.plan.workspace_bytes
        self._partials: Vector = self.job.scratch + self.job.workers * self.plan.workspace_bytes
        self._spare = self._workspace + self.plan.spare
        self._position = stack_buffer(INT64, _MOST_AXES + 1)
        self._operands, self._masks = (stack_buffer(INT64, MOST_SLOTS) for _ in range(2))
        # The address that each source's buffer was last filled from, with a whole tile.
        self._held = stack_buffer(INT64, MOST_SLOTS)
        with for_range(0, MOST_SLOTS) as slot:
            self._operands[slot] = self._masks[slot] = self._held[slot] = constant(0, INT64)

    def move_to(self, tile: Vector) -> Vector:
        """Returns the tile's length along the split axis."""
        plan, remaining = self.plan, Variable(tile)
        self._position[plan.axes] = tile.full(0)
        with for_range(0, plan.axes) as from_last:
            axis = plan.axes - 1 - from_last
            steps = Pointer.at(plan.steps, INT64)[axis]
            self._position[axis] = remaining.get() % steps
            remaining.set(remaining.get() / steps)
        return at_most(plan.chunk, plan.split_length - self._position[plan.split] * plan.chunk)

    def _address(self, operand: Source[Vector] | Sink[Vector]) -> Vector:
        address = Variable(array_address(self.job, operand.slot))
        with for_range(0, self.plan.axes) as axis:
            address.set(
                address.get() + self._position[axis] * Pointer.at(operand.strides, INT64)[axis]
            )
        return address.get()

    def _fetch(self, source: Source[Vector], length: Vector) -> None:
        address, buffer = self._address(source), self._workspace + source.buffer
        gathers, converts, count = source.gather != 0, source.convert != 0, length * self.plan.inner
        count = where(source.mask == 0, at_most(count, WIDEST_STEP), count)
        self._operands[source.slot] = where(gathers | converts, buffer, address)
        self._masks[source.slot] = source.mask
        with when(self._held[source.slot] != address):
            gathered = where(converts, self._spare, buffer)
            with when(gathers):
                runs = source.run_offsets, source.run_length, source.run_step
                call(source.gather, gathered, address, count * source.words, *runs)
            with when(converts):
                call(source.convert, buffer, where(gathers, gathered, address), count)
            self._held[source.slot] = where(length == self.plan.chunk, address, 0)

    def deliver(self, sink: Sink[Vector], values: Vector, length: Vector) -> None:
        """Sums pairwise over the tile's own axes, and writes the result."""
        result, other = Variable(values), Variable(self._spare)
        with for_range(0, sink.halving_count) as index:
            step: Halving[Vector] = read(Halving, sink.halvings, index)
            source, target = result.get(), other.get()
            call(step.routine, target, source, step.rows, step.length, step.kept)
            result.set(target)
            other.set(source)
        count = where(sink.keeps_split != 0, length, 1) * sink.kept_inner
        call(sink.convert, self._address(sink), result.get(), count)

    def local_sums(self, sink: Sink[Vector], minor: Vector) -> Vector:
        return self._workspace + sink.sums + minor * sink.sums_bytes

    def partial_sums(self, sink: Sink[Vector], task: Vector, minor: Vector) -> Vector:
        return (
            self._partials
            + sink.partials
            + (task * self.plan.minor_tiles + minor) * sink.sums_bytes
        )

    def run_task(self, task: Vector) -> None:
        plan, edges = self.plan, Pointer.at(self.plan.task_edges, INT64)
        start, stop = edges[task], edges[task + 1]
        with for_range(start, stop) as tile:
            length = self.move_to(tile)
            with for_range(0, plan.source_count) as index:
                self._fetch(read(Source, plan.sources, index), length)
            with for_range(0, plan.sink_count) as index:
                sink: Sink[Vector] = read(Sink, plan.sinks, index)
                buffer = self._workspace + sink.buffer
                self._operands[sink.slot] = where(sink.convert != 0, buffer, self._address(sink))
            tables = self._operands.as_integer(), self._masks.as_integer()
            call(plan.compute, *tables, length * plan.inner)
            with for_range(0, plan.sink_count) as index:
                sink = read(Sink, plan.sinks, index)
                with when(sink.convert != 0):
                    self._collect(sink, task, (start, tile, stop), length)

    def _collect(
        self, sink: Sink[Vector], task: Vector, tiles: tuple[Vector, ...], length: Vector
    ) -> None:
        """Add the tile to its sums, and deliver those that are complete."""
        plan, (start, tile, stop) = self.plan, tiles
        values = Variable(self._workspace + sink.buffer)
        complete = Variable(sink.accumulate == 0)
        with when(sink.accumulate != 0):
            minor, major = tile % plan.minor_tiles, tile / plan.minor_tiles % plan.major_tiles
            over_major, merges = sink.over_major != 0, sink.merge != 0
            first = where(over_major, (major == 0) | (tile - minor == start), minor == 0)
            ends_major = (major == plan.major_tiles - 1) | (tile - minor + plan.minor_tiles == stop)
            last = where(over_major, ends_major, minor == plan.minor_tiles - 1)
            local = self.local_sums(sink, where(over_major, minor, 0))
            sums = where(merges, self.partial_sums(sink, task, minor), local)
            count = length * plan.inner * sink.parts
            flags = _flag(first), _flag(last)
            call(sink.accumulate, sums, values.get(), count, sink.sums_count, *flags)
            values.set(sums)
            complete.set(last & ~merges)
        with when(complete.get()):
            self.deliver(sink, values.get(), length)


def work(job: Vector, number: Vector) -> None:
    worker = _Worker(job, number)
    with shared_tasks(worker.job, number, worker.plan.tasks) as task:
        worker.run_task(task)


def finish(job: Vector) -> None:
    """Add up, in a fixed order, the partial sums that the tasks left."""
    worker = _Worker(job, job.full(0))
    plan = worker.plan
    with for_range(0, plan.sink_count) as index:
        sink: Sink[Vector] = read(Sink, plan.sinks, index)
        sums, size = worker.local_sums(sink, job.full(0)), sink.sums_count
        with (
            when(sink.merge != 0),
            for_range(0, plan.tasks, plan.segments) as first_task,
            for_range(0, plan.minor_tiles) as minor,
        ):
            with for_range(0, plan.segments) as segment:
                partial = worker.partial_sums(sink, first_task + segment, minor)
                call(
                    sink.merge,
                    sums,
                    partial,
                    size,
                    size,
                    _flag(segment == 0),
                    _flag(segment == plan.segments - 1),
                )
            first_tile = Pointer.at(plan.task_edges, INT64)[first_task]
            worker.deliver(sink, sums, worker.move_to(first_tile + minor))
