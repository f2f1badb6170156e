"""Every op, by family."""

import inspect
from typing import Any

from ..declaration import Op
from .elementwise import ElementwiseOps
from .gradients import GradientOps
from .linalg import LinalgOps
from .sampling import SamplingOps


class Ops(SamplingOps, GradientOps, ElementwiseOps, LinalgOps):
    """The methods that every client has."""


OPS: dict[str, Op[..., Any]] = dict(inspect.getmembers(Ops, lambda member: isinstance(member, Op)))
