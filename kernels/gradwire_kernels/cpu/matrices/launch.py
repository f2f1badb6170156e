"""Shares a program's items between threads, and starts the driver."""

from collections.abc import Sequence

import numpy as np

from ...op import Array
from ...simd.emit import INT64, UINT8
from ...simd.memory import CACHE_LINE
from ..allocation import address, allocate
from ..crew import run_together
from ..jit import routine
from . import driver
from .blas_threads import blas_threads
from .layout import Layout

_CHUNK_BYTES = 24 << 10  # Of arrays and temporaries, to stay in the first-level cache.
_TASK_BYTES = 64 << 10
BLAS_TAKES_TURNS_FROM = 32  # Below this side, BLAS uses no threads whatever its setting.
_BLAS_THREADS_FROM = 200  # The side at which threads within one matrix pay.


class Launch:
    """What is the same whenever a program runs on this many items."""

    def __init__(
        self, program: Layout, items: int, item_bytes: int, longest: int, threads: int
    ) -> None:
        group_bytes = max(1, program.group_bytes + program.lanes * item_bytes)
        groups = max(1, _CHUNK_BYTES // group_bytes)
        chunk = groups * program.lanes
        worth_sharing = items * group_bytes // (program.lanes * _TASK_BYTES)
        tasks = max(1, min(-(-items // chunk), worth_sharing))
        leaves_threads_idle = items < 2 * threads and items != threads
        within = program.uses_blas and longest >= _BLAS_THREADS_FROM and leaves_threads_idle
        workers, self._blas_threads = (1, threads) if within else (min(threads, tasks), 1)
        workspace_bytes = groups * program.group_bytes
        self._job = driver.Job(
            workers, items, chunk, tasks, program.step_count, program.steps, workspace_bytes
        )
        self._limits_blas = program.uses_blas and longest >= BLAS_TAKES_TURNS_FROM
        self._program, self._threads, self._work = program, threads, routine(driver.work)

    def __call__(self, arrays: Sequence[Array]) -> None:
        """Each array's first axis counts the items, or has a single one for all."""
        job, program = self._job, self._program
        workspace = allocate((job.workers * job.workspace_bytes + CACHE_LINE,), UINT8)
        aligned = -(-address(workspace) // CACHE_LINE) * CACHE_LINE
        places = [0, 0, aligned, program.group_bytes // program.lanes]
        for array in arrays:
            places += address(array), array.nbytes // job.items * (len(array) == job.items)
        zeros = [0] * (2 * driver.MOST_PLACES - len(places) + job.workers)
        table = np.array([*job, *places, *zeros], INT64)
        if not self._limits_blas:
            run_together(self._work, 0, table, job.workers, self._threads)
            return
        with blas_threads(self._blas_threads):
            run_together(self._work, 0, table, job.workers, self._threads)
