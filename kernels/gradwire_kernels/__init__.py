"""gradwire's numerical kernels: arrays in, arrays out. Callers validate shapes and dtypes."""

from .cpu.engine import CpuEngine
from .formula import Bound, Op, OutOfDomainError
from .gradients import ops as _gradients

OPS: dict[str, Op] = {**_gradients.OPS}

__all__ = ["OPS", "Bound", "CpuEngine", "Op", "OutOfDomainError"]
