"""Keeps the calls in the service within its budget of memory and of places."""

import threading

import pyarrow as pa

from gradwire import LimitError, OverloadedError


class Budget:
    def __init__(self, most_bytes: int, most_requests: int) -> None:
        self.most_bytes, self.most_requests = most_bytes, most_requests
        self.bytes = self.requests = self.freed = 0
        self.lock = threading.RLock()


class Reservation:
    """One request's place and memory. They are taken before the body is read.

    Until the body says what the results will take, they are assumed to be as large as it is.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._held = self._needed = 0
        self._has_place = False

    def take_place(self) -> None:
        budget = self._budget
        if budget.requests >= budget.most_requests:
            raise OverloadedError(f"the queue is full, with {budget.requests} calls; try again")
        budget.requests += 1
        self._has_place = True

    def release(self) -> None:
        self._budget.requests -= self._has_place
        self._hold(0)

    def _hold(self, size: int) -> None:
        budget = self._budget
        with budget.lock:
            if size > self._held and budget.bytes + size - self._held > budget.most_bytes:
                raise OverloadedError(f"there is no room now for {size} bytes; try again")
            budget.bytes += size - self._held
            budget.freed += max(0, self._held - size)
            # The pool keeps what is freed for a while. Under load, that must fit in the budget too.
            if budget.bytes > budget.most_bytes // 2 and budget.freed > budget.most_bytes // 16:
                pa.default_memory_pool().release_unused()
                budget.freed = 0
            self._held = size

    def _check(self, size: int) -> None:
        if size > (limit := self._budget.most_bytes):
            message = f"the call needs {size} bytes of memory; the limit is {limit}"
            raise LimitError(message, size=size, limit=limit)

    def expect_body(self, size: int) -> None:
        self._check(size)
        self._hold(min(2 * size, self._budget.most_bytes))
        self._needed = size

    def add(self, size: int) -> None:
        """Called before this much more is allocated."""
        with self._budget.lock:
            self._check(needed := self._needed + size)
            self._hold(max(needed, self._held))
            self._needed = needed
