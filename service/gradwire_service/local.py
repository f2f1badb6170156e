"""The client that needs no server."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from gradwire import DtypeError
from gradwire.batch import Batch, outcome_of
from gradwire.declaration import BlockingCaller, Op
from gradwire.ops import Ops
from gradwire.parameters import Query
from gradwire.tensors import Array, as_array

from .runner import Runner
from .settings import ComputeSettings, Device
from .validation import checked_options


class LocalClient(Ops, BlockingCaller):
    """The methods of `gradwire.Client`, run in the caller's thread. Threads may share one.

    A setting left out is read from GRADWIRE_<NAME>, or else has the service's default.
    On a GPU, a call that is given any device array returns CuPy arrays.
    """

    def __init__(
        self,
        device: Device | None = None,
        threads: int | None = None,
        *,
        max_output_bytes: int | None = None,
    ) -> None:
        self._runner = Runner(
            ComputeSettings.load(device=device, threads=threads, max_output_bytes=max_output_bytes)
        )

    def _as_tensor(self, name: str, value: Any, whole: bool) -> Array:
        try:
            resident = self._runner.engine.adopt(value)
        except (ValueError, TypeError, BufferError) as error:
            raise DtypeError(f"{name} cannot be used: {error}") from None
        return as_array(name, value, whole) if resident is None else resident

    def _call(self, op: Op[..., Any], tensors: dict[str, Array], query: Query) -> Any:
        job = self._runner.prepare(op, tensors, checked_options(op, query))
        return op.result(self._runner.run(job))

    @contextmanager
    def batch(self) -> Iterator[Batch]:
        """Collects calls, and runs them when the block ends."""
        yield (batch := Batch(self))
        batch._send(lambda calls: [outcome_of(self._call, *call) for call in calls])

    def close(self) -> None:
        """There is nothing to release; this lets a LocalClient stand in for a Client."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
