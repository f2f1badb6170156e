"""Validates a call and runs its kernels. The service and `LocalClient` both come through here."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

import gradwire_kernels as kernels
from gradwire import ConfigurationError, LimitError
from gradwire.declaration import Op
from gradwire.tensors import Array

from .domains import check_domains, refusal
from .planning import plan
from .settings import ComputeSettings

_STREAM_OPTIONS = ("seed", "offset")


class Runner:
    def __init__(self, settings: ComputeSettings) -> None:
        if settings.device == "cuda":
            raise ConfigurationError("device: this version has no CUDA engine; use cpu or auto")
        self.engine = kernels.CpuEngine(settings.threads)
        self.max_output_bytes = settings.max_output_bytes

    def run(
        self,
        op: Op[..., Any],
        tensors: Mapping[str, Array],
        options: Mapping[str, Any],
        max_output_bytes: float = math.inf,
    ) -> list[Array]:
        """`options` are as `checked_options` gives them."""
        if op.complete:
            tensors, options = dict(tensors), dict(options)
            op.complete(tensors, options)
        call, promoted, shape, size = plan(
            op,
            tuple([(name, tensor.dtype, tensor.shape) for name, tensor in tensors.items()]),
            tuple([item for item in options.items() if item[0] not in _STREAM_OPTIONS]),
        )
        limit = min(max_output_bytes, self.max_output_bytes)
        if size > limit:
            raise LimitError(f"a result of shape {shape} takes {size} bytes; the limit is {limit}")
        inputs = [
            tensors[name] if name in tensors else np.array(tensor.default, promoted)
            for name, tensor in op.inputs.items()
        ]
        if 0 in shape:
            # No kernel will run, so none will look at the values.
            check_domains(op, call, inputs)
        try:
            return self.engine.run(kernels.OPS[op.name], call, inputs, options)
        except MemoryError:
            raise LimitError(f"there is no memory for a result of shape {shape}") from None
        except kernels.RefusedError as error:
            # Another block may hold a value that is bad in itself, which is the plainer fault.
            check_domains(op, call, inputs)
            raise refusal(op, call, inputs, error) from None
        except kernels.OutOfDomainError:
            check_domains(op, call, inputs)
            raise
