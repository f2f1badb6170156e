"""Validates a call and runs its kernels. The service and `LocalClient` both come through here."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import gradwire_kernels as kernels
from gradwire import ConfigurationError, LimitError
from gradwire.declaration import Op
from gradwire.shapes import Shape
from gradwire.tensors import Array, Dtype, promote_to_float

from .domains import bounds, check_domains
from .settings import ComputeSettings
from .validation import check_tensors, checked_options


@lru_cache(maxsize=4096)
def _layout(op: Op[..., Any], *specs: tuple[str, Dtype, Shape]) -> tuple[Shape, Dtype]:
    """The shape and dtype of the results. Cached, as loops repeat the same call."""
    check_tensors(op, {name: (dtype, shape) for name, dtype, shape in specs})
    shape = op.shapes({name: shape for name, _, shape in specs})
    return shape, promote_to_float(dtype for _, dtype, _ in specs)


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
        checked_options(op, options)
        shape, dtype = _layout(op, *[(name, t.dtype, t.shape) for name, t in tensors.items()])
        # An empty axis does not excuse the others: NumPy could not even describe such an array.
        size = math.prod(filter(None, shape)) * dtype.itemsize * len(op.outputs)
        limit = min(max_output_bytes, self.max_output_bytes)
        if size > limit:
            raise LimitError(f"a result of shape {shape} takes {size} bytes; the limit is {limit}")
        if 0 in shape:
            # No kernel will run, so none will look at the values.
            check_domains(op, tensors, dtype)
        inputs = [tensors[name] for name in op.inputs]
        try:
            return self.engine.run(
                kernels.OPS[op.name], inputs, shape, dtype, len(op.outputs), bounds(op)
            )
        except kernels.OutOfDomainError:
            pass
        except MemoryError:
            raise LimitError(f"there is no memory for a result of shape {shape}") from None
        check_domains(op, tensors, dtype)
        raise AssertionError("a kernel refused values that are within their bounds")
