"""The client that needs no server."""

from typing import Any, Self

from gradwire.declaration import BlockingCaller, Op
from gradwire.ops import Ops
from gradwire.parameters import Query
from gradwire.tensors import Array

from .runner import Runner
from .settings import ComputeSettings, Device
from .validation import checked_options


class LocalClient(Ops, BlockingCaller):
    """The methods of `gradwire.Client`, run in the caller's thread. Threads may share one.

    A setting left out is read from GRADWIRE_<NAME>, or else has the service's default.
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

    def _call(self, op: Op[..., Any], tensors: dict[str, Array], query: Query) -> Any:
        return op.result(self._runner.run(op, tensors, checked_options(op, query)))

    def close(self) -> None:
        """There is nothing to release; this lets a LocalClient stand in for a Client."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
