"""gradwire's numerical kernels: arrays in, arrays out. Callers validate shapes and dtypes."""

from .cpu.engine import CpuEngine
from .elementwise import ops as _elementwise
from .elementwise.ops import BinaryCall, BinaryOp, Tensor
from .gradients import ops as _gradients
from .op import Bound, Call, Op, OutOfDomainError, Output, RefusedError
from .samplers import ops as _samplers

OPS: dict[str, Op | BinaryOp] = {**_elementwise.OPS, **_gradients.OPS, **_samplers.OPS}

__all__ = [
    "OPS",
    "BinaryCall",
    "BinaryOp",
    "Bound",
    "Call",
    "CpuEngine",
    "Op",
    "OutOfDomainError",
    "Output",
    "RefusedError",
    "Tensor",
]
