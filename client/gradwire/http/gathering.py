"""Sends the small calls that concurrent callers make as one request, which shares its cost."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

from .. import frames
from .exchange import Exchange, Sender
from .transport import Flight

GATHERED_BELOW_BYTES = 1 << 15
_REQUESTS_IN_FLIGHT = 2  # So that the service works on one while the other is on its way.

# Is given what each caller left with its call, and that call's result, error or ALONE.
Deliver = Callable[[list[tuple[Any, Any]]], None]


class Gatherer:
    """Nothing waits for company: a request takes the calls that came during the one before."""

    def __init__(self, sender: Sender, threads: Executor, deliver: Deliver) -> None:
        self._sender, self._threads, self._deliver = sender, threads, deliver
        self._lock = threading.Lock()
        self._waiting: list[tuple[Any, Exchange]] = []
        self._sending = 0

    def add(self, waiter: Any, exchange: Exchange) -> None:
        with self._lock:
            self._waiting.append((waiter, exchange))
            if self._sending < _REQUESTS_IN_FLIGHT:
                self._threads.submit(self._send_all)
                self._sending += 1

    def _send_all(self) -> None:
        while True:
            with self._lock:
                taken = self._waiting[: frames.MOST_CALLS]
                del self._waiting[: frames.MOST_CALLS]
                if not taken:
                    self._sending -= 1
                    return
            waiters, exchanges = zip(*taken, strict=True)
            try:
                outcomes = self._sender.together(exchanges, Flight(), quick=True)
            except Exception as error:  # Or else these callers would wait for ever.
                outcomes = [error] * len(taken)
            self._deliver(list(zip(waiters, outcomes, strict=True)))
