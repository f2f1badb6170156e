"""Validates a call and runs its kernels. The service and `LocalClient` both come through here."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import gradwire_kernels as kernels
from gradwire import ConfigurationError, LimitError
from gradwire.declaration import Op
from gradwire.tensors import Array

from .plans import plan
from .settings import ComputeSettings

_STREAM_OPTIONS = ("seed", "offset")


class Runner:
    def __init__(self, settings: ComputeSettings) -> None:
        try:
            self.engine = kernels.open_engine(settings.device, settings.threads)
        except kernels.DeviceUnavailableError as error:
            raise ConfigurationError(f"device: no GPU can be used: {error}") from None
        self.max_output_bytes = settings.max_output_bytes

    def run(
        self,
        op: Op[..., Any],
        tensors: Mapping[str, Array],
        options: Mapping[str, Any],
        max_output_bytes: float = math.inf,
    ) -> Sequence[Array | None]:
        """`options` are as `checked_options` gives them."""
        if op.complete:
            tensors, options = dict(tensors), dict(options)
            op.complete(tensors, options)
        varying = _STREAM_OPTIONS if "seed" in options else ()
        planned, size = plan(
            op,
            tuple([(name, tensor.dtype, tensor.shape) for name, tensor in tensors.items()]),
            tuple([item for item in options.items() if item[0] not in varying]),
        )
        limit = min(max_output_bytes, self.max_output_bytes)
        if size > limit:
            shape = planned.outputs[0][0]
            raise LimitError(f"a result of shape {shape} takes {size} bytes; the limit is {limit}")
        try:
            return self.engine.execute(lambda: planned.run(self.engine, tensors, options), tensors)
        except MemoryError:
            raise LimitError(
                f"there is no {self.engine.device} memory for results of {size} bytes"
            ) from None
