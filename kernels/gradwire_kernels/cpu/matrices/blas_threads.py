"""Keeps BLAS's threads and ours from competing for the same cores."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import threadpoolctl


@cache
def _libraries() -> Any:
    """Looked up on first use, by when SciPy's is loaded."""
    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


def _set(library: Any, count: int) -> None:
    """threadpoolctl heeds only the thread that it last heard from, until that is cleared."""
    threadpoolctl.OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(count)
    threadpoolctl.OpenBLASController.clear_controlling_thread()


class _Setting:
    """The count belongs to the whole process. Calls that want the same one run together."""

    def __init__(self) -> None:
        self._turnstile, self._changed = threading.Lock(), threading.Condition()
        self._count = self._users = 0
        self._before: list[tuple[Any, int]] = []

    @contextmanager
    def __call__(self, count: int) -> Iterator[None]:
        with self._turnstile, self._changed:
            self._changed.wait_for(lambda: not self._users or self._count == count)
            if not self._users:
                settings = ((library, library.num_threads) for library in _libraries())
                self._before = [(library, had) for library, had in settings if had != count]
                for library, _ in self._before:
                    _set(library, count)
            self._count, self._users = count, self._users + 1
        try:
            yield
        finally:
            with self._changed:
                self._users -= 1
                if not self._users:
                    for library, had in self._before:
                        _set(library, had)
                    self._changed.notify()


blas_threads = _Setting()
