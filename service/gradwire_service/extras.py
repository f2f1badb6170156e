"""Says what to install when only the client is."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needing_server_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        advice = 'this needs the server extra: pip install "gradwire[server]"'
        raise ModuleNotFoundError(f"{error}; {advice}", name=error.name) from None
