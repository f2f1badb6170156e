"""Validates a call and runs its kernels. The service and `LocalClient` both come through here."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gradwire_kernels as kernels
from gradwire import ConfigurationError, LimitError
from gradwire.declaration import Op
from gradwire.tensors import Array

from .plans import Planned, plan
from .plans.cost import Cost
from .settings import ComputeSettings

_STREAM_OPTIONS = ("seed", "offset")


class Job(NamedTuple):
    """A call that is valid, as far as can be told without its values."""

    op: Op[..., Any]
    planned: Planned
    tensors: Mapping[str, Array]
    options: Mapping[str, Any]

    @property
    def cost(self) -> Cost:
        planned = self.planned
        planned.cost = planned.cost or planned.plan.cost(self.tensors, self.options)
        return planned.cost


class Runner:
    def __init__(self, settings: ComputeSettings) -> None:
        try:
            self.engine = kernels.open_engine(settings.device, settings.threads)
        except kernels.DeviceUnavailableError as error:
            raise ConfigurationError(f"device: no GPU can be used: {error}") from None
        self._serial_engine = kernels.CpuEngine(1) if self.engine.device == "cpu" else self.engine
        self._max_output_bytes = settings.max_output_bytes

    def prepare(
        self,
        op: Op[..., Any],
        tensors: Mapping[str, Array],
        options: Mapping[str, Any],
        max_output_bytes: float = math.inf,
    ) -> Job:
        """`options` are as `checked_options` gives them."""
        if op.complete:
            tensors, options = dict(tensors), dict(options)
            op.complete(tensors, options)
        varying = _STREAM_OPTIONS if "seed" in options else ()
        planned = plan(
            op,
            tuple([(name, tensor.dtype, tensor.shape) for name, tensor in tensors.items()]),
            tuple([item for item in options.items() if item[0] not in varying]),
        )
        size, limit = planned.output_bytes, min(max_output_bytes, self._max_output_bytes)
        if size > limit:
            shape = planned.plan.outputs[0][0]
            message = f"a result of shape {shape} takes {size} bytes; the limit is {limit}"
            raise LimitError(message, size=size, limit=limit)
        return Job(op, planned, tensors, options)

    def run(self, job: Job, in_this_thread: bool = False) -> Sequence[Array | None]:
        _, planned, tensors, options = job
        engine = self._serial_engine if in_this_thread else self.engine
        try:
            outputs = engine.execute(lambda: planned.plan.run(engine, tensors, options), tensors)
        except MemoryError:
            size = planned.output_bytes
            message = f"there is no {engine.device} memory for results of {size} bytes"
            raise LimitError(message) from None
        planned.has_run = True
        return outputs
