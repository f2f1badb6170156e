"""gradwire's numerical kernels: arrays in, arrays out. Callers validate shapes and dtypes."""

from .cpu.engine import CpuEngine
from .gradients import ops as _gradients
from .op import Bound, Call, Op, OutOfDomainError, Output, RefusedError
from .samplers import ops as _samplers

OPS: dict[str, Op] = {**_gradients.OPS, **_samplers.OPS}

__all__ = ["OPS", "Bound", "Call", "CpuEngine", "Op", "OutOfDomainError", "Output", "RefusedError"]
