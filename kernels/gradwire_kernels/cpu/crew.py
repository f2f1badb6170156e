"""Runs a compiled routine on several threads at once, for jobs too short to wake threads for.

Waking a thread takes as long as a million multiplications. So after a job, helpers stay in
compiled code for a moment, without the GIL, watching a mailbox for the next one.
"""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache

import numpy as np

from ..op import Array
from ..simd.control import for_range, loop_while, when
from ..simd.emit import INT32, INT64, builder, call_external, llvm_type
from ..simd.memory import Index, Pointer, Span, Variable, as_index
from ..simd.vector import Vector, constant
from .jit import Kernel, call, compile_kernel
from .pool import helpers

# The mailbox: a job's number while it is open and else 0, how many helpers are in it, how many
# places have been claimed, how many there are, and what to call.
_OPEN, _INSIDE, _CLAIMED, _PLACES, _WORK, _JOB, _POSTED = range(7)
_PATIENCE = 1000  # Yields of the CPU, each a fraction of a microsecond.


def _fetch_and_add(cell: Pointer, amount: Index) -> Vector:
    return cell.update_atomically("add", as_index(amount), "seq_cst")


def _peek(cell: Pointer) -> Vector:
    address = builder().bitcast(cell.address, llvm_type(INT64).as_pointer())
    return Vector(builder().load_atomic(address, "seq_cst", INT64.itemsize), INT64)


def _yield_cpu() -> None:
    call_external("SwitchToThread" if os.name == "nt" else "sched_yield", llvm_type(INT32))


@contextmanager
def shared_tasks(
    claimed: Pointer, number: Vector, workers: Vector, tasks: Vector
) -> Iterator[Vector]:
    """A loop over this worker's share of the tasks, and then over what is left of the others'.

    `claimed` is a zero for each worker. With fixed shares, repeated calls find their data in the
    same core's cache.
    """
    with for_range(number, number + workers) as turn:
        share = turn % workers
        first, stop = (edge * tasks / workers for edge in (share, share + 1))
        task = Variable(first + _fetch_and_add(claimed + share, 1))
        with loop_while(lambda: task.get() < stop):
            yield task.get()
            task.set(first + _fetch_and_add(claimed + share, 1))


def _lead(inputs: list[Span], outputs: list[Span]) -> Vector:
    work, finish, places = (inputs[0].data[n] for n in range(3))
    job, mailbox = outputs[0].data.as_integer(), outputs[1].data
    with when(places > 1):
        mailbox[_CLAIMED], mailbox[_PLACES] = constant(1, INT64), places
        mailbox[_WORK], mailbox[_JOB] = work, job
        mailbox[_POSTED] = mailbox[_POSTED] + 1
        _fetch_and_add(mailbox + _OPEN, mailbox[_POSTED])
    call(work, job, 0)
    with when(places > 1):
        _fetch_and_add(mailbox + _OPEN, -mailbox[_POSTED])
        with loop_while(lambda: _peek(mailbox + _INSIDE) != 0):
            _yield_cpu()
    with when(finish != 0):
        call(finish, job)
    return job


def _help(inputs: list[Span], outputs: list[Span]) -> Vector:
    mailbox = outputs[0].data
    idle, done = Variable(constant(0, INT64)), Variable(constant(0, INT64))
    with loop_while(lambda: idle.get() < _PATIENCE):
        posted = _peek(mailbox + _OPEN)
        with when((posted != 0) & (posted != done.get())):
            _fetch_and_add(mailbox + _INSIDE, 1)
            # The leader closes a job before it waits for those inside, so look again from inside.
            with when(_peek(mailbox + _OPEN) == posted):
                place = _fetch_and_add(mailbox + _CLAIMED, 1)
                with when(place < mailbox[_PLACES]):
                    call(mailbox[_WORK], mailbox[_JOB], place)
                    idle.set(constant(0, INT64))
            _fetch_and_add(mailbox + _INSIDE, -1)
            done.set(posted)
        _yield_cpu()
        idle.set(idle.get() + 1)
    return done.get()


class _Crew:
    def __init__(self) -> None:
        self.lead: Kernel = compile_kernel(_lead, "", _lead, [INT64], [INT64, INT64])
        self.help: Kernel = compile_kernel(_help, "", _help, [], [INT64])
        self.mailbox = np.zeros(_POSTED + 1, INT64)
        self.led = threading.Lock()
        self.watching: list[Future[int]] = []


_crew = cache(_Crew)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_crew.cache_clear)


def run_together(work: int, finish: int, job: Array, workers: int, threads: int) -> None:
    """Call `work(job, number)` on up to `workers` threads, then any `finish(job)` on this one.

    `work` must get through the job even if no helper comes, as when another call has the crew.
    """
    crew = _crew()
    if workers == 1 or not crew.led.acquire(blocking=False):
        crew.lead((np.array([work, finish, 1]), job, crew.mailbox))
        return
    try:
        crew.watching = [helper for helper in crew.watching if not helper.done()]
        for _ in range(workers - 1 - len(crew.watching)):
            crew.watching.append(helpers(threads - 1).submit(crew.help, (crew.mailbox,)))
        crew.lead((np.array([work, finish, workers]), job, crew.mailbox))
    finally:
        crew.led.release()
