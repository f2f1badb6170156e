"""The bounded queue, and the threads that take jobs from it, off the event loop."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from gradwire import OverloadedError

Result = TypeVar("Result")

# More than one, so that a long job or a first-use compile does not hold up every other call.
_JOBS_AT_ONCE = 4


class Worker:
    """Used from the event loop's thread only."""

    def __init__(self, queue_size: int) -> None:
        self._threads = ThreadPoolExecutor(_JOBS_AT_ONCE, thread_name_prefix="gradwire-worker")
        self._queue_size = queue_size
        self._admitted = 0

    @contextmanager
    def place_in_queue(self) -> Iterator[None]:
        """Taken before a body is read, so that a refusal costs no memory."""
        if self._admitted >= self._queue_size:
            raise OverloadedError(f"the queue is full, with {self._admitted} calls; try again")
        self._admitted += 1
        try:
            yield
        finally:
            self._admitted -= 1

    async def run(self, job: Callable[[], Result]) -> Result:
        return await asyncio.wrap_future(self._threads.submit(job))

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
