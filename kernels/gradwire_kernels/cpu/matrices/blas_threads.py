"""Keeps BLAS's threads and ours from competing for the same cores."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import threadpoolctl

_lock = threading.Lock()


@cache
def _libraries() -> Any:
    """Looked up on first use, by when SciPy's is loaded."""
    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """The count belongs to the whole process, so calls take turns, and each puts it back."""
    with _lock:
        changed = [
            (library, had) for library in _libraries() if (had := library.num_threads) != count
        ]
        for library, _ in changed:
            library.set_num_threads(count)
        try:
            yield
        finally:
            for library, had in changed:
                library.set_num_threads(had)
